"""Runs the real planner on a simulated clock, against a function that stands in for the job."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from optuna.samplers import BaseSampler

from autotune.evidence.verdict import Conclusion
from autotune.records.config import Config, Domain
from autotune.records.probe import Probe
from autotune.records.study import Budget
from autotune.search.goal import Goal, Launch
from autotune.search.planner import Planner
from autotune.tuning.budget import Balance, next_seconds

Job = Callable[[Probe, Sequence[Probe]], Probe]
"""Given a probe that starts and those before it, returns it with its outcome, cost and duration."""


@dataclass(frozen=True)
class Simulated:
    probes: list[Probe]
    conclusion: Conclusion

    @property
    def wall_s(self) -> float:
        return max(probe.started_at + probe.duration_s for probe in self.probes)

    @property
    def slot_s(self) -> float:
        return sum(probe.duration_s for probe in self.probes)


def timed(cost: Callable[[Config], float | None]) -> Job:
    """A job of one second a probe, which runs out of memory where `cost` is None."""

    def job(probe: Probe, _: Sequence[Probe]) -> Probe:
        value = cost(probe.flags)
        return replace(probe, outcome="ok" if value else "oom", cost=value, duration_s=1.0)

    return job


def simulate(
    domain: Domain,
    job: Job,
    budget: int | None,
    *,
    seed: int = 0,
    slots: int = 1,
    candidate: Config | None = None,
    resume: Sequence[Probe] = (),
    round: int = 0,
    sampler: str | BaseSampler | None = None,
    seconds: float | None = None,
    longer_s: float = 0.0,
) -> Simulated:
    """Return a whole study. The confirmation's first two launches each take `longer_s` more than others."""
    goal = Goal("verify" if candidate else "search", candidate or {}, seed, sampler=sampler)
    probes = list(resume)
    running: list[tuple[float, int, Probe]] = []
    now = 0.0
    while True:
        busy = {probe.slot for _, _, probe in running}
        for slot in (name for index in range(slots) if (name := f"slot{index}") not in busy):
            if good := [p for p in probes if p.outcome == "ok" and p.phase != "screen"]:
                durations = [p.duration_s for p in good[1:] if p.pair != 0] or [good[0].duration_s - longer_s]
                elapsed = [now - probe.started_at for _, _, probe in running]
                balance = Balance(Budget(budget, seconds), probes, now, elapsed, slots, 0)
                confirming = sum(p.phase == "confirm" and p.round == round for p in probes)
                left = balance.launches_left(
                    next_seconds(durations, confirming), max(2 - confirming, 0) * longer_s
                )
                step = Planner.of(domain, goal, probes, round=round).next_launch(slot, slots, left)
            else:  # as in a real study, one baseline runs alone to show what the job is
                step = None if running else Launch("baseline", {})
            if step:
                probe = Probe(len(probes), step.phase, step.flags, slot=slot, round=round, pair=step.pair)
                probe = replace(probe, label=step.label, started_at=now)
                ended = job(probe, probes)
                heapq.heappush(running, (now + ended.duration_s, probe.number, ended))
                probes.append(probe)
        if not running:
            return Simulated(probes, Planner.of(domain, goal, probes, round=round).conclusion())
        now, number, probes[number] = heapq.heappop(running)
