"""Decides which files are the user's, and so must not be changed by a probe."""

from __future__ import annotations

import os
import posix
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

_SYSTEM = ("/dev", "/proc", "/sys")
_CACHE_VARIABLES = (
    "CUDA_CACHE_PATH",
    "HF_DATASETS_CACHE",
    "HF_HUB_CACHE",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800


class Protection:
    """The rule for one probe. Paths are absolute, and hold no symbolic link before their last part.

    `allowed` lists the files and folders that may change. `probe_times` lists the start and end of each of
    the study's probes: a file that was made in one of those spans is taken for that probe's.
    """

    def __init__(self, allowed: Sequence[str], probe_times: Sequence[Sequence[float]]) -> None:
        self._allowed = tuple(f"{path.rstrip('/')}/" for path in (*_SYSTEM, *allowed))
        self._probe_times = probe_times

    def allows(self, path: str) -> bool:
        """Return whether anything at this path may change, however old it is."""
        return f"{path}/".startswith(self._allowed) or "/__pycache__/" in path

    def protects(self, path: str) -> bool:
        """Return whether the path holds a file, link or folder of the user's."""
        if self.allows(path):
            return False
        try:
            status = posix.lstat(path)
        except OSError:
            return False
        if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
            return False
        if path.endswith(".lock") and not status.st_size:  # a private copy would lock nobody out
            return False
        born = _birth_time(path) or min(status.st_atime, status.st_mtime, status.st_ctime)
        return not any(start <= born <= end for start, end in self._probe_times)


def library_caches(env: dict[str, str]) -> Iterator[str]:
    """Yield the folders in which libraries cache downloads and compiled code.

    The whole of ~/.cache is not among them, because some trainers keep their checkpoints there.
    """
    home = env.get("HOME") or os.path.expanduser("~")
    cache = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    hugging_face = env.get("HF_HOME") or f"{cache}/huggingface"
    yield from (env[name] for name in _CACHE_VARIABLES if env.get(name))
    yield from (f"{hugging_face}/{name}" for name in ("hub", "datasets", "modules", "xet"))
    yield from (
        f"{cache}/{name}" for name in ("torch/hub", "torch/kernels", "torch_extensions", "flashinfer")
    )
    yield from (f"{home}/.triton", f"{home}/.nv")
    yield f"{env.get('TMPDIR') or '/tmp'}/torchinductor_{env.get('LOGNAME') or env.get('USER') or 'root'}"


def _birth_time(path: str) -> float | None:
    """Return when a file was made, if its file system records that. Its other times can all move."""
    try:
        import ctypes

        statx = ctypes.CDLL(None).statx
    except (ImportError, AttributeError):  # glibc has it from 2.28
        return None
    answer = ctypes.create_string_buffer(256)
    failed = statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer)
    mask, seconds, nanoseconds = (
        int.from_bytes(answer.raw[start:end], sys.byteorder) for start, end in ((0, 4), (80, 88), (88, 92))
    )
    return None if failed or not mask & _STATX_BTIME else seconds + nanoseconds / 1e9
