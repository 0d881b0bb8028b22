"""The work of a probe's steps, from the first source that shows it, beside the baseline's."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, pvariance

from autotune.flags.layouts import facts_set_by
from autotune.flags.space import Space
from autotune.measure.learning import moves_layout
from autotune.measure.readings import WHOLE_RUN, Readings
from autotune.measure.running_probe import RunningProbe
from autotune.probe.frameworks import work_in_arguments
from autotune.records import units
from autotune.records.probe import Probe
from autotune.records.study import Setup, TimingPlan
from autotune.records.work import Work, WorkSource, batch_like
from autotune.scalars import number
from autotune.shell.placeholders import with_args

Series = Sequence[float]
_DEVIATIONS = 4.5
_LEEWAY = 0.01
_MOST_KEPT = 1000


def with_work(
    probe: Probe, run: RunningProbe, plan: TimingPlan, setup: Setup, baselines: Sequence[Probe]
) -> Probe:
    """Return a measured probe with its work and throughput, if they are known as the baseline's are."""
    if not probe.step_time_s or plan.source == "nccl-tests":
        return probe
    usual = next((baseline.work for baseline in baselines if baseline.work), None)
    found = (work for work in _sources(probe, run, plan, setup) if not usual or work.source == usual.source)
    if (work := next(found, None)) is None or (probe.flags and not usual):
        return probe
    if usual:
        work = _compared(work, usual, run)
    # A time that comes from a rate is already that of the baseline's work.
    amount = work.usual if run.readings.has_only_rates(plan.source) else work.amount
    return replace(probe, work=work, throughput=amount / probe.step_time_s)


def other_work(probe: Probe) -> str | None:
    """Return how a probe's work differs from the baseline's, if it does."""
    if not (probe.flags and (work := probe.work) and work.differs):
        return None
    return (
        f"a step does {units.figure(work.amount)} {work.unit}, and the baseline's {units.figure(work.usual)}"
    )


def _sources(probe: Probe, run: RunningProbe, plan: TimingPlan, setup: Setup) -> Iterator[Work]:
    readings, count = run.readings, min(run.steps or plan.steps, _MOST_KEPT)
    count = _MOST_KEPT if run.plan is None or plan.source != "hook" else count
    warmup = probe.warmup_steps if plan.source == "hook" else 0
    has_steps = plan.source not in WHOLE_RUN
    settings = run.request.cheapening(probe, setup.small_copy).followed_by(run.settings)
    command = with_args(setup.workload.command, settings.args)
    trainer = next(iter(readings.trainers), None)
    env, argv = (trainer.env, trainer.argv) if trainer else (setup.inherited, command)
    moved = facts_set_by(probe.flags, run.flags.flags) if isinstance(run.flags, Space) else {}
    seen = readings.stack.facts if readings.stack else {}
    facts = {**setup.workload.facts, **run.request.facts, **moved, **seen}
    tp, cp, pp = (max(1, int(number(facts.get(name)) or 1)) for name in ("tp", "cp", "pp"))

    if has_steps and (announced := _announced(readings, tp * cp * pp)[:count]):
        yield _plain("step", "units", announced, warmup)
    if declared := run.flags.work_of(probe.flags, env, argv):
        yield _plain("space", "units", [declared])
    if has_steps and (counted := _model_input(readings, count, tp, cp, pp)):
        yield counted
    samples, length = work_in_arguments(facts.get("framework"), argv, readings.stack)
    unit = "tokens" if length else "samples"
    if has_steps and (logged := readings.logged_batches()[:count]):
        yield _plain("log", unit, [batch * (length or 1) for batch in logged])
    if samples and not batch_like(replace(run.settings, args=())):
        yield _plain("arguments", unit, [samples * (length or 1)])
    if readings.has_only_rates(plan.source):
        yield Work("rate", readings.rate_unit(plan.source), plan.scale, plan.scale)


def _plain(source: WorkSource, unit: str, series: Series, warmup: int = 0) -> Work:
    amount = fmean(series[warmup:] or series)
    return Work(source, unit, amount, amount, counts={"amount": _packed(series)})


def _announced(readings: Readings, model_parallel: int) -> list[float]:
    """Add up the ranks' figures. Those that hold one copy of the model between them share their samples."""
    ranks = [[step.work for step in rank.steps if step.work] for rank in readings.ranks]
    sharing = model_parallel if all(ranks) else 1
    totals = [sum(step) / sharing for step in zip(*filter(None, ranks), strict=False)][1:]
    return totals if all(0 < total < math.inf for total in totals) else []


def _model_input(readings: Readings, count: int, tp: int, cp: int, pp: int) -> Work | None:
    """Add up the ranks that take samples in: the first pipeline stage, and one of each tensor group."""
    ranks = sorted(readings.ranks, key=lambda rank: (rank.stack.get("stage", 0), int(rank.stack["rank"])))
    ranks = ranks[: len(ranks) // pp or 1]
    seen = [[step.inputs for step in rank.steps if step.inputs] for rank in ranks]
    seen = [steps for steps in seen if steps and 2 * len(steps) >= readings.count("hook")]
    seen = [steps for steps in seen if steps[0]["ids"]] or seen
    if not (steps := list(zip(*seen, strict=False))[:count]):
        return None
    shares = {"calls": tp * cp, "samples": tp * cp, "tokens": tp}
    counts = {name: [sum(rank[name] for rank in step) / n for step in steps] for name, n in shares.items()}
    counts["longest"] = [max(rank["longest"] for rank in step) * cp for step in steps]
    packed = {name: _packed(series) for name, series in counts.items()}
    unit = "tokens" if seen[0][0]["ids"] and _has_no_padding(packed) else "samples"
    return Work("model", unit, fmean(counts[unit]), fmean(counts[unit]), counts=packed)


def _compared(work: Work, usual: Work, run: RunningProbe) -> Work:
    own, theirs = work.counts, usual.counts
    if work.source == "rate" or not run.probe.flags:
        amount = usual.amount if work.source == "model" else work.amount
        return Work(work.source, usual.unit, amount, usual.amount)
    regrouped = bool(batch_like(run.settings)) or not _alike(own.get("calls", [1]), theirs.get("calls", [1]))
    regrouped |= moves_layout(run.flags, run.probe.flags)
    if work.source == "model":
        are_tokens_true = _has_no_padding(own) and _has_no_padding(theirs)
        differs = not all(_alike(own[name], theirs[name]) for name in ("samples", "longest"))
        if differs and are_tokens_true and not batch_like(run.settings, only_lengths=True):
            differs = not _alike(own["tokens"], theirs["tokens"])  # packed, or with the sequence axis first
        # Padding must not pass for work, nor must shorter samples.
        names = ("tokens",) if are_tokens_true else ("tokens", "samples")
        ratio = min(fmean(own[name]) / fmean(theirs[name]) for name in names) if differs else 1.0
        amount = usual.amount * ratio
    else:
        differs, amount = not _alike(own["amount"], theirs["amount"]), work.amount
        mine, other = _same_steps(own["amount"], theirs["amount"])
        ratio = fmean(mine) / fmean(other) if differs or regrouped else 1.0
    return Work(work.source, usual.unit, amount, usual.amount, differs, ratio, regrouped or differs)


def _has_no_padding(counts: dict[str, tuple[float, ...]]) -> bool:
    """Return whether all sequences are equally long, or each goes into the model alone."""
    samples, tokens = _same_steps(counts["samples"], counts["tokens"])
    longest = counts["longest"]
    is_even = len(longest) == 1 and math.isclose(sum(samples) * longest[0], sum(tokens))
    return is_even or counts["samples"] == counts["calls"]


def _alike(one: Series, other: Series) -> bool:
    """Return whether two series of counts may come from the same job, which may vary them at random."""
    if (typical := _typical(one)) and (other_typical := _typical(other)):  # as when an epoch's last is short
        return math.isclose(typical, other_typical)
    one, other = _same_steps(one, other)
    error = math.sqrt((pvariance(one) + pvariance(other)) / max(1, len(one) - 1))
    return abs(fmean(one) - fmean(other)) <= _DEVIATIONS * error + _LEEWAY * fmean(other)


def _typical(series: Series) -> float | None:
    ((value, count),) = Counter(series).most_common(1)
    return value if count > 0.7 * len(series) else None


def _same_steps(one: Series, other: Series) -> tuple[Series, Series]:
    count = min((len(series) for series in (one, other) if len(series) > 1), default=1)
    first, second = ([*series] * count if len(series) == 1 else series[:count] for series in (one, other))
    return first, second


def _packed(series: Series) -> tuple[float, ...]:
    return tuple(series[:1] if len(set(series)) == 1 else series)
