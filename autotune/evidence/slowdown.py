"""Whether a job has become slower between two sets of launches, which may be months apart."""

import math
from collections.abc import Sequence
from statistics import fmean

from scipy.special import stdtrit

from autotune.evidence.confirmation import Confirmation
from autotune.evidence.noise import Noise, scatter
from autotune.records.config import Config
from autotune.records.history import baselines
from autotune.records.preset import Ratio
from autotune.records.probe import Probe
from autotune.records.study import Setup

_ALARM_TAIL = 0.005
_MOST_KEPT = 20


def step_times(probes: Sequence[Probe], setup: Setup, flags: Config) -> tuple[tuple[float, ...], ...]:
    """Return the step times of a configuration's fresh launches, and then those of the latest baselines."""
    usual = baselines(probes, setup.request, bool(setup.request.probe_args))[-_MOST_KEPT:]
    own = [candidate for _, candidate in Confirmation(probes, setup.round, flags).sides]
    groups = (own, usual) if flags else (usual,)
    return tuple(tuple(probe.step_time_s for probe in group if probe.step_time_s) for group in groups)


def slowdown(
    then: Sequence[Sequence[float]], now: Sequence[Sequence[float]], tail: float = 0.025
) -> Ratio | None:
    """Return today's step time over the earlier one, with Welch's interval.

    Each day gives the times of its launches by configuration. The first of each is compared, and the others
    only add to what is known of that day's noise. No slow launch is set aside, so each widens the interval.
    """
    if not (then and then[0] and now and now[0]):
        return None
    days = [[[math.log(seconds) for seconds in group] for group in day if group] for day in (then, now)]
    change = fmean(days[1][0]) - fmean(days[0][0])
    noises = [sum(map(scatter, day), Noise()) for day in days]
    if not all(noise.deviation for noise in noises):
        return Ratio(math.exp(change))
    variances = [(noise.deviation or 0) ** 2 / len(day[0]) for noise, day in zip(noises, days, strict=True)]
    freedom = sum(variances) ** 2 / sum(v**2 / n.freedom for v, n in zip(variances, noises, strict=True))
    reach = min(20.0, float(stdtrit(freedom, 1 - tail)) * math.sqrt(sum(variances)))
    return Ratio(math.exp(change), (math.exp(change - reach), math.exp(change + reach)))


def is_slower(then: Sequence[Sequence[float]], now: Sequence[Sequence[float]], margin: float) -> bool:
    """Return whether the job is surely slower by more than `margin`.

    Launches of one day are more alike than those of two, which the margin allows for. A gate is passed often,
    so its test is stricter than the interval that is shown.
    """
    ratio = slowdown(then, now, _ALARM_TAIL)
    return bool(ratio and ratio.interval and ratio.interval[0] > 1 + margin)
