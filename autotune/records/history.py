"""Questions about a study's probes that several layers ask, each answered in one way."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import median_low

from autotune.records.probe import BLAMELESS, Probe
from autotune.records.study import Request, Variant


def counted(probes: Iterable[Probe]) -> list[Probe]:
    """Return the probes that count against a budget of probes, running ones included."""
    return [probe for probe in probes if probe.outcome not in BLAMELESS]


def real_and_screens(probes: Sequence[Probe]) -> tuple[list[Probe], list[Probe]]:
    """Return the probes of the real job, and those of its small copy."""
    return [p for p in probes if p.phase != "screen"], [p for p in probes if p.phase == "screen"]


def screening_cost(probes: Sequence[Probe]) -> float:
    """Return what the small copy's launches have cost, in launches of the real job. None costs over one."""
    timed = [p for p in probes if p.cost and p.phase != "confirm"]
    real_s, copy_s = (
        median_low([p.duration_s for p in own] or [math.inf]) for own in real_and_screens(timed)
    )
    seconds = (
        copy_s if p.outcome == "running" else p.duration_s for p in counted(probes) if p.phase == "screen"
    )
    return sum(each / real_s if each < real_s else 1.0 for each in seconds)


def launches_spent(probes: Sequence[Probe]) -> int:
    """Return how much of a budget of probes is gone. A launch of the small copy counts for what it costs."""
    return sum(probe.phase != "screen" for probe in counted(probes)) + math.ceil(screening_cost(probes))


def gpu_hours(probes: Iterable[Probe]) -> float:
    """Return the GPU-hours that count against the budget: a probe that the budget cut off is paid for."""
    paid = (probe for probe in probes if probe.outcome not in BLAMELESS or probe.was_cut_off)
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


def baselines(probes: Sequence[Probe], request: Request, full: bool = False) -> list[Probe]:
    """Return the good baselines of the command that explores or, with `full`, of the one that confirms."""
    return baselines_of("full" if full else "usual", probes, request)


def baselines_of(variant: Variant, probes: Sequence[Probe], request: Request) -> list[Probe]:
    """Return the good baselines that ran a variant. Those of the copy have the flags of its first launch."""
    ran = [probe for probe in probes if request.variant(probe) == variant]
    flags = ran[0].flags if ran and variant == "copy" else {}
    return [probe for probe in ran if probe.flags == flags and probe.outcome == "ok"]


def speedup(probe: Probe, probes: Sequence[Probe], request: Request) -> float | None:
    """Return a candidate's speed-up over its slot's baseline. From one launch, it is a hint and no result.

    Only earlier baselines count, so the figure that is printed as the probe ends stays the same for good.
    """
    earlier = baselines_of(request.variant(probe), probes[: probe.number], request)
    if probe.phase == "confirm":  # whose launches may be longer, and are timed beside each other
        earlier = [peer for peer in earlier if peer.phase == "confirm" and peer.slot == probe.slot][
            -1:
        ] or earlier
    usual = slot_baseline(earlier, probe.slot, lambda peer: peer.cost)
    return usual / probe.cost if usual and probe.cost and probe.flags != earlier[0].flags else None
