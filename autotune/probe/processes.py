"""Finding and ending the processes of a probe, and no others."""

import contextlib
import ctypes
import os
import resource
import secrets
import signal
import subprocess
from typing import Any

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_RLIMIT_LOCKS = 10
_WATCHDOG = """
exec 3<&0
(
    trap '' HUP INT TERM
    read -r _ <&3
    for signal in TERM KILL KILL KILL; do
        pids=$(grep -lsa "$1" /proc/[0-9]*/limits /proc/[0-9]*/environ | cut -d/ -f3)
        [ -n "$pids" ] || exit
        kill -s $signal $pids
        sleep 2
    done
) &
"""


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


def start_watchdog() -> str:
    """Have every process that this one starts from now on ended within seconds, should this one be killed.

    The watchdog is a shell outside this process's tree, which waits for a pipe to close. It knows the
    processes by a random mark: in their limit on file locks, which Linux no longer enforces and which even a
    daemon inherits, or in their environment, where the caller puts the mark that is returned.
    """
    mark = 2**61 + secrets.randbits(60)
    waiting, _ = os.pipe()  # the other end stays open until this process ends
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["sh", "-c", _WATCHDOG, "sh", str(mark)], stdin=waiting, start_new_session=True, **quiet)
    os.close(waiting)
    with contextlib.suppress(OSError, ValueError):  # the hard limit may be lower
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))
    return str(mark)


def start_group() -> "subprocess.Popen[bytes]":
    """Start the leader of a process group for a job to join. It only dies if the whole group is signalled."""
    return subprocess.Popen(["sleep", "99999999"], stdin=subprocess.DEVNULL, preexec_fn=os.setpgrp)
