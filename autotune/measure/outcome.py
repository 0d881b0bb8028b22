"""Decides the outcome of a probe. The first rule that applies does, and nothing else assigns one."""

import math
import signal
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from autotune.errors import AutotuneError
from autotune.masking import mask
from autotune.measure import learning, soundness
from autotune.measure.calibration import calibrate, least_steps
from autotune.measure.figures import cost_of, measure
from autotune.measure.guard_effects import cause_of_crash
from autotune.measure.readings import WHOLE_RUN
from autotune.measure.running_probe import RunningProbe
from autotune.measure.work import other_work, with_work
from autotune.probe.causes import KILLED
from autotune.probe.machine import stack_differences
from autotune.records.events import Failure
from autotune.records.history import baselines, baselines_of, slot_baseline
from autotune.records.probe import FAILED, OUT_OF_BUDGET, Outcome, Probe
from autotune.records.study import Calibration, Setup
from autotune.records.work import HOW_TO_TELL, batch_like


@dataclass(frozen=True)
class Ruling:
    outcome: Outcome
    reason: str = ""
    cost: float | None = None
    unapplied: dict[str, str] = field(default_factory=dict)
    fatal: bool = False
    """The job cannot be tuned as it is, for this reason. Of the small copy, only that it cannot be used."""
    slot_fault: str | None = None
    """Why the probe's slot should be set aside."""
    blames_prepared: bool = False
    """The job cannot start from the files that its first launch built."""
    left_out: dict[str, str] = field(default_factory=dict)
    unproven: tuple[str, ...] = ()

    def applied_to(self, probe: Probe) -> Probe:
        probe = replace(probe, unapplied=self.unapplied, left_out=self.left_out, unproven=self.unproven)
        return replace(probe, outcome=self.outcome, reason=mask(self.reason), cost=self.cost)


@dataclass
class Case:
    """A probe that has ended, with all that bears on its outcome."""

    run: RunningProbe
    setup: Setup
    probes: Sequence[Probe]
    stopping: bool = False
    """The search is being stopped, and the job may have got the same signal."""
    has_other_slots: bool = True

    @cached_property
    def calibration(self) -> Calibration:
        """The study's calibration, with what this probe adds to it. Raises if the job cannot be timed."""
        return (
            self.setup.calibration
            if self.run.plan and self.setup.calibration
            else calibrate(self.run, self.setup)
        )

    @cached_property
    def measured(self) -> Probe:
        plan = self.run.plan or self.calibration.confirming_method
        return with_work(measure(self.run, plan), self.run, plan, self.setup, self.peers)

    @cached_property
    def doubts(self) -> list[learning.Doubt]:
        return list(learning.doubts(self.run, self.measured, self.calibration))

    @cached_property
    def peers(self) -> list[Probe]:
        """The baselines that ran the same command."""
        return baselines_of(self.setup.request.variant(self.run.probe), self.probes, self.setup.request)

    @cached_property
    def stack_changes(self) -> list[str]:
        """How the stack differs from the study's, where that cannot be the doing of the probe's own flags.

        A changed argument can change the number of ranks, so such a probe is not compared. A flag can pin
        threads, so the number of cores is not. Launches of the real job alone are trusted to tell.
        """
        if (
            not self.setup.calibration
            or not (now := self.run.readings.stack)
            or self.run.settings.edits_command
            or self.run.probe.phase == "screen"
        ):
            return []
        if now.facts.get("backend", "none") == "none":  # with no process group, ranks are only counted
            now = replace(now, ranks=None, nodes=None, gpus_per_node=None)
        return stack_differences(asdict(self.setup.calibration.stack), asdict(replace(now, cpus=None)))


Rule = Callable[[Case], Ruling | None]
_LAST_LINES = 25
_STOPPED = Ruling("interrupted", "the search was stopped")


def _interrupted(case: Case) -> Ruling | None:
    run = case.run
    if run.stop == "budget":
        return Ruling("interrupted", OUT_OF_BUDGET)
    if run.stop == "has_preset":
        return Ruling("interrupted", "it has some of the preset, so it cannot serve as the baseline")
    cut_short = case.stopping and (
        not run.readings.over or run.readings.lost or _first(case, _LAUNCH_FAILURES)
    )
    if run.stop == "interrupted" or cut_short:
        return _STOPPED
    error = next((end.log_error for end in run.readings.exits if end.log_error), None)
    reason = f"its log could not be written: {error}. Run the same command again."
    return Ruling("interrupted", reason, fatal=True) if error else None


def _guard_in_the_way(case: Case) -> Ruling | None:
    """Keep the flags from being blamed for what the guard did: a refusal, a denied write or a reused file."""
    guard, calibration = case.run.readings.guard, case.setup.calibration
    if guard.refused:
        return Ruling("interrupted", guard.refused[0], fatal=True)
    ruling = _first(case, _LAUNCH_FAILURES)
    is_crash = ruling and (ruling.outcome == "crashed" or "No space left" in ruling.reason)
    if ruling and is_crash and (cause := cause_of_crash(guard, calibration.ending if calibration else None)):
        return Ruling("interrupted", f"{ruling.reason}\n{cause}", fatal=True)
    if not guard.reused or sum(probe.outcome in ("ok", "pruned") for probe in case.probes) > 1:
        return None
    never_stepped = ruling and ruling.outcome in ("crashed", "timeout") and not case.run.count
    if never_stepped or (not ruling and _cannot_be_tuned(case)):
        reason = "it could not start from the first launch's files, so each launch builds its own"
        return Ruling("interrupted", reason, blames_prepared=True)
    return None


def _node_lost(case: Case) -> Ruling | None:
    return Ruling("node_failed", case.run.readings.lost[0]) if case.run.readings.lost else None


def _other_stack(case: Case) -> Ruling | None:
    if not case.stack_changes:
        return None
    fault = f"its stack differs: {'; '.join(case.stack_changes)}"
    return (
        Ruling("node_failed", "its stack differs from the study's", slot_fault=fault)
        if case.has_other_slots
        else _STOPPED
    )


def _reassigned(case: Case, ruling: Ruling) -> Ruling:
    """Blame the flags for a node that fails under them a third time, and a slot for a baseline that fails."""
    probe = case.run.probe
    if ruling.fatal:
        return ruling
    lost_before = sum(p.flags == probe.flags and p.outcome == "node_failed" for p in case.probes)
    if (probe.flags or probe.phase == "screen") and ruling.outcome == "node_failed" and lost_before >= 2:
        return Ruling("crashed", ruling.reason)
    runs_elsewhere = any(p.slot != probe.slot for p in baselines(case.probes, case.setup.request))
    if not probe.flags and ruling.outcome in FAILED and runs_elsewhere and case.has_other_slots:
        return Ruling("node_failed", ruling.reason, slot_fault=f"its baseline failed: {mask(ruling.reason)}")
    return ruling


def _timed_out(case: Case) -> Ruling | None:
    run, failure = case.run, case.run.readings.failure
    if run.stop != "timeout":
        return None
    if failure and failure.outcome != "crashed":  # one rank failed, and the rest waited for it
        return Ruling(failure.outcome, str(failure))
    if run.is_late:
        return Ruling(
            "timeout", f"no step in {run.most_startup_s:.0f} s, so it is not twice as cheap as the job"
        )
    return Ruling("timeout", f"stopped after {run.elapsed_s:.0f} s and {run.count} steps")


def _exited_badly(case: Case) -> Ruling | None:
    readings, failure = case.run.readings, case.run.readings.failure
    if not (ended := readings.failed_exit):
        return None
    vague = failure is None or failure.outcome == "crashed"
    if vague and ended.code in (-signal.SIGTERM, 128 + signal.SIGTERM):
        return Ruling("node_failed", "something else sent it SIGTERM")
    if vague and readings.unsound:
        return Ruling("diverged", readings.unsound)
    return _failed(case, failure)


def _failed(case: Case, failure: Failure | None, what: str = "") -> Ruling:
    """Return the ruling on a failure. Where no line names its cause, the last one is quoted."""
    last = case.run.readings.last_lines[-1:] if not (failure and failure.line) else []
    reason = "; its last line: ".join([str(failure or what), *(line.strip() for line in last)])
    return Ruling(failure.outcome if failure else "crashed", reason)


def _ended_early(case: Case) -> Ruling | None:
    run, readings = case.run, case.run.readings
    if run.plan is None or run.stop == "unsound":
        return None
    count = len(readings.trace(run.plan.source).seconds)
    # A long launch may outlast the job, which the first baseline was stopped too soon to show.
    steps = min(run.steps, max(run.plan.steps, run.plan.long_steps)) if run.is_long else run.steps
    if run.stop is None and count < steps:  # a pipe may hide its exit code
        if failure := readings.failure:
            return Ruling(failure.outcome, str(failure))
        if any(end.stopped for end in readings.exits):
            return Ruling("timeout", f"its supervisor ended it after {count} steps")
    least = min(steps, max(steps // 2 if run.stop is None else 0, least_steps(run.plan.source)))
    return Ruling("crashed", f"it ended after {count} of {steps} steps") if count < least else None


def _printed_failure(case: Case) -> Ruling | None:
    """Rule on a failure that the exit code does not show, unless the first baseline printed it too."""
    readings, usual = case.run.readings, case.setup.calibration and case.setup.calibration.ending
    if not (failure := readings.failure) or not readings.ending.printed_failure:
        return None
    if not usual:  # a first baseline that showed no step and ended on a failure has not done its work
        is_last = any(failure.line in line for line in readings.last_lines[-_LAST_LINES:])
        has_steps = readings.best_source(bool(case.setup.request.step_regex))
        return _failed(case, failure) if is_last and not has_steps else None
    is_timed_whole = case.run.plan and case.run.plan.source in WHOLE_RUN
    is_new = failure.cause != usual.printed_failure
    return _failed(case, failure) if is_new and (is_timed_whole or failure.specificity >= KILLED) else None


def _cut_short(case: Case) -> Ruling | None:
    """Rule on a command that is timed whole, and was quick because it did not reach the baseline's end."""
    run, usual = case.run, case.setup.calibration and case.setup.calibration.ending
    usual_s = slot_baseline(case.peers, run.probe.slot, lambda peer: peer.startup_s)
    if not (run.plan and run.plan.source in WHOLE_RUN and usual and usual_s):
        return None
    ending, wall_s = run.readings.ending, case.measured.startup_s or 0
    reached_end = usual.last_line and ending.last_line == usual.last_line
    says_less = ending.lines < usual.lines and not reached_end
    is_quick = wall_s < (0.95 if ending.lines < 0.9 * usual.lines else 0.7) * usual_s
    if (says_less and is_quick) or (ending.vanished > usual.vanished and wall_s < usual_s):
        told = f"{wall_s / usual_s:.0%} of the baseline's time and {ending.lines} of its {usual.lines} lines"
        return _failed(case, None, f"it seems to have died, after {told}")
    return None


def _cannot_be_tuned(case: Case) -> Ruling | None:
    try:
        sign = soundness.resumed_sign(case.measured, case.run.readings, case.calibration, case.peers)
    except AutotuneError as error:
        return Ruling("invalid", str(error), fatal=True)
    reason = (
        f"Probe {case.run.probe.number} resumed from an earlier probe: {sign}. Probes must all start alike. "
        "Turn saving off, or point the job's output folder at {probe_dir}, and start a new study."
    )
    return Ruling("invalid", reason, fatal=True) if sign else None


def _not_shrunk(case: Case) -> Ruling | None:
    run, copy = case.run, case.setup.small_copy
    seen = run.readings.stack.facts.get("layers") if run.readings.stack else None
    if run.probe.phase != "screen" or not (copy and copy.layers) or seen in (None, str(copy.layers)):
        return None
    return Ruling("invalid", f"it was to have {copy.layers} layers, and its ranks report {seen}", fatal=True)


def _not_applied(case: Case) -> Ruling | None:
    missed = case.run.unapplied()
    reason = "; ".join(f"{name}: {why}" for name, why in missed.items())
    return Ruling("not_applied", reason, unapplied=missed) if missed else None


def _other_work(case: Case) -> Ruling | None:
    """Keep a probe from winning by doing less, unless the objective is throughput and its work is known."""
    probe = case.measured
    if not case.setup.request.goal.per_work:
        how = other_work(probe)
        return Ruling("invalid", f"{how}; --objective throughput compares such settings") if how else None
    if probe.work or not probe.step_time_s:
        return None
    if case.run.plan:
        return Ruling("invalid", "the work of its steps could not be seen as the baseline's was")
    reason = f"--objective throughput needs the work of a step, which cannot be seen. {HOW_TO_TELL}"
    return Ruling("invalid", reason, fatal=True)


def _learns_otherwise(case: Case) -> Ruling | None:
    found = [doubt for doubt in case.doubts if doubt.rejects]
    left_out = {name: doubt.reason for doubt in found for name in doubt.flags}
    return Ruling("invalid", found[0].reason, left_out=left_out) if found else None


def _diverged(case: Case) -> Ruling | None:
    run, probe = case.run, case.measured
    reason = run.readings.unsound or soundness.gradient_fault(run.readings, case.calibration.overflows)
    if probe.flags and not reason:
        regrouped = probe.work.regrouped if probe.work else learning.moves_layout(run.flags, probe.flags)
        tolerance = run.flags.loss_tolerance(probe.flags)
        reason = soundness.loss_fault(
            probe, case.peers, tolerance, regrouped or bool(batch_like(run.settings))
        )
    return Ruling("diverged", reason) if reason else None


def _short_of_memory(case: Case) -> Ruling | None:
    probe, gpu_gib = case.measured, case.calibration.stack.gpu_memory_gib
    reason = soundness.memory_fault(probe, case.peers, gpu_gib, case.setup.request.memory_margin)
    return Ruling("oom", reason) if probe.flags and reason else None


def _measured(case: Case) -> Ruling:
    probe, request = case.measured, case.setup.request
    if (cost := cost_of(probe, request, case.peers)) is None or not 0 < cost < math.inf:
        return Ruling("crashed", f"its {request.objective} could not be measured")
    if case.run.stop == "slower":
        return Ruling("pruned", "clearly slower than the baseline", cost)
    # Such a calibration runs a costlier command, or meets colder caches, than the probes beside it.
    is_unlike = case.run.plan is None and (request.variant(probe) == "full" or request.goal.times_startup)
    return Ruling("ok", cost=None if is_unlike else cost, unproven=tuple(d.reason for d in case.doubts))


_LAUNCH_FAILURES: tuple[Rule, ...] = (_timed_out, _exited_badly, _ended_early, _printed_failure, _cut_short)
_NOT_THE_JOBS: tuple[Rule, ...] = (_interrupted, _node_lost, _guard_in_the_way, _other_stack)
RULES: tuple[Rule, ...] = (
    *_LAUNCH_FAILURES,
    _cannot_be_tuned,
    _not_shrunk,
    _not_applied,
    _other_work,
    _learns_otherwise,
    _diverged,
    _short_of_memory,
    _measured,
)


def _first(case: Case, rules: Sequence[Rule]) -> Ruling | None:
    return next(filter(None, (rule(case) for rule in rules)), None)


def judge(case: Case) -> tuple[Probe, Ruling]:
    """Return the probe as it is to be stored, and the ruling that gave it its outcome."""
    ruling = _first(case, _NOT_THE_JOBS) or _reassigned(case, _first(case, RULES) or _STOPPED)
    if ruling.fatal and case.run.probe.phase == "screen":  # the study goes on, and has paid for it
        ruling = replace(ruling, outcome="invalid")
    if ruling.outcome in ("interrupted", "node_failed") or ruling.fatal or _first(case, _LAUNCH_FAILURES):
        probe = replace(case.measured, step_time_s=None, throughput=None) if case.run.plan else case.run.probe
    else:
        probe = replace(case.measured, death=mask(case.run.readings.death or ""))
        if probe.death and not ruling.reason:
            ruling = replace(ruling, reason=f"its steps were timed, but a process died: {probe.death}")
    return ruling.applied_to(replace(probe, duration_s=case.run.elapsed_s)), ruling


def abandoned(probe: Probe) -> Probe:
    """Return a stored probe as it stands once its search has died."""
    return (
        Ruling("interrupted", "the search was killed").applied_to(probe)
        if probe.outcome == "running"
        else probe
    )
