"""Splits a probe's steady step into its parts."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from autotune.measure.running import RunningProbe
from autotune.probe.readers.timers import FRAMEWORK_TIMERS


def printed_parts(run: RunningProbe, source: str, window: Sequence[int]) -> dict[str, float]:
    """Return the mean of each printed timer over the steps of the window, by part."""
    untimed = source == "hook"  # the job prints timers for the first step, which the hook cannot time
    count = run.readings.count(source) + untimed
    parts: dict[str, float] = defaultdict(float)
    for name, nodes in run.readings.timers.items():
        means = [
            fmean(kept) for series in nodes.values() if (kept := _within(series, count, window, untimed))
        ]
        if means:
            parts[name if run.flags.timers else FRAMEWORK_TIMERS[name]] += max(means)
    return dict(parts)


def _within(series: Sequence[float], count: int, window: Sequence[int], shift: int) -> list[float]:
    """Return the readings of some of `count` steps. Every rank may print, or only every few steps."""
    ratio = len(series) / count
    if ratio > 0.75:
        each = round(ratio)
        return [s for step in window for s in series[(step + shift) * each : (step + shift + 1) * each]]
    every, steady = round(1 / ratio), {step + shift for step in window}
    return [s for n, s in enumerate(series) if n * every in steady]
