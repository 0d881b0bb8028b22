"""Charges a probe for garbage collections that are too rare to fall into it."""

import math
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from autotune.records.events import Step

_LITTLE_GARBAGE = 1000


@dataclass(frozen=True)
class GcSchedule:
    """The job collects every `period` steps. The hook collects at `points` too, to see what that costs."""

    period: int
    """0 for a raised threshold, where collections come whenever enough young objects have piled up."""
    generation: int
    points: tuple[int, ...]

    @staticmethod
    def plan(period: int, generation: int, steps: int) -> "GcSchedule":
        """Choose the steps at which the hook forces a collection, unless three periods fit in the probe.

        Step 1 frees the garbage of start-up. Step 2 gives the fixed cost of a collection, and a third,
        just past halfway, shows how the cost grows with the garbage.
        """
        frequent = 0 < 3 * period <= steps
        return GcSchedule(period, generation, () if frequent else (1, 2, max(4, round(0.55 * steps))))

    def charge(self, steps: list[Step]) -> tuple[list[int], float]:
        """Return the steps that held a collection, and the seconds a step that the schedule costs instead."""
        if not self.points:
            return [], 0.0
        held = [n for n in range(1, len(steps)) if n in self.points or self._scheduled(n, steps[n])]
        samples = [(n - before, steps[n]) for before, n in pairwise(held)]
        if not samples:
            return [n - 1 for n in held], sum(steps[n].gc_s for n in held) / (self.period or math.inf)
        gap, longest = max(samples, key=lambda sample: sample[0])
        hidden_s = _hidden(longest, [step for n, step in enumerate(steps) if n > 2 and n not in held])
        if not self.period:  # a young collection costs in proportion to what has piled up
            return [n - 1 for n in held], (longest.gc_s - hidden_s) / gap
        if gap > 1 and longest.freed > _LITTLE_GARBAGE:
            per_step = max(0.0, longest.gc_s - samples[0][1].gc_s) / (gap - 1)
            seconds = longest.gc_s + per_step * (self.period - gap)
        else:
            seconds = fmean(step.gc_s for _, step in samples)
        return [n - 1 for n in held], max(0.0, seconds - hidden_s) / self.period

    def _scheduled(self, n: int, step: Step) -> bool:
        """Return whether a step held a periodic collection. Frameworks differ by one in how they count."""
        return bool(self.period and step.gc_s) and (n + 1) % self.period <= 2


def _hidden(held: Step, others: list[Step]) -> float:
    """Return the seconds of a step's collection during which the GPU still had queued work to do."""
    if held.gpu_peak is None or not others:
        return 0.0
    excess_s = (held.seconds or 0) - median(step.seconds or 0 for step in others)
    return min(held.gc_s, max(0.0, held.gc_s - excess_s))
