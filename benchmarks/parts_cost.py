"""What the parts of a step cost: timing the cheap ones in each step, and the profile in each launch."""

import gc
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch

import autotune
from autotune.hook.losses import Losses
from autotune.hook.runtime import Steps
from autotune.hook.timing import StepTimer
from autotune.measure.readings import Readings
from autotune.records.launch import Event

BATCHES, COLLECTIONS = 8, 10
"""In one step."""


def cpu_s(action: Callable[[], object]) -> float:
    return min(timeit.repeat(action, timer=time.process_time, number=2000, repeat=5)) / 2000


def cheap_parts_s() -> float:
    timer = StepTimer(mock.Mock(), steps := Steps(), Losses(steps), {})
    gc.callbacks.remove(timer._on_collection)
    source = iter(torch.utils.data.DataLoader(range(100), num_workers=1))

    def __next__(loader: object) -> None: ...

    fetch = timer._batches._timed(__next__)

    def step() -> None:
        for _ in range(BATCHES):
            fetch(source)
        for _ in range(COLLECTIONS):
            timer._on_collection("start", {})
            timer._on_collection("stop", {"collected": 0})
        timer._batches.take()
        timer._memory()

    return cpu_s(step)


def profile_shares() -> list[float]:
    """Return, for each profiled launch of a search, the profile's time over that of all that came before."""
    shares, feed = [], Readings.feed

    def watched(readings: Readings, event: Event) -> None:
        feed(readings, event)
        if event.data.get("kind") == "profile" and readings.profiles:
            began = readings.ranks[0].profiled_from
            shares.append((time.time() - began) / (began - readings.started_at))

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Readings, "feed", watched):
        autotune.tune(model="llama2-70b", study=Path(folder, "study"), probes=8, gpus_per_node=0)
    return shares


if __name__ == "__main__":
    seconds = cheap_parts_s()
    print(f"torch {torch.__version__}")
    print(f"The cheap parts: {1e6 * seconds:.0f} us a step, {seconds / 0.1:.3%} of 100 ms")
    shares = profile_shares()
    print(f"The profile adds {statistics.fmean(shares):.1%} to a launch: {[f'{s:.1%}' for s in shares]}")
