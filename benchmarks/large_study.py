"""How long `status` and a resume take with 1,000 probes stored, and what storing one costs."""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import sleeper
from support.tuner import AUTOTUNE

from autotune.records.config import Dimension
from autotune.study.store import Study

FLAGS, STEPS = 60, 30


def fill(folder: Path, count: int) -> float:
    """Grows a real study to `count` probes, and leaves it interrupted. Returns the seconds to store one."""
    luck, times = random.Random(0), []
    with Study.acquire(folder) as study:
        names = [name for name in study.setup.searched if name != "FAST"]
        dimensions = [Dimension(name, (None, "a", "b"), None) for name in names]
        while len(study.probes) < count:
            flags = {name: luck.choice("ab") for name in luck.sample(names, 15)}
            cost = luck.gauss(1, 0.003)
            probe = replace(
                study.probes[0],
                number=len(study.probes),
                phase="explore",
                flags=flags,
                cost=cost,
                step_time_s=cost,
                steps_s=tuple(luck.gauss(cost, 0.002) for _ in range(STEPS)),
                losses=tuple(luck.gauss(10, 1) for _ in range(STEPS)),
            )
            began = time.perf_counter()
            study.begin(replace(probe, outcome="running", cost=None, steps_s=(), losses=()), dimensions)
            study.finish(probe)
            times.append(time.perf_counter() - began)
        study.save(replace(study.setup, state="interrupted"))
    return statistics.median(times)


def time_status(folder: Path) -> float:
    began = time.perf_counter()
    subprocess.run([*AUTOTUNE, "status", folder], capture_output=True, check=True)
    return time.perf_counter() - began


def time_resume(folder: Path) -> float:
    """From the command to the launch of its first new probe."""
    study = Study.open(folder)
    next_probe = study.probe_folder(len(study.probes))
    began = time.perf_counter()
    with subprocess.Popen([*AUTOTUNE, "resume", folder, "--probes", "9999"], stderr=subprocess.PIPE) as tuner:
        while not next_probe.exists():
            assert tuner.poll() is None, tuner.stderr.read()
            time.sleep(0.01)
        taken = time.perf_counter() - began
        tuner.terminate()
        tuner.communicate()
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probes", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "study")
        job = sleeper.search_arguments(Path(scratch, "space.yaml"), idle_flags=FLAGS)
        search = [*AUTOTUNE, "search", "--study", folder, "--probes", "1", *job]
        subprocess.run(search, capture_output=True, check=True)
        print(f"storing a probe: {fill(folder, options.probes) * 1000:.1f} ms (median)")
        for name, measure in (("status", time_status), ("resume, to its first launch", time_resume)):
            times = sorted(measure(folder) for _ in range(5))
            print(f"{name}: {times[2]:.2f} s (median of 5; {times[0]:.2f} to {times[-1]:.2f})")


if __name__ == "__main__":
    main()
