"""A copy-on-write view of the user's files, which all the Python processes of a probe share.

Before a protected path would change, it is *diverted*: from then on it, and all that is below it, stands for
the same path under the overlay's folder. A diverted path with nothing there has been deleted. A journal tells
the probe's other processes, and at the end the supervisor, what has been diverted.

A *name* is an absolute path with its symbolic links resolved in this view.
"""

from __future__ import annotations

import errno
import os
import posix
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .protection import Protection

MOST_COPIED_BYTES = 2**30
DIVERTED, ALIAS, CREATED, REFUSED = "D", "A", "C", "R"
"""The kinds of journal entry. An alias is a symbolic link through which a path was diverted."""
_MOST_CREATED = 200
_MOST_LINKS = 40


def journal_entries(data: bytes) -> list[tuple[str, str]]:
    """Return the kind and the path of each whole entry."""
    return [(entry[:1], entry[1:]) for entry in os.fsdecode(data).split("\0")[:-1]]


class Overlay:
    def __init__(self, folder: str, protection: Protection) -> None:
        self.protection = protection
        self._files = f"{folder}/files"
        self._journal = f"{folder}/journal"
        self._journal_read = 0
        self._diverted: set[str] = set()
        self._last_parts: set[str] = set()
        self._created = 0

    def is_empty(self) -> bool:
        """Return whether no process has diverted anything yet."""
        try:
            if posix.stat(self._journal).st_size > self._journal_read:
                self._read_journal()
        except OSError:
            pass
        return not self._diverted

    def may_hold(self, path: str) -> bool:
        """Return False, quickly, for nearly every path that is not diverted. Each read passes here."""
        return not self.is_empty() and not self._last_parts.isdisjoint(path.split("/"))

    def name_of(self, path: str, dir_fd: int | None = None, follow: bool = True) -> str:
        """Return the name of a path. With `follow`, a link in its last part is resolved too."""
        self.is_empty()
        if not path.startswith("/"):
            path = f"{posix.getcwd() if dir_fd is None else f'/proc/self/fd/{dir_fd}'}/{path}"
        name, rest, links = "", path.rstrip("/").split("/")[::-1], 0
        while rest:
            part = rest.pop()
            if part in ("", ".", ".."):
                name = name.rpartition("/")[0] if part == ".." else name
                continue
            try:
                target = posix.readlink(self.place(f"{name}/{part}")) if rest or follow else ""
            except OSError:
                target = ""
            if target and links < _MOST_LINKS:
                links += 1
                name = "" if target.startswith("/") else name
                rest += target.split("/")[::-1]
            else:
                name += f"/{part}"
        return name or "/"

    def place(self, name: str) -> str:
        """Return where on disk a name is."""
        above = name if self._diverted else ""
        while above and above not in self._diverted:
            above = above.rpartition("/")[0]
        return self._files + name if above else name

    def protects(self, name: str) -> bool:
        return self.place(name) == name and self.protection.protects(name)

    def before_writing(self, name: str, alias: str, keep_content: bool) -> None:
        """Divert a protected file that is about to be opened for writing."""
        if self.protects(name) and stat.S_ISREG(posix.lstat(name).st_mode):
            self.divert(name, keep_content)
            if alias != name.rpartition("/")[2]:
                self._record(ALIAS, alias)

    def note_if_new(self, name: str) -> None:
        """Record a file that is about to be made outside the probe's folder."""
        is_outside = self.place(name) == name and not self.protection.allows(name)
        if is_outside and self._created < _MOST_CREATED and not posix.access(name, os.F_OK):
            self._created += 1
            self._record(CREATED, name)

    def divert(self, name: str, keep_content: bool = False) -> None:
        """Divert a name, to a copy of what it holds or to nothing. Raise PermissionError if that fails."""
        place = self._files + name
        try:
            os.makedirs(place.rpartition("/")[0], exist_ok=True)
            if keep_content:
                if sum(os.lstat(path).st_size for path in _tree(name)) > MOST_COPIED_BYTES:
                    raise OSError(errno.EFBIG, "it is too large to copy")
                _copy(name, place)
            else:
                _remove_folder(place)
        except OSError as error:
            self._record(REFUSED, name)
            raise PermissionError(
                errno.EACCES,
                f"autotune stopped a change to {name} ({error.strerror}). Point the job's output at "
                "{probe_dir}, or give --allow-writes PATH",
            ) from None
        self._record(DIVERTED, name)

    def rename(self, source: str, target: str) -> None:
        """Rename one name to another, in the view alone if the user's files are on either side."""
        is_folder = stat.S_ISDIR(posix.lstat(self.place(source)).st_mode)
        if source == target:
            return
        if code := _rename_error(source, target, is_folder):
            raise OSError(code, os.strerror(code), source, None, target)
        if self.place(source) == source and (
            self.children_diverted(source, deep=True) or any(map(self.protects, _tree(source)))
        ):
            self.divert(source, keep_content=True)
        stays_inside = self.place(source) != source and not self.protection.allows(target)
        if self.protects(target) or (stays_inside and self.place(target) == target):
            self.divert(target)
        self.note_if_new(target)
        old, new = self.place(source), self.place(target)
        try:
            posix.rename(old, new)
        except OSError as error:
            if error.errno != errno.EXDEV or (old, new) == (source, target):
                raise
            _copy(old, new)  # the probe's folder is on another file system
            (_remove_folder if is_folder else posix.unlink)(old)

    def children_diverted(self, folder: str, deep: bool = False) -> bool:
        below = (name for name in tuple(self._diverted) if name.startswith(f"{folder}/"))
        return any(deep or name.rpartition("/")[0] == folder for name in below)

    def entries(self, folder: str, on_disk: Any) -> list[Any]:
        """Return the directory entries of a folder, with the overlay's in place of the diverted ones."""
        kept = [entry for entry in on_disk if f"{folder}/{os.fsdecode(entry.name)}" not in self._diverted]
        with posix.scandir(self._files + folder) as ours:
            return kept + [entry for entry in ours if f"{folder}/{entry.name}" in self._diverted]

    def _record(self, kind: str, path: str) -> None:
        self._learn(kind, path)
        try:
            journal = posix.open(self._journal, os.O_WRONLY | os.O_APPEND)
        except OSError:  # a container may have the folder read-only
            return
        try:
            posix.write(journal, os.fsencode(f"{kind}{path}\0"))
        finally:
            posix.close(journal)

    def _read_journal(self) -> None:
        start, journal = self._journal_read, posix.open(self._journal, os.O_RDONLY)
        try:
            data = posix.pread(journal, posix.fstat(journal).st_size, start)
        finally:
            posix.close(journal)
        for kind, path in journal_entries(data):
            self._learn(kind, path)
        self._journal_read = start + data.rfind(b"\0") + 1

    def _learn(self, kind: str, path: str) -> None:
        if kind == DIVERTED:
            self._diverted.add(path)
        if kind in (DIVERTED, ALIAS):
            self._last_parts.add(path.rpartition("/")[2])


# These go through the guarded functions of `os`, and so see the view.


def _tree(path: str) -> Iterator[str]:
    yield path
    if stat.S_ISDIR(os.lstat(path).st_mode):
        for child in os.listdir(path):
            yield from _tree(f"{path}/{child}")


def _rename_error(source: str, target: str, is_folder: bool) -> int:
    """Return the error number with which the kernel would refuse a rename, or 0."""
    if not stat.S_ISDIR(os.stat(f"{target.rpartition('/')[0]}/").st_mode):
        return errno.ENOTDIR
    if target.startswith(f"{source}/"):
        return errno.EINVAL
    if not os.path.lexists(target):
        return 0
    if not stat.S_ISDIR(os.lstat(target).st_mode):
        return errno.ENOTDIR if is_folder else 0
    return errno.EISDIR if not is_folder else errno.ENOTEMPTY if os.listdir(target) else 0


def _copy(source: str, target: str) -> None:
    """Copy a file, link or folder, so that another rank never sees half of the copy."""
    import shutil

    unfinished = f"{target.rpartition('/')[0]}/.autotune-{os.urandom(6).hex()}"
    if stat.S_ISDIR(os.lstat(source).st_mode):
        shutil.copytree(source, unfinished, symlinks=True)
    else:
        shutil.copy2(source, unfinished, follow_symlinks=False)
    _remove_folder(target)
    posix.rename(unfinished, target)


def _remove_folder(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        __import__("shutil").rmtree(path)
