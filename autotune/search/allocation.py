"""This module shares a study's launches between baselines, the search and the confirmation."""

import math
import statistics
from collections.abc import Sequence

from autotune.evidence import noise
from autotune.evidence.confirmation import Confirmation
from autotune.evidence.history import is_timed
from autotune.evidence.interval import LEAST_PAIRS, MOST_PAIRS, USUAL_PAIRS, detectable, pairs_needed
from autotune.records.history import counted
from autotune.records.probe import Probe
from autotune.search.models.base import Proposal, Surrogate

_REFRESH_PROBES = 30
_REFRESH_S = 3600
_RECENT = 4
_PROBES_A_SLOT = 4
_RACE_SHARE = 0.05
_MOST_REGRET = 0.03  # of the gain
_LEAST_TO_RESOLVE = 8
_LAYOUTS_TO_TRUST = 10  # before so many launches, a few slow layouts can persuade the model that all are


def most_slots(total: int) -> int:
    """Return how many slots a budget can use. Each costs a baseline, which a probe or two do not repay."""
    return total // _PROBES_A_SLOT


def race_launches(total: int) -> int:
    return round(_RACE_SHARE * min(total, 200))


def most_pairs(total: int) -> int:
    return min(LEAST_PAIRS + (total >= 18) + total // 45, MOST_PAIRS)


def detectable_gain(deviation: float, left: int, done: int = 0) -> float | None:
    """Return the least gain that would be confirmed four times in five, if any would be."""
    pairs = min(most_pairs(done + left), left // 2)
    freedom = pairs + race_launches(done + left) // 2
    return math.expm1(detectable(deviation, pairs, freedom)) if pairs >= LEAST_PAIRS else None


def least_pairs(total: int) -> int:
    return min(max(total // 24, LEAST_PAIRS + (total >= 36)), USUAL_PAIRS)


def reserve(surrogate: Surrogate, probes: Sequence[Probe], total: int, min_gain: float, round: int) -> int:
    """Return the launches to keep for the confirmation: more if the gain is small beside the noise."""
    if total < 2 * LEAST_PAIRS + 2:
        return 0
    pairs = least_pairs(total)
    known = surrogate.observed
    if (
        known.noise
        and len(surrogate.ran - surrogate.failed) > 3
        and surrogate.best_gain >= math.log1p(min_gain)
    ):
        # The model flatters its leader, and two or three repeats can flatter the noise.
        deviation = max(known.noise, min(surrogate.scatter, 2 * known.noise))
        pairs = max(pairs, pairs_needed(0.8 * surrogate.best_gain, deviation, 3, most_pairs(total)))
    before = Confirmation(probes, round - 1)
    if before.candidate:
        pairs = max(pairs, before.pairs_to_settle(min_gain) or 0)
    # Three pairs can do without one that had a slow launch. Two need a launch to repeat it.
    return 2 * pairs + (total >= 60 or (pairs == LEAST_PAIRS and total >= surrogate.spare_from))


def baseline_due(
    surrogate: Surrogate, probes: Sequence[Probe], slot: str, total: int, spare: int
) -> str | None:
    """Return why the slot should run its baseline now, or None. The search has `spare` launches left."""
    costs: dict[str, list[float]] = {}
    for probe in probes:
        if probe.cost and not probe.flags and probe.phase != "confirm" and is_timed(probe):
            costs.setdefault(probe.slot, []).append(math.log(probe.cost))
    here = [p for p in counted(probes) if p.slot == slot and p.phase != "confirm"]
    attempts = [index for index, probe in enumerate(here) if not probe.flags]
    own = costs.get(slot, [])
    if len(attempts) >= len(own) + 3:
        return None
    if not own:
        return "sets the slot's level"
    if spare < 3:
        return None
    if len(own) == 1:
        if (
            total >= surrogate.noise_from
            and slot == next(iter(costs))
            and all(len(other) == 1 for other in costs.values())
        ):
            return "shows the noise"
        if own[0] - statistics.median_low(map(min, costs.values())) > noise.slow_beyond(0):
            return "tells a slow slot from a slow launch"
    if len(own) == 2 and abs(own[0] - own[1]) > 2 * noise.SLOW and total >= 20:
        return "shows the noise"
    since = len(here) - 1 - attempts[-1]
    # Each check makes the next wait longer, since a space of harmful flags looks like a slowing machine.
    watching = surrogate.drift_checks and since >= 2 * len(own)
    if watching and _moved(here[attempts[-1] + 1 :], own[-1], noise.launch_noise(probes)):
        return "shows any drift"
    aged = since >= _REFRESH_PROBES // 2 and here[-1].started_at - here[attempts[-1]].started_at > _REFRESH_S
    return "shows any drift" if (since >= _REFRESH_PROBES or aged) and spare >= 8 else None


def _moved(launches: Sequence[Probe], level: float, deviation: float | None) -> bool:
    """Return whether the latest launches were all slower than `level`, or all faster for no shared reason."""
    recent = [probe for probe in launches if probe.cost][-_RECENT:]
    if len(recent) < _RECENT or deviation is None:
        return False
    lags = [math.log(probe.cost or 1.0) - level for probe in recent]
    shared = set.intersection(*(set(probe.flags.items()) for probe in recent))
    return min(lags) > 2 * deviation or (max(lags) < -2 * deviation and not shared)


def is_resolved(surrogate: Surrogate, proposal: Proposal, min_gain: float, launches: int) -> bool:
    """Return whether so many `launches` have given each value its chances, and left little to gain."""
    little = max(math.log1p(min_gain) / 2, _MOST_REGRET * surrogate.best_gain)
    return launches >= max(surrogate.grid.alternatives, _LEAST_TO_RESOLVE) and proposal.regret < little


def should_stop_exploring(
    surrogate: Surrogate, proposal: Proposal, min_gain: float, screened: int, *, racing: bool
) -> bool:
    """Return whether the proposal is not worth a launch. A trusted copy has had `screened` launches."""
    values, improvement = surrogate.grid.alternatives, proposal.expected_improvement
    seen = len(surrogate.observed.judged)
    if is_resolved(surrogate, proposal, min_gain, seen + screened) or (racing and proposal.regret < math.inf):
        return True
    if surrogate.grid.domain.layouts:
        return seen >= _LAYOUTS_TO_TRUST and improvement < math.log1p(min_gain) / 10
    if seen <= 15 + 2 * values:
        return False
    if racing or seen > 60 + 8 * values:  # reopened, it would trickle on with all slots but one waiting
        return True
    return improvement < max(math.log1p(min_gain) / 10, surrogate.best_gain / 200)
