"""What a probe did to the files around it: the hook's journal, and a comparison of before and after.

The comparison finds what the hook cannot stop, such as a shell's `rm` or the writes of a native program.
"""

import contextlib
import hashlib
import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from string import Template

from autotune.hook import overlay
from autotune.hook.protection import Protection
from autotune.records.events import FileChanges
from autotune.shell.scanner import SCRIPT_SUFFIXES

_MOST_SECONDS = 5.0
_MOST_ENTRIES = 5000
"""Of one folder, so that a data set of small files does not use up the time."""
_END_BYTES = 2**15
_MOST_LISTED = 1000
_SKIPPED_FOLDER = re.compile(r"\..*|(?:.*[-_])?caches?|__pycache__|node_modules|site-packages")
_SKIPPED_FILE = re.compile(r"\..*\.sw.|\.nfs.*|\..*\.autotune-[0-9a-f]{8}\b.*")
_MARKS_OF_OTHERS = {"study.lock", "pyvenv.cfg", "conda-meta"}
"""A folder that holds one of these is a study or an environment."""
_SYSTEM = re.compile(r"/(?:tmp|var/tmp|opt|home)?|/(?:usr|s?bin|lib\w*|etc|run)(?:/.*)?")
_TEMPORARY = re.compile(r"/(?:tmp[\w-]{8}|pymp-\w+|torchelastic_\w+|torchinductor_\w+)(?:/|$)")


@dataclass(frozen=True)
class _State:
    """A file as it was. For a symbolic link, `digest` is its target."""

    status: os.stat_result
    digest: str | None


class FileWatch:
    """Remembers the files in a job's working folder and at the paths that its command names."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], cwd: str, rule: Protection) -> None:
        self._rule = rule
        self._roots = [os.path.realpath(cwd), *_paths_in(command, env, cwd)]
        self._listed: set[str] = set()
        self._unwatched: list[str] = []
        self._seen: set[str] = set()
        self._before: dict[str, _State] = {}
        for path in self._walk(self._unwatched):
            self._seen.add(path)
            with contextlib.suppress(OSError):
                if rule.protects(path):
                    status = os.lstat(path)
                    self._before[path] = _State(status, _digest(path, status, status.st_size))

    def changes(self, so_far: FileChanges) -> FileChanges:
        """Return the hook's findings with those of the comparison added."""
        changed = {path: how for path, state in self._before.items() if (how := _change(path, state))}
        unwatched = tuple(f"{path}/" for path in self._unwatched)
        new = (path for path in self._walk([]) if path not in self._seen)
        created = {*so_far.created, *(path for path in new if not f"{path}/".startswith(unwatched))}
        return FileChanges(
            so_far.diverted,
            so_far.refused,
            sorted(created)[:_MOST_LISTED],
            dict(islice(changed.items(), _MOST_LISTED)),
            self._unwatched[:_MOST_LISTED],
        )

    def _walk(self, unwatched: list[str]) -> Iterator[str]:
        """Yield files and links, the shallowest first. Add to `unwatched` what there was no time for."""
        deadline = time.monotonic() + _MOST_SECONDS
        waiting, visited = deque(self._roots), set()
        while waiting:
            path = waiting.popleft()
            if path in visited or self._rule.allows(path) or _SYSTEM.fullmatch(path):
                continue
            visited.add(path)
            if not os.path.isdir(path):
                yield from [path] * os.path.lexists(path)
                continue
            try:
                with os.scandir(path) as listing:
                    entries = list(islice(listing, _MOST_ENTRIES)) if time.monotonic() < deadline else None
            except OSError:
                continue
            if path != self._roots[0] and any(entry.name in _MARKS_OF_OTHERS for entry in entries or ()):
                continue
            for entry in entries or ():
                if time.monotonic() > deadline:
                    break
                if entry.is_symlink():
                    waiting.append(os.path.realpath(entry))
                elif entry.is_dir():
                    waiting += [entry.path] * (not _SKIPPED_FOLDER.fullmatch(entry.name))
                    continue
                if not _SKIPPED_FILE.fullmatch(entry.name) and not self._rule.allows(entry.path):
                    yield entry.path
            if entries is None or len(entries) == _MOST_ENTRIES or time.monotonic() > deadline:
                unwatched.append(path)


def read_journal(journal: Path) -> FileChanges:
    """Return what the hook diverted, refused and saw made, in all the processes of a probe."""
    try:
        entries = overlay.journal_entries(journal.read_bytes())
    except OSError:  # the job may have removed it
        entries = []
    diverted, refused, created = (
        sorted({path for found, path in entries if found == kind})
        for kind in (overlay.DIVERTED, overlay.REFUSED, overlay.CREATED)
    )
    return FileChanges(
        [path for path in diverted if os.path.lexists(path)][:_MOST_LISTED],
        refused[:_MOST_LISTED],
        [path for path in created if os.path.lexists(path) and not _is_scratch(path)][:_MOST_LISTED],
    )


def _is_scratch(path: str) -> bool:
    """Return whether a new file is a library's own, in a data set's index or a temporary folder."""
    match = _TEMPORARY.search(path)
    return "/cache/" in path or bool(
        match and path[: match.start()] in ("/tmp", os.environ.get("TMPDIR", "").rstrip("/"))
    )


def _paths_in(command: Sequence[str], env: Mapping[str, str], cwd: str) -> Iterator[str]:
    """Yield the existing paths in a command, and in the shell scripts that it names."""
    texts = list(command)
    for word in command:
        if word.endswith(SCRIPT_SUFFIXES) and os.path.isfile(Path(cwd, word)):
            with contextlib.suppress(OSError), Path(cwd, word).open(errors="surrogateescape") as script:
                texts.append(script.read(100_000))
    for text in (Template(text).safe_substitute(env) for text in texts):
        for word in (text, text.partition("=")[2], *re.split(r"""[\s=,:;|&<>()"'*]+""", text)):
            path = os.path.join(cwd, os.path.expanduser(word))
            if word and word != ".." and os.path.exists(path):
                yield os.path.realpath(path)


def _digest(path: str, status: os.stat_result, size: int) -> str | None:
    """Return a digest of both ends of a file's first `size` bytes, or None if it cannot be read."""
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    try:  # the access time tells a file's age where the file system keeps no birth time
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOATIME * (status.st_uid == os.geteuid()))
    except OSError:
        return None
    try:
        length = min(size, _END_BYTES)
        return hashlib.sha256(os.pread(file, length, 0) + os.pread(file, length, size - length)).hexdigest()
    finally:
        os.close(file)


def _change(path: str, before: _State) -> str | None:
    """Return what happened to a file, unless that was nothing or an addition to its end."""
    old = before.status
    try:
        new = os.lstat(path)
        if (new.st_ino, new.st_size, new.st_mtime_ns) == (old.st_ino, old.st_size, old.st_mtime_ns):
            return None
        grew = new.st_ino == old.st_ino and new.st_size > old.st_size
        was_read_whole = new.st_size == old.st_size <= 2 * _END_BYTES and before.digest
        is_intact = (grew or was_read_whole) and _digest(path, new, old.st_size) == before.digest
    except (FileNotFoundError, NotADirectoryError):
        return "deleted"
    except OSError:
        is_intact = False
    return None if is_intact else "overwritten"
