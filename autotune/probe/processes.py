"""Finding and ending the processes of a probe, and no others."""

import contextlib
import ctypes
import os
import signal

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Keep every descendant in this process's tree, even one that starts a session and loses its parent."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def signal_descendants(*numbers: signal.Signals) -> None:
    for process in descendants():
        with contextlib.suppress(psutil.Error):
            for number in numbers:
                process.send_signal(number)


def reap() -> tuple[dict[int, int], int, bool]:
    """The exit codes of ended children by id, the largest peak memory among them, and whether any is left."""
    codes: dict[int, int] = {}
    peak = 0
    while True:
        try:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return codes, peak, False
        if not pid:
            return codes, peak, True
        codes[pid] = os.waitstatus_to_exitcode(status)
        peak = max(peak, usage.ru_maxrss * 1024)


def resident_bytes(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def kill_strays(probe_dir: str) -> None:
    """End what a probe left when its supervisor died. Its processes carry its folder in their environment."""
    strays = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get("AUTOTUNE_PROBE_DIR") == probe_dir:
                strays += [process, *process.children(recursive=True)]
    for process in strays:
        with contextlib.suppress(psutil.Error):
            process.kill()
