"""Puts the overlay between a job and its files, by wrapping each function that takes a path.

An audit hook would be shorter, but it can only refuse a write, and Python calls it on every `id()`, which
would slow the steps that are being timed.
"""

from __future__ import annotations

import builtins
import errno
import io
import os
import posix
import stat
from itertools import chain

from .overlay import Overlay
from .protection import Protection
from .runtime import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_READ, _REPLACE, _UPDATE = os.O_RDONLY, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, os.O_RDWR | os.O_CREAT
_NATIVE: tuple[tuple[str, str, int, str, int | None], ...] = (
    # The module, the function in it, the position and keyword of its path, and how it opens the file.
    ("torch", "_C.PyTorchFileWriter.__init__", 1, "", _REPLACE),
    ("torch", "_C.PyTorchFileReader.__init__", 1, "", _READ),
    ("torch", "_C.ScriptModule.save", 1, "filename", _REPLACE),
    ("torch", "UntypedStorage.from_file", 0, "filename", _READ),
    ("safetensors._safetensors_rust", "serialize_file", 1, "filename", _REPLACE),
    ("safetensors._safetensors_rust", "safe_open", 0, "filename", _READ),
    ("tokenizers", "Tokenizer.save", 1, "path", _REPLACE),
    ("_sqlite3", "connect", 0, "database", _UPDATE),
    ("h5py", "File.__init__", 1, "name", None),  # its `mode` says how
)


class _Wrapper:
    """A function that passes for the built-in one that it replaces.

    It is not bound as a method when a class holds it, it is found in sets such as `os.supports_dir_fd`, and
    it is pickled by name.
    """

    def __init__(self, original: Any, replacement: Callable[..., Any], module: str | None = None) -> None:
        self.__wrapped__ = original
        self._replacement = replacement
        self.__name__ = self.__qualname__ = original.__name__
        self.__module__, self.__doc__ = module or original.__module__, original.__doc__

    def __call__(*args: Any, **kwargs: Any) -> Any:
        return args[0]._replacement(args[0].__wrapped__, *args[1:], **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> str:
        return str(self.__name__)


class _Listing(chain):  # type: ignore[type-arg]
    """What `os.scandir` returns for a folder that has diverted entries."""

    __enter__ = chain.__iter__

    def close(self, *_: object) -> None:
        pass

    __exit__ = close


def _text(path: Any) -> str:
    """Return a path as text, or "" for a file descriptor and for what the real function will refuse."""
    try:
        return path if type(path) is str else os.fsdecode(path)
    except TypeError:
        return ""


class FileGuard:
    """Each method that takes `call` stands in for functions of `os`, and is given the real one first."""

    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay

    def open(self, call: Any, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
        return call(self.to_open(path, flags, dir_fd), flags, mode, dir_fd=dir_fd)

    def to_open(self, path: Any, flags: int, dir_fd: int | None = None) -> Any:
        """Return the path to open in place of `path`, which is diverted first if that is needed."""
        follow = not flags & (os.O_NOFOLLOW | os.O_EXCL)
        if not flags & (os.O_ACCMODE | os.O_TRUNC | os.O_CREAT) or not (text := _text(path)):
            return self._to_read(path, dir_fd, follow)
        name = self._overlay.name_of(text, dir_fd, follow)
        overwrites = flags & os.O_TRUNC or (flags & os.O_ACCMODE and not flags & os.O_APPEND)
        if overwrites and not flags & os.O_EXCL:
            is_made_anew = flags & os.O_TRUNC and flags & os.O_CREAT
            self._overlay.before_writing(name, text.rpartition("/")[2], keep_content=not is_made_anew)
        if flags & os.O_CREAT:
            self._overlay.note_if_new(name)
        return self._placed(path, name)

    def truncate(self, call: Any, path: Any, length: int) -> Any:
        return call(self.to_open(path, os.O_WRONLY), length)

    def look(self, call: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        """Stand in for a function that reads about a path."""
        follow = kwargs.get("follow_symlinks", call not in (posix.lstat, posix.readlink))
        return call(self._to_read(path, kwargs.get("dir_fd"), follow), *args, **kwargs)

    def mkdir(self, call: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        return call(self._to_read(path, kwargs.get("dir_fd"), follow=False), *args, **kwargs)

    def link(self, call: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
        """Stand in for `link` and `symlink`."""
        target = self._name(dst, kwargs.get("dir_fd", kwargs.get("dst_dir_fd")), follow=False)
        if target:
            self._overlay.note_if_new(target)
        if call is posix.link:
            src = self._to_read(src, kwargs.get("src_dir_fd"), follow=False)
        return call(src, self._placed(dst, target), *args, **kwargs)

    def set_attribute(self, call: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        """Stand in for a function that sets a mode, owner or time. A protected file keeps its own."""
        name = self._name(path, kwargs.get("dir_fd"), kwargs.get("follow_symlinks", call is not posix.lchown))
        if name and self._overlay.protects(name):
            return None
        return call(self._placed(path, name), *args, **kwargs)

    def remove(self, call: Any, path: Any, *, dir_fd: int | None = None) -> Any:
        """Stand in for `remove`, `unlink` and `rmdir`."""
        overlay, name = self._overlay, self._name(path, dir_fd, follow=False)
        hides = name and overlay.place(name) == name and overlay.children_diverted(name)
        if (hides or (name and overlay.protects(name))) and (
            stat.S_ISDIR(posix.lstat(name).st_mode) == (call is posix.rmdir)
        ):
            if call is posix.rmdir and os.listdir(name):
                raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
            return overlay.divert(name)
        return call(self._placed(path, name), dir_fd=dir_fd)

    def rename(self, call: Any, src: Any, dst: Any, **folders: int | None) -> Any:
        source = self._name(src, folders.get("src_dir_fd"), follow=False)
        target = self._name(dst, folders.get("dst_dir_fd"), follow=False)
        return self._overlay.rename(source, target) if source and target else call(src, dst, **folders)

    def list_folder(self, call: Any, path: Any = None) -> Any:
        """Stand in for `listdir` and `scandir`."""
        overlay = self._overlay
        if overlay.is_empty():
            return call(path)
        name = (
            overlay.name_of(".", path) if isinstance(path, int) else self._name("." if path is None else path)
        )
        if overlay.place(name) != name or not overlay.children_diverted(name):
            return call(self._placed(path, name))
        with posix.scandir(path) as on_disk:
            entries = overlay.entries(name, on_disk)
        if call is posix.scandir:
            return _Listing(entries)
        return [os.fsencode(entry.name) if isinstance(path, bytes) else entry.name for entry in entries]

    def _name(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> str:
        text = _text(path)
        return text and self._overlay.name_of(text, dir_fd, follow)

    def _to_read(self, path: Any, dir_fd: int | None, follow: bool) -> Any:
        if not self._overlay.may_hold(_text(path)):
            return path
        return self._placed(path, self._name(path, dir_fd, follow))

    def _placed(self, path: Any, name: str) -> Any:
        """Return where a name is on disk, or the job's own path wherever that leads to the same place."""
        place = self._overlay.place(name)
        if not name or (
            place == name and (name.startswith("/proc/") or not self._overlay.may_hold(_text(path)))
        ):
            return path
        return os.fsencode(place) if isinstance(path, bytes) else place


def install(folder: str, allowed: list[str], probe_times: list[list[float]]) -> None:
    """Guard the files of this process. `folder` is the overlay's, and the rest is as for `Protection`."""
    guard = FileGuard(Overlay(folder, Protection(allowed, probe_times)))
    for replacement, names in (
        (guard.open, "open"),
        (guard.truncate, "truncate"),
        (guard.look, "stat lstat access readlink chdir listxattr getxattr"),
        (guard.mkdir, "mkdir"),
        (guard.link, "link symlink"),
        (guard.set_attribute, "chmod chown lchown utime setxattr removexattr"),
        (guard.remove, "remove unlink rmdir"),
        (guard.rename, "rename replace"),
        (guard.list_folder, "listdir scandir"),
    ):
        for name in names.split():
            if hasattr(os, name):
                setattr(os, name, _Wrapper(getattr(os, name), replacement, "os"))
    _guard_python_files(guard)
    for row in _NATIVE:
        after_import(row[0], lambda module, row=row: _guard_native(guard, module, *row[1:]))  # type: ignore[misc]


def _guard_python_files(guard: FileGuard) -> None:
    """Give `open` and `FileIO` an opener, so that a diverted file keeps the name that the job gave it."""

    def opener(path: Any, flags: int) -> int:
        return posix.open(guard.to_open(path, flags), flags, 0o666)

    def open_file(call: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 8 and not kwargs.get("opener"):  # the job's own opener calls `os.open`
            kwargs["opener"] = opener
        return call(*args, **kwargs)

    plain = io.FileIO

    class LikePlain(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return type.__instancecheck__(plain if cls is FileIO else cls, instance)

    class FileIO(io.FileIO, metaclass=LikePlain):  # type: ignore[metaclass]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **(kwargs if len(args) > 3 else {"opener": opener, **kwargs}))

    FileIO.__module__, FileIO.__qualname__ = "io", "FileIO"
    wrapper = _Wrapper(io.open, open_file, "io")
    vars(builtins)["open"] = wrapper
    vars(io).update(open=wrapper, FileIO=FileIO)


def _guard_native(
    guard: FileGuard, owner: Any, function: str, position: int, keyword: str, flags: int | None
) -> None:
    """Wrap a library function that opens its path in native code."""

    def redirected(call: Any, *args: Any, **kwargs: Any) -> Any:
        how = flags
        if how is None:
            mode = args[position + 1] if len(args) > position + 1 else kwargs.get("mode", "r")
            how = {"w": _REPLACE, "a": _UPDATE, "r+": _UPDATE}.get(mode, _READ)
        if len(args) > position:
            args = (*args[:position], guard.to_open(args[position], how), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = guard.to_open(kwargs[keyword], how)
        return call(*args, **kwargs)

    *parents, name = function.split(".")
    try:
        for parent in parents:
            owner = getattr(owner, parent)
        original = getattr(owner, name)
        if parents and position:  # a method, whose first argument is its object
            setattr(owner, name, lambda *args, **kwargs: redirected(original, *args, **kwargs))
        else:
            setattr(owner, name, _Wrapper(original, redirected))
    except (AttributeError, TypeError):  # another release of the library; the supervisor still watches
        pass
