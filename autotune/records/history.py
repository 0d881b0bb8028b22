"""Questions about a study's probes that several layers ask, each answered in one way."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median_low

from autotune.records.probe import BLAMELESS, Probe

OUT_OF_BUDGET = "the budget ran out"


def counted(probes: Iterable[Probe]) -> list[Probe]:
    """Return the probes that count against a budget of probes, running ones included."""
    return [probe for probe in probes if probe.outcome not in BLAMELESS]


def gpu_hours(probes: Iterable[Probe]) -> float:
    """Return the GPU-hours that count against the budget: a probe that the budget cut off is paid for."""
    paid = (probe for probe in probes if probe.outcome not in BLAMELESS or probe.reason == OUT_OF_BUDGET)
    return sum(probe.duration_s * probe.gpus for probe in paid) / 3600


def slot_baseline(
    baselines: Sequence[Probe], slot: str, value: Callable[[Probe], float | None]
) -> float | None:
    """Return the usual `value` of the baselines that ran on a slot, or of all if none did.

    It is their low median. Disturbances only slow a launch, so of two that disagree the faster is right.
    """
    own = [probe for probe in baselines if probe.slot == slot] or baselines
    found = [figure for figure in map(value, own) if figure]
    return median_low(found) if found else None
