"""Changing files that belong to a user, so that only their content changes and nothing is lost."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path

from autotune.errors import InputError


def replace_all(contents: Mapping[Path, bytes], keep_copies: bool = True) -> dict[Path, Path]:
    """Change all of the files or none, and return where the old content of each is kept."""
    for path in contents:
        if not os.access(path, os.W_OK):
            raise InputError(f"{path} is read-only. No file was changed.")
    olds: dict[Path, bytes] = {}
    copies: dict[Path, Path] = {}
    try:
        for path in contents if keep_copies else ():
            copies[path] = _free_name(path)
            with open(copies[path], "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as copy:
                copy.write(path.read_bytes())
                copy.flush()
                os.fsync(copy.fileno())
        for path, data in contents.items():
            olds[path] = path.read_bytes()
            _replace(path.resolve(), data)
    except BaseException as error:
        for done, old in olds.items():
            if done.read_bytes() != old:
                _replace(done.resolve(), old)
        for kept in copies.values():
            with suppress(OSError):
                kept.unlink()
        if isinstance(error, OSError):
            raise InputError(
                f"Cannot write {path} and a copy of it: {error.strerror}. No file was changed."
            ) from None
        raise
    return copies


def newest_copy(path: Path) -> Path | None:
    """Return the last copy that was kept of a file."""
    return [None, *takewhile(os.path.lexists, _copy_names(path))][-1]


def _free_name(path: Path) -> Path:
    return next(name for name in _copy_names(path) if not os.path.lexists(name))


def _copy_names(path: Path) -> Iterator[Path]:
    return (path.with_name(f"{path.name}.bak{f'.{n}' if n else ''}") for n in count())


def _replace(path: Path, data: bytes) -> None:
    """Rename a new file into place, since a shell that is running the old one goes on reading it.

    A file with several names, or whose owner or group we may not give to a new one, is written over instead.
    """
    status = path.stat()
    if status.st_nlink == 1:
        with (
            suppress(PermissionError),
            tempfile.TemporaryDirectory(dir=path.parent, prefix=".autotune-") as folder,
        ):
            new = Path(folder, path.name)
            new.touch()
            os.chown(new, status.st_uid, status.st_gid)
            _write(new, data)
            shutil.copystat(path, new)  # the mode and access lists
            os.utime(new)
            new.replace(path)
            return
    _write(path, data)


def _write(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())
