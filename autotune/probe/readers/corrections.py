"""The true time of a step, for formats whose figure also depends on the records before it.

Each class is made anew when a run starts or restarts, and sees each of its records once.
"""

import re

from autotune.probe.readers.sample import timestamp

_LITGPT_STEP = re.compile(r"iter \d+ step (\d{1,12})")


class MegatronSecondRecord:
    """From Megatron Core 0.16, the second record's mean includes the first step, which is the slowest."""

    def __init__(self) -> None:
        self._earlier: list[tuple[int, float, float | None]] = []

    def __call__(self, step: int, value: float, line: str) -> float | None:
        if len(self._earlier) == 2:
            return value
        self._earlier.append((step, value, now := timestamp(line)))
        first_step, first_value, then = self._earlier[0]
        if step <= first_step or now is None or then is None or now % 1 == then % 1 == 0:
            return value  # the same release began to print fractions of a second
        steps = step - first_step
        without_first = (value * (steps + 1) - first_value) / steps
        by_clock = (now - then) / steps
        is_nearer = abs(without_first - by_clock) < abs(value - by_clock)
        return without_first if is_nearer and without_first > 0 else value


class MicroBatches:
    """litgpt times one micro-batch. Those that it did not log are taken to be like those that it did."""

    def __init__(self) -> None:
        self._count = 0
        self._sum = 0.0
        self._last_step = (0, 0)

    def __call__(self, step: int, value: float, line: str) -> float | None:
        counts = _LITGPT_STEP.search(line)
        if not counts or "step)" not in line:
            self._count, self._sum = self._count + 1, self._sum + value
            return None
        batches, steps = step - self._last_step[0], int(counts[1]) - self._last_step[1]
        others = max(batches / steps - 1, 0) if steps > 0 else self._count
        typical = self._sum / self._count if self._count else value
        self._count, self._sum, self._last_step = 0, 0.0, (step, int(counts[1]))
        return value + others * typical


class Unsmoothed:
    """Undoes tqdm's moving average, which would smear a slow first step over the next twenty."""

    _WEIGHT = 0.3

    def __init__(self) -> None:
        self._step = 0
        self._mean_steps = 0.0
        self._mean_seconds = 0.0

    def __call__(self, step: int, value: float, line: str) -> float | None:
        steps, self._step = max(step - self._step, 1), step
        kept_seconds = (1 - self._WEIGHT) * self._mean_seconds
        self._mean_steps = self._WEIGHT * steps + (1 - self._WEIGHT) * self._mean_steps
        self._mean_seconds = value * self._mean_steps
        seconds = (self._mean_seconds - kept_seconds) / self._WEIGHT / steps
        return seconds if seconds > 0 else value
