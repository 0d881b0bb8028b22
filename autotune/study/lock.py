"""One search to a study, on any file system.

`flock` answers at once and dies with its holder, but NFS and Lustre are often mounted so that it is missing
or reaches one host only. So the holder also signs the file and keeps touching it.
"""

import contextlib
import fcntl
import json
import logging
import os
import socket
import threading
import time
import uuid
from pathlib import Path

from autotune.errors import AutotuneError, InputError

BEAT_S = 2.0
STALE_S = 30.0
_READER_PATIENCE_S = 0.5

_log = logging.getLogger(__name__)


class StudyLock:
    def __init__(self, path: Path) -> None:
        """Take the lock, or raise InputError if a search holds it."""
        self._path = path
        self._signature = {
            "host": socket.gethostname(),
            "pid": str(os.getpid()),
            "kernel": _kernel(),
            "token": uuid.uuid4().hex,
        }
        self._released = threading.Event()
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            self._wait_until_free()
            os.ftruncate(self._descriptor, 0)
            os.write(self._descriptor, json.dumps(self._signature).encode())
            os.fsync(self._descriptor)
        except BaseException:
            os.close(self._descriptor)
            raise
        self._heart = threading.Thread(target=self._beat, name="study-lock", daemon=True)
        self._heart.start()

    def check(self) -> None:
        """Raise if another host took over, as it may while this process is suspended."""
        holder, _ = _read(self._path)
        if holder and holder != self._signature:
            raise AutotuneError(f"Another search{_describe(holder)} has taken over {self._path.parent}.")

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with contextlib.suppress(OSError):
            if _read(self._path)[0] == self._signature:
                os.ftruncate(self._descriptor, 0)
        os.close(self._descriptor)

    def _wait_until_free(self) -> None:
        # A reader such as `status` holds the lock for an instant.
        deadline = time.monotonic() + _READER_PATIENCE_S
        while (free := _try_flock(self._descriptor, fcntl.LOCK_EX)) is False:
            if time.monotonic() > deadline:
                raise self._refusal()
            time.sleep(0.02)
        holder, touched = _read(self._path)
        if not holder or (free and holder.get("kernel") == _kernel()):
            return
        # Clocks differ between hosts, so even an old time stamp is watched for a few beats.
        patience_s = min(STALE_S, max(3 * BEAT_S, STALE_S - (time.time() - touched)))
        _log.warning("Waiting up to %.0f s to see if the search%s is alive.", patience_s, _describe(holder))
        deadline = time.monotonic() + patience_s
        while time.monotonic() < deadline:
            time.sleep(BEAT_S / 8)
            signature, stamp = _read(self._path)
            if not signature:
                return
            if stamp != touched:
                raise self._refusal()

    def _refusal(self) -> InputError:
        folder = self._path.parent
        return InputError(
            f"A search{_describe(_read(self._path)[0])} is already running in {folder}. "
            f"Watch it with `autotune status {folder}`, or choose another --study."
        )

    def _beat(self) -> None:
        while not self._released.wait(BEAT_S):
            with contextlib.suppress(OSError):
                os.utime(self._descriptor)


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            free = _try_flock(file.fileno(), fcntl.LOCK_SH)
    except OSError:
        return False
    if free is False:
        return True
    holder, touched = _read(path)
    if not holder or (free and holder.get("kernel") == _kernel()):
        return False
    return time.time() - touched < STALE_S


def _try_flock(descriptor: int, mode: int) -> bool | None:
    """None where the file system has no locks."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def _read(path: Path) -> tuple[dict[str, str], float]:
    """The holder and its last beat. Opening the file afresh makes NFS drop what it has cached."""
    try:
        with path.open("rb") as file:
            return dict(json.load(file)), os.fstat(file.fileno()).st_mtime
    except (OSError, ValueError, TypeError):
        return {}, 0.0


def _kernel() -> str:
    """Equal for processes that are sure to see each other's `flock`, in whatever container."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()


def _describe(holder: dict[str, str]) -> str:
    return f" (process {holder.get('pid')} on {holder.get('host')})" if holder else ""
