"""Notices bad slots and a job that has broken, so that neither is blamed on the flags."""

from collections.abc import Sequence
from statistics import median

from autotune.errors import AutotuneError
from autotune.measure.running_probe import RunningProbe
from autotune.probe.readers.proposal import propose
from autotune.records.history import baselines, counted
from autotune.records.probe import FAILED, Probe, Role
from autotune.records.study import Request
from autotune.report import messages
from autotune.tuning.session import Session

_SLOW_SLOT = 1.25
_SUSPICIOUS_CRASHES = 4
_MOST_NODE_FAILURES = 5
_MOST_BASELINE_FAILURES = 3


def check_health(session: Session, probe: Probe, run: RunningProbe) -> None:
    """Set a finished probe's slot aside if it is bad, and raise if the search cannot go on."""
    failure = run.readings.failure
    if failure and run.plan is None and probe.outcome == "ok" and run.stop is None:
        session.progress.warn(f"The baseline's exit code is 0, but it printed: {failure.line}")
    is_untimed = run.plan is None and not run.count and probe.outcome in ("ok", "timeout")
    if is_untimed and (proposal := propose(run.readings.last_lines)):
        session.progress.warn(f"No step times were read from the baseline's output. {proposal}")
    complaint = slot_complaint(session.study.probes, session.request, probe.slot)
    if complaint and not (failure and failure.retry_here):
        session.set_aside(run.slot, complaint)
    if what := _why_hopeless(session, probe, run):
        raise AutotuneError(messages.failure(what, probe, run.readings, session.study.folder))


def _why_hopeless(session: Session, probe: Probe, run: RunningProbe) -> str | None:
    if (run.plan is None and probe.outcome == "timeout") or (run.is_silent and probe.was_cut_off):
        what = "showed no step" if run.is_silent else "stopped showing steps"
        return f"{messages.no_steps(session.setup)}\nThe baseline {what}"
    ended = [p for p in session.new_probes if p.outcome != "running"]
    lost = [p.outcome == "node_failed" and p.slot not in session.setup.set_aside for p in ended]
    if lost[-_MOST_NODE_FAILURES:] == [True] * _MOST_NODE_FAILURES:
        return f"{_MOST_NODE_FAILURES} probes in a row were lost"
    if probe.flags or probe.phase == "screen" or probe.outcome not in FAILED:
        return None
    ended = [p for p in ended if p.phase != "screen"]
    latest = [p.outcome in FAILED for p in counted(ended) if not p.flags][-_MOST_BASELINE_FAILURES:]
    is_broken = probe.role is not Role.BASELINE or latest == [True] * _MOST_BASELINE_FAILURES
    if run.plan is None and probe.outcome == "crashed":  # one crash may be chance, if a probe is left to tell
        is_broken = (
            latest[-2:] == [True, True] or len(counted(session.study.probes)) == session.request.budget.probes
        )
    return "The baseline failed" if is_broken else None


def needs_recheck(probes: Sequence[Probe]) -> bool:
    """Return whether to rerun the baseline, once a study, as different flags all crash in the same way."""
    latest = [p for p in probes if p.outcome != "running" and p.phase != "screen"][-_SUSPICIOUS_CRASHES:]
    alike = [p for p in latest if p.outcome == "crashed" and p.flags and p.symptom == latest[0].symptom]
    return len(alike) == _SUSPICIOUS_CRASHES and all(probe.role is not Role.RECHECK for probe in probes)


def slot_complaint(probes: Sequence[Probe], request: Request, slot: str) -> str | None:
    """Return why a slot should be set aside, if it should."""
    here = [p for p in probes if p.slot == slot and p.outcome not in ("running", "interrupted")]
    if len(here) >= 2 and all(probe.outcome == "node_failed" for probe in here[-2:]):
        return f"it failed twice running: {here[-1].reason}"
    times = [(probe.slot, probe.step_time_s) for probe in baselines(probes, request) if probe.step_time_s]
    own = [seconds for name, seconds in times if name == slot]
    usual = [seconds for name, seconds in times if name != slot] + own[:-2]
    if len(own) >= 2 and len(usual) >= 2 and (ratio := min(own[-2:]) / median(usual)) > _SLOW_SLOT:
        return f"its baseline runs {ratio - 1:.0%} slower than usual"
    return None
