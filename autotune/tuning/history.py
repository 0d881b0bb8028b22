"""Questions that the loop asks of the probes so far."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from autotune.records.config import Domain, Prior
from autotune.records.probe import Probe
from autotune.records.study import Method, Request

RECHECK = "does the baseline still run?"
SLOW_SLOT = 1.25
_SUSPICIOUS_CRASHES = 4


def baselines(probes: Sequence[Probe], request: Request, full: bool = False) -> list[Probe]:
    return [p for p in probes if not p.flags and p.outcome == "ok" and request.is_full(p) == full]


def on_slot(probes: Sequence[Probe], slot: str) -> Sequence[Probe]:
    """Those that ran on the slot or, if there are none, all."""
    return [probe for probe in probes if probe.slot == slot] or probes


def speedup(probe: Probe, probes: Sequence[Probe], request: Request) -> float | None:
    """Against the baselines of its slot. One launch against a few: a hint, not a result."""
    peers = on_slot(baselines(probes, request, request.is_full(probe)), probe.slot)
    costs = [peer.cost for peer in peers if peer.cost]
    return median(costs) / probe.cost if costs and probe.cost else None


def for_planner(probes: Sequence[Probe]) -> list[Probe]:
    """A failure says nothing of the flags if the job itself was broken then, and has since been put right."""
    first = next((probe.number for probe in probes if probe.outcome == "ok"), 0)
    broken = {probe.reason for probe in probes if probe.label == RECHECK and probe.outcome == "crashed"}
    return [
        replace(probe, outcome="interrupted") if probe.number < first or probe.reason in broken else probe
        for probe in probes
    ]


def needs_recheck(probes: Sequence[Probe]) -> bool:
    """Once in a study: when different flags all crash in the same unknown way, the job may have broken."""
    latest = [probe for probe in probes if probe.outcome != "running"][-_SUSPICIOUS_CRASHES:]
    alike = [p for p in latest if p.outcome == "crashed" and p.flags and p.reason == latest[0].reason]
    return len(alike) == _SUSPICIOUS_CRASHES and all(probe.label != RECHECK for probe in probes)


def probe_seconds(probes: Sequence[Probe], request: Request, method: Method, full: bool) -> float:
    """A cautious guess at the next probe's duration."""
    good = [probe for probe in probes if probe.outcome == "ok" and request.is_full(probe) == full]
    if not good:
        return 0.0
    survey, later = good[0], good[1:][-12:]
    if len(later) >= 2:
        return 1.05 * sorted(probe.duration_s for probe in later)[3 * len(later) // 4]
    stepping_s = max(0.0, survey.duration_s - (survey.startup_s or 0))
    return survey.duration_s - stepping_s * max(0.0, 1 - method.steps / max(1, len(survey.steps_s)))


def without_unapplied(domain: Domain, probes: Sequence[Probe]) -> tuple[Domain, dict[str, str]]:
    """The domain less the flags that did not take effect, and the reason for each that left it.

    A recipe that fills in unset variables defeats only "unset", so that alone is taken away.
    """
    dimensions = {dimension.name: dimension for dimension in domain.dimensions}
    dropped = {}
    for probe in probes:
        for name in probe.unapplied.keys() & dimensions.keys():
            rest = tuple(value for value in dimensions[name].values if value is not None)
            if probe.flags.get(name) is None and len(rest) > 1:
                dimensions[name] = replace(dimensions[name], values=rest)
            else:
                del dimensions[name]
                dropped[name] = f"not applied in probe {probe.number}: {probe.unapplied[name]}"
    priors: list[Prior] = []
    for prior in domain.priors:
        config = {k: v for k, v in prior.config.items() if k in dimensions and v in dimensions[k].values}
        config = {k: v for k, v in config.items() if v != dimensions[k].baseline}
        if config and domain.allows(config) and all(config != other.config for other in priors):
            priors.append(Prior(prior.name, config))
    return replace(domain, dimensions=tuple(dimensions.values()), priors=tuple(priors)), dropped


def slot_complaint(probes: Sequence[Probe], request: Request, slot: str) -> str | None:
    """Why a slot should be set aside, if it should."""
    here = [
        probe for probe in probes if probe.slot == slot and probe.outcome not in ("running", "interrupted")
    ]
    if len(here) >= 2 and all(probe.outcome == "node_failed" for probe in here[-2:]):
        return f"it failed twice running: {here[-1].reason}"
    good = [probe for probe in baselines(probes, request) if probe.step_time_s]
    own = [probe.step_time_s or 0 for probe in good if probe.slot == slot]
    usual = [probe.step_time_s or 0 for probe in good if probe.slot != slot] + own[:-2]
    if len(own) >= 2 and len(usual) >= 2 and (ratio := min(own[-2:]) / median(usual)) > SLOW_SLOT:
        return f"its baseline runs {ratio - 1:.0%} slower than usual"
    return None
