"""Kills the tuner at random moments of a study on a real Ray cluster, and times its exit on SIGTERM."""

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.clusters import RayCluster, Sandbox, wait_for
from support.tuner import Tuner


def time_sigterm(search: Tuner) -> float:
    known = len(search.probes)
    process = search.start()
    wait_for(lambda: len(search.probes) > known, "a new probe")
    time.sleep(0.3)
    began = time.perf_counter()
    search.sandbox.process_of(process).terminate()
    assert process.wait() == 128 + signal.SIGTERM, search.output
    taken = time.perf_counter() - began
    search.wait_until_clean()
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--probes", type=int, default=100, help="the budget of a study")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    luck, kills = random.Random(options.seed), 0
    with Sandbox() as sandbox:
        ray = RayCluster(sandbox)
        for name in "ab":
            ray.add_node(name)
        while kills < options.kills:  # a study may finish first, and then another begins
            with tempfile.TemporaryDirectory() as folder:
                where = ["--ray-address", ray.address, "--probes", options.probes]
                search = Tuner(sandbox, Path(folder), where, ["--seconds", 1, "--gain", 0.03, "--detach"])
                print(f"SIGTERM: exit after {max(time_sigterm(search) for _ in range(3)):.1f} s (worst of 3)")
                # Each kill checks that no finished probe is lost and that no process is left.
                while kills < options.kills and search.kill_at_random(luck, within_s=2.5):
                    kills += 1
                search.run()
                search.check_ending(options.probes)
                outcomes = dict(Counter(probe.outcome for probe in search.probes))
                print(f"{kills} kills so far; {outcomes}; {search.preset.evidence.summary}", flush=True)


if __name__ == "__main__":
    main()
