"""One launch that tells whether a job can be tuned, what a probe costs, and where gains may be."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean, median

from autotune.flags.loading import load_space
from autotune.probe.readings import Readings
from autotune.records import units
from autotune.records.probe import Probe
from autotune.records.study import Budget, Request, Setup, Survey
from autotune.search.planner import Goal
from autotune.study.store import Study
from autotune.tuning import briefing, history, opening
from autotune.tuning.bench import Bench
from autotune.tuning.ledger import GPU_DEFAULT_S
from autotune.tuning.loop import Loop
from autotune.tuning.progress import Progress


@dataclass(frozen=True)
class Checkup:
    facts: dict[str, str]
    findings: list[str]


def check(request: Request, folder: Path, progress: Progress) -> Checkup:
    request = replace(request, budget=Budget(probes=1))
    opening.check_request(request)
    space = load_space(request.spaces)
    with Study.acquire(folder) as study, contextlib.closing(opening.open_executor(request)) as executor:
        machine, inherited = executor.describe(space.watched())
        workload = opening.workload_for(request, machine)
        setup = opening.new_setup(request, workload, space, machine, inherited)
        for note in setup.workload.notes:
            progress.note(note)
        bench = Bench(space, workload.command, request.probe_args)
        loop = Loop(
            study, setup, executor, bench, partial(opening.narrow_for, space=space), Goal(0, 0), progress
        )
        loop.quiet = True
        loop.run()
    setup, probe = loop.setup, study.probes[-1]
    assert setup.survey and loop.survey_readings
    findings = [
        *loop.file_news,
        *_findings(probe, setup.survey, loop.survey_readings),
        *opening.narrow_for(setup, space).warnings,
    ]
    return Checkup(_facts(probe, setup, setup.survey, loop.survey_readings), findings)


def _facts(probe: Probe, setup: Setup, survey: Survey, readings: Readings) -> dict[str, str]:
    probe_s = history.probe_seconds([probe], setup.request, survey.method, full=False)
    cost = f"{units.duration(probe_s)}, so an hour buys about {GPU_DEFAULT_S / probe_s:,.0f}"
    ranks = units.counted(len(readings.ranks), "rank")
    losses = [loss for loss in probe.losses if loss is not None]
    source = {"hook": "the hook", "regex": "the output"}.get(survey.method.loss_source or "", "the log")
    facts = {
        "Stack": briefing.stack_line(survey.stack),
        "Hook": "silent"
        if survey.env is None
        else f"sees {ranks}"
        if readings.ranks
        else "loaded; saw no steps",
        "Timing": briefing.method_line(survey.method),
        "Step time": probe.step_time_s and units.duration(probe.step_time_s),
        "Start-up": probe.startup_s and units.duration(probe.startup_s),
        "Loss": f"{losses[0]:.4g} to {losses[-1]:.4g}, from {source}"
        if losses
        else "none, so it cannot be guarded",
        "Peak memory": probe.memory_bytes and units.size(probe.memory_bytes),
        "A probe": cost + (f" ({probe_s * probe.gpus / 3600:.2g} GPU-hours each)" if probe.gpus else ""),
        "To search": units.counted(len(setup.searched), "flag"),
    }
    return {name: str(text) for name, text in facts.items() if text}


def _findings(probe: Probe, survey: Survey, readings: Readings) -> Iterator[str]:
    if survey.env is None:
        yield briefing.SILENT_HOOK
    if probe.gc_s and probe.step_time_s and (share := probe.gc_s / probe.step_time_s) >= 0.005:
        yield f"Python's gc takes {share:.1%} of the step time. `--space gc` searches its settings."
    if survey.method.period:
        yield f"The job pauses every {survey.method.period} steps."
    if probe.allocator_retries:
        yield (
            f"The CUDA allocator retried {probe.allocator_retries} times, a sign of fragmentation. "
            "`--space allocator` searches the cures."
        )
    if slow := _slow_rank(readings, probe.warmup_steps):
        yield slow
    if survey.stack.facts.get("network") == "socket" and (survey.stack.nodes or 1) > 1:
        yield "NCCL uses TCP sockets between nodes. If they have InfiniBand, RoCE or EFA, mend that first."
    if probe.host_growth_bytes:
        yield f"Host memory grows steadily, by {probe.host_growth_bytes / 2**20:.1f} MiB a step."


def _slow_rank(readings: Readings, warmup: int) -> str | None:
    """Ranks that wait for each other take equally long, so what comes before the waiting is compared too."""
    steady = {rank.stack["rank"]: rank.steps[warmup + 1 :] for rank in readings.ranks}
    nodes = {rank.stack["rank"]: rank.stack["node"] for rank in readings.ranks}
    if len(steady) < 2 or not all(steady.values()):
        return None
    step_s = median(fmean(step["seconds"] for step in steps) for steps in steady.values())
    for key, what in (
        ("seconds", "takes"),
        ("gc_s", "is in gc for"),
        ("lead_s", "reaches its backward pass after"),
    ):
        means = {rank: fmean(step.get(key, 0) for step in steps) for rank, steps in steady.items()}
        slowest = max(means, key=means.__getitem__)
        usual = median(mean for rank, mean in means.items() if rank != slowest)
        if means[slowest] - usual > 0.1 * step_s:
            return (
                f"Rank {slowest} on {nodes[slowest]} is slow: it {what} {units.duration(means[slowest])} "
                f"in each step, against {units.duration(usual)} for the others."
            )
    return None
