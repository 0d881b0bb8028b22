"""Speed and peak memory of `autotune read-log` on a huge log, on junk and on one endless line.

    python benchmarks/log_reading.py [--megabytes 1000]

The input goes through a pipe, so nothing is written to disk. Exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator

MEMORY_LIMIT_MB = 100
STEP = (
    b"63:  [2026-01-02 10:00:00.000001] iteration %8d/99999999 | consumed samples: 4096 | elapsed time per "
    b"iteration (ms): 1250.0 | learning rate: 3.0E-04 | lm loss: 2.500000E+00 | grad norm: 0.700 |\n"
)
CHATTER = (
    b" 7: node:12:34 [7] NCCL INFO AllReduce: opCount 1f sendbuff 0x7f00 count 4096 datatype 9 op 0 root 0\n"
    b"63:     forward-backward ...............................: (1199.39, 1246.36)\n"
    b" 0: \x1b[32m[Rank 0] memory (MB) | allocated: 4323.72 | max allocated: 43303.48\x1b[0m\n"
) * 3


def training_log() -> Iterator[bytes]:
    """One line in ten is a step."""
    for first in itertools.count(1, 1000):
        yield b"".join(STEP % step + CHATTER for step in range(first, first + 1000))


def junk() -> Iterator[bytes]:
    rng = random.Random(0)
    while True:
        yield rng.randbytes(1 << 20)


def endless_line() -> Iterator[bytes]:
    return itertools.repeat(b"0.123456, " * 100_000)


def measure(name: str, chunks: Iterator[bytes], megabytes: int) -> bool:
    sent = steps = 0
    with tempfile.TemporaryFile() as output:
        command = [sys.executable, "-m", "autotune", "read-log", "--json", "-"]
        reader = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=subprocess.DEVNULL)
        with reader.stdin as pipe:
            while sent < megabytes * 1e6:
                sent += pipe.write(chunk := next(chunks))
                steps += chunk.count(b"elapsed time")
        _, status, usage = os.wait4(reader.pid, 0)
        reader.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        found = None if status else len(json.load(output)["values"])
    seconds, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(
        f"{name:<13} {sent / 1e6:6.0f} MB  {seconds:6.1f} CPU s  {sent / 1e6 / seconds:5.0f} MB/s  "
        f"peak {peak_mb:4.0f} MB  {found} of {steps} steps",
        flush=True,
    )
    return found == steps and peak_mb < MEMORY_LIMIT_MB


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    megabytes = parser.parse_args().megabytes
    # The log comes last: a child's peak starts at its parent's size, which checking a million steps raises.
    inputs = {"binary junk": junk(), "endless line": endless_line(), "training log": training_log()}
    results = [measure(name, chunks, megabytes) for name, chunks in inputs.items()]
    sys.exit(0 if all(results) else 1)
