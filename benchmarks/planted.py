"""Real CPU jobs with a planted cause: does `check` name its part, and how soon does a search try the cure?

Each job is searched over its cure and 24 idle flags, once with `acts_on` and once without. The cure counts as
reached at the first launch that has it and is at least 10% faster than the baseline. No catalogue flag is
used, so that no expert preset gives the answer away.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from autotune.records.parts import PARTS
from autotune.study.store import Study

AUTOTUNE = (sys.executable, "-m", "autotune")
JOB = str(Path(__file__).with_name("planted_job.py").resolve())
IDLE_FLAGS = 24


class Cause(NamedTuple):
    flag: str
    entry: dict[str, Any]
    cure: str
    launcher: tuple[str, ...] = (sys.executable,)


CAUSES = {
    "data": Cause("workers", {"arg": "--workers {value}", "values": [0, 4], "default": 0}, "4"),
    "gc": Cause("PLANTED_NO_GC", {"values": [0, 1], "default": 0}, "1"),
    "allocator": Cause(
        "PLANTED_THRESHOLD",
        {"values": [131072, 33554432], "default": 131072},
        "33554432",
        (
            *("sh", "-c"),
            'MALLOC_MMAP_THRESHOLD_=${PLANTED_THRESHOLD:-131072} MALLOC_TRIM_THRESHOLD_=268435456 exec "$@"',
            *("sh", sys.executable),
        ),
    ),
    "communication": Cause(
        "bucket",
        {"arg": "--bucket-mb {value}", "values": [0.001, 25], "default": 0.001},
        "25",
        (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"),
    ),
}


def autotune(folder: str, part: str, *arguments: str) -> str:
    command = [*AUTOTUNE, *arguments, "--steps", "40", "--", *CAUSES[part].launcher, JOB, part]
    env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def launches_to_cure(part: str, seed: int, probes: int, with_parts: bool) -> int:
    """Return the launches up to the cure, or one more than the budget if it was never reached."""
    cause, names = CAUSES[part], [name for name in PARTS if name != "copies"]
    flags = {
        f"IDLE_{n:02d}": {"values": ["a", "b"], "acts_on": [names[n % len(names)]]} for n in range(IDLE_FLAGS)
    }
    flags[cause.flag] = cause.entry | {"acts_on": [part]}
    if not with_parts:
        flags = {name: {k: v for k, v in entry.items() if k != "acts_on"} for name, entry in flags.items()}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "space.yaml").write_text(yaml.safe_dump({"flags": flags}))
        autotune(
            folder, part, "search", "--study=s", "--space=space.yaml", f"--probes={probes}", f"--seed={seed}"
        )
        launched = Study.open(Path(folder, "s")).probes
    usual_s = statistics.median(p.step_time_s for p in launched if not p.flags and p.step_time_s)
    cured = (
        p for p in launched if p.flags.get(cause.flag) == cause.cure and (p.cost or usual_s) < 0.9 * usual_s
    )
    return next((probe.number + 1 for probe in cured), probes + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--causes", nargs="+", choices=CAUSES, default=list(CAUSES))
    parser.add_argument("--seeds", type=int, default=3, help="0 runs `check` alone")
    parser.add_argument("--probes", type=int, default=14)
    options = parser.parse_args()
    for part in options.causes:
        with tempfile.TemporaryDirectory() as folder:
            parts = json.loads(autotune(folder, part, "check", "--json"))["parts"]
        largest = ", ".join(f"{name} {share:.0%}" for name, share in list(parts.items())[:3])
        print(f"{part}: check shows {largest}", flush=True)
        for with_parts in (True, False) if options.seeds else ():
            counts = [
                launches_to_cure(part, seed, options.probes, with_parts) for seed in range(options.seeds)
            ]
            print(
                f"  launches to the cure, {'with' if with_parts else 'without'} parts: {counts}", flush=True
            )


if __name__ == "__main__":
    main()
