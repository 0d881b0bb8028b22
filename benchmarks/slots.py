"""A study on a real Ray cluster of 8 nodes against the same study on 1. Its probes sleep for 5 s."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.clusters import RayCluster, Sandbox
from support.tuner import Tuner

from autotune.records.probe import Probe


def busy_share(probes: list[Probe], slots: int) -> float:
    """Of all slots' time, from the first exploring probe's launch to the last one's."""
    starts = [probe.started_at for probe in probes if probe.phase == "explore"]
    first, last = min(starts), max(starts)
    overlaps = (min(last, p.started_at + p.duration_s) - max(first, p.started_at) for p in probes)
    return sum(max(0.0, overlap) for overlap in overlaps) / (slots * (last - first))


def run(slots: int, options: argparse.Namespace) -> float:
    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as folder:
        ray = RayCluster(sandbox)
        for index in range(slots):
            ray.add_node(f"n{index}")
        where = ["--ray-address", ray.address, "--probes", options.probes]
        job = ["--seconds", options.seconds, "--gain", 0.03]
        search = Tuner(sandbox, Path(folder), where, job, idle_flags=20)
        began = time.perf_counter()
        search.run(timeout=None)
        taken = time.perf_counter() - began
        probes = search.finished
        print(
            f"{slots} slots: {taken:.0f} s for {len(probes)} probes, {busy_share(probes, slots):.1%} busy "
            f"while exploring; {dict(Counter(probe.phase for probe in probes))}\n"
            f"  {search.preset.evidence.summary}",
            flush=True,
        )
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, nargs="+", default=[8, 1])
    parser.add_argument("--probes", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=5.0)
    options = parser.parse_args()
    times = {slots: run(slots, options) for slots in options.slots}
    if 1 in times:
        for slots in times.keys() - {1}:
            print(f"{slots} slots are {times[1] / times[slots]:.1f} times as fast as 1")


if __name__ == "__main__":
    main()
