"""The first baseline runs long, and its trace decides how every later probe is timed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from autotune.errors import AutotuneError
from autotune.evidence.fading import fading_from
from autotune.evidence.steps import stall_period, stalls, steady
from autotune.hook.profiling import MOST_STEPS
from autotune.masking import mask_command
from autotune.measure import soundness
from autotune.measure.readings import WHOLE_RUN, Readings, StepTimes
from autotune.measure.running_probe import RunningProbe
from autotune.measure.step_times import clock_stride, step_times
from autotune.probe.frameworks import logging_hint
from autotune.probe.readers.proposal import propose
from autotune.records.history import baselines_of
from autotune.records.parts import is_profiled, shares_of
from autotune.records.probe import Probe, Role
from autotune.records.stack import Stack
from autotune.records.study import (
    CPU_DEFAULT_S,
    GPU_DEFAULT_S,
    Budget,
    Calibration,
    Request,
    Setup,
    TimingPlan,
)

_PRECISION = 0.002
_LONG_START_UPS = 5
_LEAST_LONG_S = 8.0
_MOST_LONG_STEPS = 5000
_GUESSED = {"lora", "moe"}
"""The facts that a command gives only by a recipe's name, so that what the hook saw beats them."""


def least_steps(source: str) -> int:
    """Return the fewest step times that will do. The hook cannot time a job's first step."""
    return 1 if source in WHOLE_RUN else 2 if source == "hook" else 3


def calibrate(run: RunningProbe, setup: Setup) -> Calibration:
    """Return what a calibration has shown. Raise if it gave too few step times."""
    readings, seen = run.readings, run.readings.stack or Stack()
    logged = {name: fact for end in readings.exits for name, fact in end.facts.items()}
    said = {name: fact for name, fact in setup.workload.facts.items() if name not in setup.workload.guessed}
    facts = seen.facts | logged | said | {name: seen.facts[name] for name in _GUESSED & seen.facts.keys()}
    facts |= setup.request.facts
    plan = _timing_plan(readings, setup.request, facts.get("framework"))
    if setup.calibration:
        return replace(setup.calibration, full_method=plan)
    trainer = next(iter(readings.trainers), None)
    env = {name: value for name, value in setup.inherited.items() if name in run.own_env}
    for name, value in trainer.env.items() if trainer else ():
        if (ours := run.own_env.get(name)) is None or (ours != value and "{probe_dir}" not in ours):
            env.setdefault(name, value)
    can_profile = plan.source == "hook" and all(rank.will_profile for rank in readings.ranks)
    ran = readings.count(plan.source) + (1 + run.profiled_steps if readings.profiles else 0)
    return Calibration(
        replace(
            seen, cpus=seen.cpus and (setup.machine.cpus or seen.cpus), facts=setup.machine.facts | facts
        ).completed_by(setup.described),
        plan,
        env if trainer else None,
        mask_command(trainer.argv) if trainer else None,
        hook_steps=readings.hook_counts_steps,
        manual_gc=bool(trainer and not trainer.gc_enabled),
        first_step=readings.first_step(),
        checkpoint=soundness.checkpoint_line(readings),
        ending=readings.ending,
        can_profile=can_profile,
        job_steps=ran if can_profile and not any(end.stopped for end in readings.exits) else None,
        overflows=soundness.overflows(readings) * all(map(math.isfinite, readings.gradient_norms[-1:])),
    )


def _timing_plan(readings: Readings, request: Request, framework: str | None) -> TimingPlan:
    source = readings.best_source(request.step_regex is not None)
    loss_source = readings.best_loss_source()
    if source is None and framework in (None, "none") and not readings.ranks:
        source = "wall"
    if source in WHOLE_RUN:
        return TimingPlan(source, 1, loss_source=loss_source, exits=True)
    count = readings.count(source) if source else 0
    if source is None or count < least_steps(source):
        hint = "Check that it matches a line of the log." if source == "regex" else logging_hint(framework)
        by = "--step-regex matched" if source == "regex" else "The baseline gave"
        hint += f" {proposal}" if not count and (proposal := propose(readings.last_lines)) else ""
        if failure := readings.failure:  # a pipe may have hidden the exit code
            hint = f"It seems to have failed: {failure.line}"
        raise AutotuneError(f"{by} {count} step times, and at least 3 steps are needed. {hint}")

    plan = TimingPlan(source, count, loss_source=loss_source, clock_stride=clock_stride(readings, source))
    trace = step_times(readings, plan)
    scale = 1.0
    if readings.has_only_rates(source) and trace.pace_s:
        scale = trace.pace_s / median(trace.seconds)
    seconds = trace.seconds[: request.steps or MOST_STEPS]
    period = stall_period(seconds)
    steps = request.steps or _steps_needed(seconds, period, trace, readings.started_at or 0)
    exits = steps >= count and not any(end.stopped for end in readings.exits)
    plan = replace(plan, steps=min(steps, count), period=period, scale=scale, long_steps=len(seconds))
    return replace(plan, exits=exits, has_stall=not period and _may_stall_again(seconds))


def with_parts(calibration: Calibration, run: RunningProbe, probe: Probe) -> Calibration:
    """Return the calibration with what a probe has shown of profiling, and of the baseline's parts.

    Those come from the first baseline or, if the job ended before that could be profiled, from the next.
    """
    if run.readings.profile_fault:
        calibration = replace(calibration, can_profile=False)
    is_fuller = probe.role is Role.CALIBRATION and not calibration.shares
    is_fuller |= is_profiled(probe.parts) and not is_profiled(calibration.shares)
    if probe.flags or probe.outcome != "ok" or not is_fuller:
        return calibration
    shares = shares_of(probe)
    if "gc" in shares:  # the first baseline ran longest, and had the best chance to see a full collection
        shares["gc"] = max(shares["gc"], calibration.shares.get("gc", 0))
    return replace(calibration, shares=shares, retries=max(calibration.retries, probe.allocator_retries or 0))


def long_steps(plan: TimingPlan, first: Probe, request: Request) -> int:
    """Return the steps of the confirmation's long pair, given the `first` baseline.

    A launch of it lasts a few times as long as start-up, in which a job may fill a queue, but takes no more
    than a tenth of the budget. It never has fewer steps than the first baseline.
    """
    is_fixed = request.steps or plan.exits or plan.late_from or "step-time" not in request.goal.made_of
    if is_fixed or not (first.startup_s and first.steps_s):
        return max(plan.steps, plan.long_steps)
    budget = request.budget
    wanted_s = max(_LEAST_LONG_S, first.startup_s * min(_LONG_START_UPS, (budget.probes or math.inf) / 10))
    totals_s = [budget.time_s, budget.gpu_hours and first.gpus and 3600 * budget.gpu_hours / first.gpus]
    totals_s = totals_s if budget != Budget() else [GPU_DEFAULT_S if first.gpus else CPU_DEFAULT_S]
    limits_s = [total / 10 - first.startup_s for total in totals_s if total]
    limits_s += [request.timeout_s / 2 - first.startup_s] if request.timeout_s else []
    return max(plan.long_steps, min(_MOST_LONG_STEPS, int(min([wanted_s, *limits_s]) / first.real_step_s)))


def after_long_launch(
    run: RunningProbe, probe: Probe, calibration: Calibration, probes: Sequence[Probe]
) -> Calibration | None:
    """Return a calibration with long probes, if a candidate's long launch shows what short ones miss."""
    request = run.request
    if not ((plan := run.plan) and probe.flags and run.is_long and probe.steps_s[1:]) or plan.late_from:
        return None
    if "step-time" not in request.goal.made_of:
        return None
    held = run.gc_schedule.charge(run.readings.slowest_steps())[0] if run.gc_schedule else []
    peer = max(
        reversed(baselines_of(request.variant(probe), probes, request)),
        key=lambda p: len(p.steps_s[: run.steps]),
    )
    count = min(run.steps, len(peer.steps_s), len(probe.steps_s))
    pair, skip = (peer.steps_s[:count], probe.steps_s[:count]), {*held, *(n + 1 for n in held)}
    if not (late_from := fading_from(pair, plan, skip, request.min_gain / 2, run.noise)):
        return None
    period = plan.period or (None if skip else stall_period(pair[1]))
    plan = replace(plan, steps=count, long_steps=count, period=period, late_from=late_from, since=len(probes))
    return (
        replace(calibration, full_method=plan)
        if request.variant(probe) == "full"
        else replace(calibration, method=plan)
    )


def _steps_needed(seconds: list[float], period: int | None, trace: StepTimes, started_at: float) -> int:
    window = steady(seconds, period, once=not _may_stall_again(seconds))
    if window is None:
        return len(seconds)
    startup_s, pace_s = trace.marks[0] - started_at, max(trace.pace_s, 1e-6)
    free = max(1.0, startup_s / 8) / pace_s  # next to nothing beside the launch itself
    affordable = max(3.0, startup_s / 2) / pace_s
    if period:
        wanted = period * max(1, int(affordable / period)) + 2.0
    elif _may_stall_again(seconds):
        wanted = len(seconds)  # it may come again, at a period that the trace was too short to show
    else:
        precise = window.count * (window.stderr / window.mean / _PRECISION) ** 2
        wanted = max(4, min(max(20, precise), affordable))
    return min(len(seconds), window.start + math.ceil(max(wanted, free)))


def _may_stall_again(seconds: list[float]) -> bool:
    """Return whether a trace has stalls after warm-up, unless it is one that would have recurred by now."""
    start = window.start if (window := steady(seconds)) else 0
    found = stalls(seconds[start:])
    return len(found) > 1 or any(2 * (start + index + 1) >= len(seconds) for index in found)
