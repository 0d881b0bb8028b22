"""Turns the planner's conclusion into a preset."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from autotune.evidence.slowdown import step_times
from autotune.evidence.verdict import Conclusion
from autotune.flags.conditions import facts_of
from autotune.flags.config_fields import without_fields
from autotune.flags.flag import Flag
from autotune.flags.space import Space
from autotune.layout.training import SPLITS, count
from autotune.measure.attribution import attribution
from autotune.measure.calibration import long_steps
from autotune.measure.work import other_work
from autotune.presets.comments import batch_change
from autotune.records import units
from autotune.records.config import Config, Domain
from autotune.records.history import baselines, counted, gpu_hours, launches_spent
from autotune.records.objective import OBJECTIVES, Objective
from autotune.records.preset import Evidence, Preset
from autotune.records.probe import FAILED, Probe
from autotune.records.stack import Stack
from autotune.records.study import Setup, TimingPlan
from autotune.report.breakdown import beyond_flags
from autotune.report.layouts import tally
from autotune.report.plan_notes import left_out, recipe_outcome, recipes_in
from autotune.report.work_notes import launch_caveats, packing_advice, with_work
from autotune.tuning.layouts import left_alone, mfu
from autotune.tuning.session import Session
from autotune.tuning.verifying.before import values_before


@dataclass(frozen=True)
class Result:
    folder: Path
    preset: Preset
    settle_with: str | None
    """The budget options with which `resume` should settle an unconfirmed result."""


def result_of(session: Session) -> Result:
    setup, request, flags, spent = session.setup, session.request, session.flags, session.study.probes
    probes = [probe for probe in spent if probe.phase != "screen"]
    planner = session.planner
    planned = [probe for probe in planner.probes if probe.phase != "screen"]
    conclusion, confirmation = planner.conclusion(), planner.confirmation
    others = {
        str(name): ratio
        for name, other in OBJECTIVES.items()
        if name != request.objective and other.made_of == (name,)
        if (ratio := confirmation.ratio_of(other.cost))
    }
    pairs = confirmation.sides if conclusion.flags and conclusion.flags == confirmation.candidate else []
    plan = planner.goal.standard.timing or TimingPlan("wall", 1)
    first = next(iter(baselines(probes, request, bool(request.probe_args))), None)
    planned_steps = long_steps(plan, first, request) if first and plan.long_steps else 0
    steps = min(planned_steps, max((len(candidate.steps_s) for _, candidate in pairs), default=0))
    extrapolated = _rare_collections(session, conclusion.flags, max(steps, plan.long_steps))
    effects = (replace(e, measured=e.measured and e.flag not in extrapolated) for e in conclusion.effects)
    speedup, config = conclusion.speedup, conclusion.flags
    gains = conclusion.verdict == "improved" and speedup and request.goal.is_step_time
    slot_hours = sum(probe.duration_s for probe in counted(spent)) / 3600
    can_split = gains and pairs and not other_work(pairs[0][1])
    split, why = attribution(planned, pairs, session.domain.dimensions) if can_split else ({}, "")
    beyond = beyond_flags(setup.shares, session.domain.dimensions) if request.goal.is_step_time else None
    if not session.domain.dimensions and setup.too_small:
        reason = (
            f"the parts that flags act on are too small to give the {100 * request.min_gain:g}% worth having"
        )
        conclusion = replace(conclusion, reason=reason)
    on_layout = list(_on_layout(setup, probes, config, bool(session.domain.dimensions)))
    only_layouts = session.domain.layouts or (setup.layout == {} and not session.domain.dimensions)
    if only_layouts and not (config or confirmation.candidate):
        conclusion = replace(conclusion, reason="no layout that was launched clearly beat the job's own")
    elif setup.layout and not config:  # the other flags ran only in that layout, so none of them is judged
        conclusion = replace(conclusion, reason="the layout that led did not hold up when launched afresh")
    if isinstance(flags, Space) and first:
        saved = 1 - 1 / speedup.estimate if gains and speedup else 0
        on_layout += left_alone(setup, session.domain, first.gpu_memory_bytes, saved)
    own = baselines(planned, request, bool(request.probe_args))
    sides = [list(side) for side in zip(*pairs, strict=True)] or [own]
    shares = [mfu(setup, side) for side in sides]
    confirmed = config if conclusion.verdict == "improved" else {}
    recipes = [recipe_outcome(recipe, probes, confirmed) for recipe in recipes_in(session.domain)[:1]]
    evidence = Evidence(
        speedup.estimate if speedup else None,
        speedup.interval if speedup else None,
        request.objective,
        conclusion.pairs,
        _summary(conclusion, request.goal, steps),
        tuple(effects),
        others if config else {},
        len(counted(spent)),
        gpu_hours(spent),
        slot_hours / (1 - 1 / speedup.estimate) if gains and speedup else None,
        (
            *extrapolated.values(),
            *_whose_gain(setup, conclusion) * (session.goal.mode == "search"),
            *_caveats(setup, conclusion, probes),
            *launch_caveats(setup, flags, config, probes),
        ),
        parts=split,
        why=tuple(filter(None, (why, beyond, *packing_advice(setup), *recipes, *on_layout))),
        mfu=tuple(filter(None, shares)) if all(shares) else (),
        step_times_s=step_times(probes, setup, config),
    )
    settings = flags.settings(config, setup.baseline_env)
    evidence = with_work(evidence, settings, config, pairs, planned, request)
    described = flags.flags if isinstance(flags, Space) else {}
    preset = Preset(
        settings,
        conclusion.verdict,
        config,
        {
            name: described[name].description
            for name in config
            if name in described and described[name].description
        },
        evidence,
        _set_fields(setup.workload) | {"proxy": setup.workload.proxy},
        _set_fields(_without_paths(setup.calibration.stack)) if setup.calibration else {},
        _requirements(setup, described, config, evidence),
    )
    preset = replace(preset, before=values_before(preset, setup)) if described else preset
    more = conclusion.probes_to_settle if conclusion.verdict == "unconfirmed" else None
    return Result(session.study.folder, preset, budget_to_settle(more, setup, spent) if more else None)


def _on_layout(setup: Setup, probes: Sequence[Probe], config: Config, has_flags: bool) -> Iterator[str]:
    """Yield what a search for a layout chose, and among how many."""
    if not setup.layout_count:
        return
    layout = config if setup.layout is None else setup.layout
    names = [forecast.name for forecast in setup.forecasts if forecast.flags in ({}, layout)]
    if layout and layout.items() <= config.items() and len(names) == 2:
        yield f"The layout is {names[1]}, in place of {names[0]}."
    elif setup.layout == {} and has_flags:
        yield "No layout clearly beat the job's own, so the other flags were searched in that."
    yield tally(setup, probes)


def _requirements(
    setup: Setup, flags: Mapping[str, Flag], config: Config, evidence: Evidence
) -> dict[str, int]:
    """Return the size of the job, if the configuration changes its layout."""
    changed = [flags[name] for name in config if name in flags and flags[name].layout]
    if not (setup.calibration and any(setup.layout_count or flag.fact in SPLITS for flag in changed)):
        return {}
    facts = facts_of(setup.calibration.stack) | setup.request.facts
    names = ("ranks",) if batch_change(evidence) else ("ranks", "global_batch")
    return {name: known for name in names if (known := count(facts, name))}


def _rare_collections(session: Session, config: Config, steps: int) -> dict[str, str]:
    """Return a caveat for each flag that schedules collections further apart than any launch was long."""
    schedules = {name: session.flags.collection({name: value}, Domain(())) for name, value in config.items()}
    return {
        name: f"{name} collects every {schedule[0]} steps, and launches ran {steps} at most, so the cost of "
        "those collections is estimated from a few forced ones."
        for name, schedule in schedules.items()
        if schedule and schedule[0] > steps
    }


def _summary(conclusion: Conclusion, objective: Objective, steps: int) -> str:
    speedup, reason = conclusion.speedup, conclusion.reason.rstrip(".")
    if conclusion.verdict == "no_gain":
        return f"Keep your defaults: {reason}."
    if conclusion.verdict == "unconfirmed" or not speedup or not speedup.interval:
        return f"Not confirmed: {reason}."
    low, high = (1 - 1 / bound for bound in speedup.interval)
    pairs = units.counted(conclusion.pairs, "fresh pair")
    checked = f" It was checked over {steps} steps." if steps else ""
    change = f"cuts {objective.quantity} by {1 - 1 / speedup.estimate:.1%}"
    if objective.per_work:
        change = f"raises throughput by {speedup.estimate - 1:.1%}"
        low, high = (bound - 1 for bound in speedup.interval)
    return f"The preset {change} (95% interval {low:.1%} to {high:.1%}), in {pairs} of launches.{checked}"


def _whose_gain(setup: Setup, conclusion: Conclusion) -> list[str]:
    """Return a caveat if the gain is not split among the flags. A layout's flags are one change."""
    config, layout = conclusion.flags, setup.layout
    if layout and config.keys() > layout.keys():
        return ["The gain is that of the layout and the other flags together."]
    if len(config) < 2 or conclusion.effects or (setup.layout_count and layout != {}):
        return []
    return ["The gain is that of these flags together. The probes cannot tell each one's share of it."]


def _caveats(setup: Setup, conclusion: Conclusion, probes: Sequence[Probe]) -> Iterator[str]:
    config = conclusion.flags
    if not (calibration := setup.calibration):
        return
    method = calibration.confirming_method
    if config and method.source != "nccl-tests" and not any(p.losses for p in probes if p.flags == config):
        when = " with these flags" if method.loss_source else ""
        yield f"The loss was not checked: the job showed none{when}."
    if unsure := [e.flag for e in conclusion.effects if e.ratio.interval and e.ratio.interval[0] <= 1]:
        yield f"There were too few probes to show that each flag earns its place: {', '.join(unsure)}."
    tried = [probe for probe in counted(probes) if probe.flags]
    if tried and all(probe.outcome in FAILED for probe in tried):
        yield f"Every launch with a changed flag failed. The last: {tried[-1].reason}"
    if unapplied := sorted({name for probe in probes for name in probe.unapplied} & setup.dropped.keys()):
        yield f"These flags did not reach the job, so their worth is unknown: {', '.join(unapplied)}."
    if setup.left_out:
        yield left_out(setup.left_out, len(setup.searched))
    if config and calibration.env is None:
        yield "The flags were not read back inside the job, since the hook did not report."
    if method.source == "wall":
        yield "The job showed no steps, so the whole command was timed."
    if method.scale != 1:
        yield "The log has only a throughput: ratios are exact, and times in seconds are estimates."


def budget_to_settle(more: int, setup: Setup, probes: Sequence[Probe]) -> str:
    """Return the options that buy `more` probes. Every total must grow, or it would still bind."""
    budget, done = setup.request.budget, launches_spent(probes)
    factor = 1.2 * (done + more) / max(1, done)
    if setup.stopped_at is not None:
        # What the stop left unspent is not offered again, and only a changed budget reopens the study.
        budget = replace(budget, probes=done + (budget.probes == done + more))
    options = [f"--probes {max(done, budget.probes or 0) + more}"]
    if budget.time_s:
        options.append(f"--time {math.ceil(factor * budget.time_s / 60)}m")
    if budget.gpu_hours:
        options.append(f"--gpu-hours {factor * budget.gpu_hours:.3g}")
    return " ".join(options)


def _without_paths(stack: Stack) -> Stack:
    return replace(
        stack, facts={name: fact for name, fact in without_fields(stack.facts).items() if name != "preloads"}
    )


def _set_fields(record: Any) -> dict[str, Any]:
    return {name: found for name, found in asdict(record).items() if found not in (None, (), {})}
