"""What a study learns from a probe that has been judged and stored, and what the user is told of it."""

from dataclasses import replace

from autotune.evidence import clock
from autotune.evidence.carry_over import CarryOver
from autotune.evidence.noise import launch_noise
from autotune.measure.calibration import after_long_launch, with_parts
from autotune.measure.learning import learning_of
from autotune.measure.lookups import unread
from autotune.measure.outcome import Case
from autotune.measure.running_probe import RunningProbe
from autotune.probe.frameworks.reach import reach
from autotune.records import history
from autotune.records.parts import shares_of
from autotune.records.probe import FAILED, Probe, Role
from autotune.records.study import Calibration
from autotune.report import copy_notes, guard_notes, messages
from autotune.search.allocation import detectable_gain
from autotune.tuning.budget import Balance
from autotune.tuning.session import Session
from autotune.tuning.setup import shell_text

_HAVE_OPTIONS = ("hf-trainer", "torchtitan")


def recalibrate(session: Session, case: Case, probe: Probe) -> None:
    """Store what a probe has shown of how to time the job, of which flags reach it, and of its parts."""
    run = case.run
    if run.plan is None and probe.outcome == "ok":
        first = replace(case.calibration, work_source=probe.work.source if probe.work else None)
        if not session.setup.calibration:
            unused = unread(run, shell_text(session.command))
            first = replace(first, learning=learning_of(run.readings), unread=unused)
            first = replace(first, stack=replace(first.stack, facts=_as_it_ran(session, run, first)))
        session.calibrated(with_parts(first, run, probe), probe.role is Role.CALIBRATION)
    elif probe.left_out:
        session.progress.warn(f"No longer searching {', '.join(probe.left_out)}: {probe.reason}.")
        session.calibrated(case.calibration, announce=False)
    elif probe.unapplied:
        session.progress.warn(f"Not applied, so no longer searched: {probe.reason}.")
        session.calibrated(case.calibration, announce=False)
    elif probe.cost and (longer := after_long_launch(run, probe, case.calibration, session.study.probes)):
        session.save(calibration=longer)
        session.progress.note(messages.lengthened(longer.confirming_method))
    if (known := session.setup.calibration) and (fuller := with_parts(known, run, probe)) != known:
        session.calibrated(fuller, announce=False)
        if fuller.shares != known.shares and session.goal.mode == "search":
            messages.parts(session.setup, session.progress)


def after_screen(session: Session, case: Case, probe: Probe, is_fatal: bool) -> None:
    """Store what a launch of the small copy has shown of how to time it, or that it cannot be used."""
    run = case.run
    if reason := copy_notes.why_given_up(CarryOver(session.study.probes, session.setup.layout)):
        session.warn_once(f"Searching on the real job only, since {reason}.", "copy")
    if is_fatal or (run.plan is None and probe.outcome in FAILED):
        reason = f"probe {probe.number} of the copy failed: {probe.reason.rstrip('.')}"
        session.progress.warn(f"Searching on the real job only, since {reason}.")
        session.setup = replace(session.setup, no_copy=reason)
    elif probe.cost and (run.plan is None or run.readings.profile_fault):
        can_profile = case.calibration.can_profile and not run.readings.profile_fault
        shares = case.calibration.shares or shares_of(probe)
        seen = replace(case.calibration, can_profile=can_profile, shares=shares)
        session.setup = replace(session.setup, copy_calibration=seen)
    elif not probe.unapplied:
        return
    session.set_domain()
    session.save()


def _as_it_ran(session: Session, run: RunningProbe, calibration: Calibration) -> dict[str, str]:
    """Return the job's facts. For a trainer with options, what ran replaces what the command suggested."""
    facts, given = calibration.stack.facts, session.request.facts
    seen = run.readings.stack.facts if run.readings.stack else {}
    if "options" not in seen:
        return facts | {"options": ""} | given if facts.get("framework") in _HAVE_OPTIONS else facts
    is_launcher = facts["framework"] == "deepspeed" and not session.request.framework
    named = {} if is_launcher else {"framework": facts["framework"]}
    found = reach(seen, session.command, calibration.argv or (), session.setup.cwd)
    return facts | seen | found | named | given


def warn(session: Session, run: RunningProbe, probe: Probe) -> None:
    if probe.death:
        session.progress.warn(f"A process of probe {probe.number} died: {probe.death}.")
    if fault := run.readings.profile_fault:
        session.warn_once(messages.not_profiled(fault))
    if session.goal.mode == "check":  # which tells the rest in its own words
        return
    if run.plan is None and probe.outcome == "ok" and (misfit := clock.misfit(probe)):
        session.warn_once(misfit)
    for kind, note in guard_notes.notes(run.readings.guard).items():
        session.warn_once(note, kind)


def give_outlook(session: Session, probe: Probe, balance: Balance) -> None:
    """Say what the budget buys, once a second baseline has shown the noise."""
    probes, setup = session.study.probes, session.setup
    later = [p for p in history.baselines(probes, setup.request) if p.cost][1:]
    if later == [probes[probe.number]] and session.goal.mode != "check":
        left, noise = balance.forecast(setup), launch_noise(session.planner.probes)
        gain = noise and detectable_gain(noise, left, history.launches_spent(probes))
        session.progress.note(messages.outlook(probes, left, gain))
