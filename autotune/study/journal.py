"""This module makes Optuna's journal file survive a kill and a full disk."""

import json
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

from optuna.storages.journal import JournalFileBackend

RESERVE_BYTES = 256 * 1024


class Reserve:
    """Disk space held back, so that the probes that are running when the disk fills can still be stored."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held = False

    def hold(self) -> None:
        if self._held:
            return
        try:
            with self._path.open("wb") as file:
                file.write(os.urandom(RESERVE_BYTES))  # zeros take no room where files are compressed
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            self._path.unlink(missing_ok=True)
            raise
        self._held = True

    def spend(self) -> bool:
        """Free the space, and return whether any was held."""
        held, self._held = self._held, False
        self._path.unlink(missing_ok=True)
        return held


class JournalReader(JournalFileBackend):
    """This reader shows each parameter in its first trial only, since decoding them all is slow."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._seen: set[str] = set()

    def read_logs(self, log_number_from: int) -> Generator[dict[str, Any], None, None]:
        for log in super().read_logs(log_number_from):
            if "distributions" in log:
                new = log["distributions"].keys() - self._seen
                self._seen |= new
                log |= {key: {name: log[key][name] for name in new} for key in ("distributions", "params")}
            yield log


class Journal(JournalReader):
    """The writing side. Only the holder of the study's lock may make one."""

    def __init__(self, path: Path, reserve: Reserve) -> None:
        _heal(path)
        super().__init__(path)
        self._path = path
        self._reserve = reserve

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        size = self._path.stat().st_size
        while True:
            try:
                return super().append_logs(logs)
            except OSError:
                os.truncate(self._path, size)
                if not self._reserve.spend():
                    raise


def _heal(path: Path) -> None:
    """Remove what a killed writer leaves: Optuna's lock, and a last record that is not whole."""
    for lock in path.parent.glob(f"{path.name}.lock*"):
        lock.unlink(missing_ok=True)
    if not path.exists():
        return
    data = path.read_bytes()
    last = data[data.rfind(b"\n", 0, -1) + 1 :]
    if last and not _is_whole(last):
        os.truncate(path, len(data) - len(last))


def _is_whole(record: bytes) -> bool:
    try:
        json.loads(record)
    except ValueError:
        return False
    return record.endswith(b"\n")
