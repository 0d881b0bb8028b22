"""How much launches of one configuration differ, learnt from every repeat in a study."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autotune.records.probe import Probe

FLOOR = 1e-4
"""No timing is taken to repeat better than this, so that identical costs divide nothing by zero."""
SLOW = 0.05
"""A launch is never called slow for less than this, in log cost."""


@dataclass(frozen=True)
class Noise:
    """The scatter of a launch's log cost."""

    squares: float = 0.0
    freedom: int = 0

    @property
    def deviation(self) -> float | None:
        return max(math.sqrt(self.squares / self.freedom), FLOOR) if self.freedom else None

    def __add__(self, other: "Noise") -> "Noise":
        return Noise(self.squares + other.squares, self.freedom + other.freedom)


def launch_noise(probes: Sequence[Probe]) -> float | None:
    """The relative deviation between launches of one configuration, or None before any was repeated."""
    return study_noise(probes).deviation


def study_noise(probes: Sequence[Probe]) -> Noise:
    groups = repeats(probes)
    return pooled(groups, slow_limit(groups))


def repeats(probes: Iterable[Probe]) -> list[list[float]]:
    """Log costs, grouped so that only noise sets the members of a group apart."""
    groups = defaultdict(list)
    for probe in probes:
        if probe.outcome == "ok" and probe.cost:
            variant = probe.round if probe.phase == "confirm" else None
            groups[frozenset(probe.flags.items()), probe.slot, variant].append(math.log(probe.cost))
    return [group for group in groups.values() if len(group) > 1]


def slow_limit(groups: Sequence[Sequence[float]]) -> float:
    """How far behind its group's fastest a launch must be for a disturbance to be the likely cause."""
    gaps = sorted(cost - min(group) for group in groups for cost in sorted(group)[1:])
    return max(SLOW, 5 * statistics.median_low(gaps)) if gaps else math.inf


def pooled(groups: Sequence[Sequence[float]], limit: float) -> Noise:
    """The scatter within the groups, without the launches that lag by more than `limit`."""
    return sum((scatter([cost for cost in group if cost - min(group) <= limit]) for group in groups), Noise())


def scatter(values: Sequence[float]) -> Noise:
    mean = statistics.fmean(values)
    return Noise(sum((value - mean) ** 2 for value in values), len(values) - 1)
