"""A loader's workers fill its queue during start-up, and a short probe may live on that store."""

from collections.abc import Sequence
from statistics import fmean

from autotune.measure.readings import HookedProcess

_LEAST_RISE = 0.5
"""Batches, from the first third of the steps to each of the others."""
_MOST_SHARE = 0.9


def head_start(ranks: Sequence[HookedProcess], window: Sequence[int]) -> float:
    """Return the share by which steps will grow once the store is used up, or 0 if none of it was used."""
    share = max((_share_from_store(rank, window) for rank in ranks), default=0.0)
    return share / (1 - share)


def _share_from_store(rank: HookedProcess, window: Sequence[int]) -> float:
    steps, third = [rank.steps[n + 1] for n in window], len(window) // 3
    backlog = [step.backlog for step in steps if step.backlog is not None]
    if third < 3 or len(backlog) < len(steps) or not (used := fmean(step.batches for step in steps)):
        return 0.0
    early, middle, late = fmean(backlog[:third]), fmean(backlog[third:-third]), fmean(backlog[-third:])
    if min(middle, late) - early < _LEAST_RISE:
        return 0.0
    still_draining = (late - early) / (len(steps) - third)
    drained = (late - backlog[0]) / (len(steps) - 1)
    return min(_MOST_SHARE, max(still_draining, drained) / used)
