"""The planner chooses the next launch, and in the end the verdict, from the stored probes and the seed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from optuna.samplers import BaseSampler
from threadpoolctl import ThreadpoolController

from autotune.records.config import Config, Domain
from autotune.records.history import counted
from autotune.records.preset import Effect, Ratio, Verdict
from autotune.records.probe import Phase, Probe
from autotune.search import budget, confirm, explore, finalist, noise, observations
from autotune.search.confirm import Confirmation
from autotune.search.grid import Grid
from autotune.search.proposers import proposer_for
from autotune.search.surrogate import Surrogate

# Our matrices are too small to gain from threads, which would spin beside a probe that is being timed.
_THREADS = ThreadpoolController()
_MOST_CANDIDATES = 3
_LEAST_RACE = 4
_LEAST_TRIED = 5  # with fewer configurations, finding nothing does not show that there is nothing


@dataclass(frozen=True)
class Goal:
    seed: int
    min_gain: float
    candidate: Config | None = None  # if set, there is no search, only its confirmation
    sampler: str | BaseSampler | None = None  # what explores: see `proposers`; None is ours


@dataclass(frozen=True)
class Launch:
    phase: Phase
    flags: Config
    pair: int | None = None
    label: str = ""


@dataclass(frozen=True)
class Conclusion:
    verdict: Verdict
    flags: Config
    speedup: Ratio | None
    pairs: int
    effects: tuple[Effect, ...]
    reason: str
    probes_to_settle: int | None  # about how many more launches would decide an unconfirmed verdict


def next_launch(
    domain: Domain, goal: Goal, probes: Sequence[Probe], *, slot: str, slots: int, left: int, round: int
) -> Launch | Literal["wait", "done"]:
    """Return what the idle `slot`, one of `slots`, should run when the budget has `left` more launches."""
    running = any(probe.outcome == "running" for probe in probes)
    idle: Literal["wait", "done"] = "wait" if running else "done"
    if left <= 0 or (goal.candidate is None and not domain.dimensions):
        return idle
    confirmation = Confirmation(probes, round, goal.candidate)
    if goal.candidate is None and (confirmation.failure or not confirmation.candidate):
        with _THREADS.limit(limits=1, user_api="blas"):
            if not confirmation.launches:
                if step := _search(Grid(domain), goal, probes, slot, left, round):
                    return step
                if running:  # one of them may be the winner
                    return idle
            elif confirmation.failure:
                tried = {frozenset(probe.flags.items()) for probe in confirmation.launches if probe.flags}
                if len(tried) >= _MOST_CANDIDATES or left < 2 * confirm.LEAST_PAIRS - 1:
                    return idle
                # A failed candidate with an idle flag added is no alternative to it.
                allows = domain.allows
                domain = replace(domain, allows=lambda c: allows(c) and all(t - {*c.items()} for t in tried))
            grid = Grid(domain)
            winner = finalist.winner(_final_surrogate(grid, probes, round), goal.min_gain)
        if winner is None:
            return idle
        confirmation = Confirmation(probes, round, grid.decode(winner))
    if confirmation.failure or not confirmation.candidate or goal.candidate == {}:
        return idle
    chosen = confirmation.next(slot, slots, left, goal.min_gain)
    return Launch("confirm", *chosen) if chosen else idle


def conclude(domain: Domain, goal: Goal, probes: Sequence[Probe], *, round: int) -> Conclusion:
    with _THREADS.limit(limits=1, user_api="blas"):
        searched = goal.candidate is None and bool(domain.dimensions)
        surrogate = _final_surrogate(Grid(domain), probes, round) if searched else None
        return _conclude(surrogate, Confirmation(probes, round, goal.candidate), goal.min_gain)


def paired_ratio(
    probes: Sequence[Probe], value: Callable[[Probe], float | None], *, round: int
) -> Ratio | None:
    """Return the baseline's `value` over the candidate's, in the confirmation."""
    return Confirmation(probes, round).ratio_of(value)


def detectable_gain(probes: Sequence[Probe], left: int) -> float | None:
    """Return the least gain, as a fraction, that the confirmation would confirm four times out of five."""
    total = len(counted(probes)) + left
    deviation = noise.launch_noise(probes)
    pairs = min(budget.most_pairs(total), left // 2)
    if deviation is None or pairs < confirm.LEAST_PAIRS:
        return None
    return math.expm1(confirm.detectable(deviation, pairs, pairs + budget.race_launches(total) // 2))


def _search(
    grid: Grid, goal: Goal, probes: Sequence[Probe], slot: str, left: int, round: int
) -> Launch | Literal["wait"] | None:
    """Return the next step before the confirmation, or None when it is time for that."""
    total = len(counted(probes)) + left
    working = len({probe.slot for probe in probes if probe.outcome == "running"})
    newcomer = working > 0 and all(probe.slot != slot for probe in probes)
    if newcomer and working >= budget.most_slots(total):  # before any model: such slots ask again and again
        return "wait"
    surrogate = Surrogate(grid, observations.read(grid, probes))
    spare = left - budget.reserve(surrogate, probes, total, goal.min_gain, round)
    if spare <= 0:
        return None
    if reason := budget.baseline_due(probes, slot, total, spare):
        if newcomer and working >= spare:
            return "wait"
        return Launch("baseline", {}, label=reason)
    racing = budget.race_launches(total)
    raced = len(counted([p for p in probes if p.phase in ("race", "simplify") and p.round == round]))
    if spare > racing or len(surrogate.observed.tried) < 3:
        if launch := _prior(surrogate, probes, total):
            return launch
        proposal = proposer_for(goal.sampler, goal.seed).propose(surrogate, len(probes), spare, total)
        gain = proposal.expected_improvement if proposal else 0
        if proposal and not budget.should_stop_exploring(surrogate, gain, goal.min_gain, racing=raced > 0):
            return Launch("explore", grid.decode(proposal.row))
    if not len(surrogate.ranked) or (spare > racing and raced >= max(racing, _LEAST_RACE)):
        return None
    chosen = finalist.next_race_launch(surrogate, np.random.default_rng([goal.seed % 2**64, len(probes)]))
    if chosen is None:
        return None
    row, without = chosen
    label = f"without {', '.join(without)}" if without else ""
    return Launch("simplify" if without else "race", grid.decode(row), label=label)


def _prior(surrogate: Surrogate, probes: Sequence[Probe], total: int) -> Launch | None:
    grid = surrogate.grid
    if len(counted([probe for probe in probes if probe.phase == "prior"])) > total // 5:
        return None
    for prior in grid.domain.priors:
        row = explore.repair(grid, grid.nearest(prior.config), np.random.default_rng(0))
        if row.tobytes() not in surrogate.observed.tried:
            return Launch("prior", grid.decode(row), label=prior.name)
    return None


def _final_surrogate(grid: Grid, probes: Sequence[Probe], round: int) -> Surrogate:
    """Return a surrogate without this round's confirmed costs, so that every slot gets the same winner."""
    kept = [
        probe
        for probe in probes
        if probe.outcome != "running"
        and not (probe.phase == "confirm" and probe.round == round and probe.cost)
    ]
    return Surrogate(grid, observations.read(grid, kept), thorough=True)


def _conclude(surrogate: Surrogate | None, confirmation: Confirmation, min_gain: float) -> Conclusion:
    flags, speedup, pairs = confirmation.candidate, confirmation.ratio(), len(confirmation.counted)
    if confirmation.failure:
        outcome = confirmation.failure.outcome.replace("_", " ")
        reason = f"the candidate failed in its confirmation ({outcome})"
        return Conclusion("no_gain", {}, None, 0, (), reason, None)
    if not flags:
        if surrogate is None:
            return Conclusion("no_gain", {}, None, 0, (), "there were no flags to try", None)
        rng = np.random.default_rng([0, 0])
        if (winner := finalist.winner(surrogate, min_gain)) is not None:
            flags = surrogate.grid.decode(winner)
        elif len(surrogate.observed.tried) < _LEAST_TRIED and explore.propose(surrogate, rng, 100, 100):
            return Conclusion("unconfirmed", {}, None, 0, (), "too few probes ran to try the flags", 20)
        else:
            return Conclusion("no_gain", {}, None, 0, (), "no configuration clearly beat the baseline", None)
    if confirmation.awaits_retry:
        reason = "the candidate crashed once, and no probe was left to retry it"
        return Conclusion("unconfirmed", flags, None, 0, (), reason, 2 * confirm.USUAL_PAIRS + 1)
    if confirm.confirms(speedup, min_gain):
        effects = _effects(surrogate, flags, speedup)
        return Conclusion("improved", flags, speedup, pairs, effects, f"{pairs} fresh pairs confirm it", None)
    if confirmation.borderline:
        reason = "too many of the candidate's launches were slow, which may be bad luck or its own doing"
        return Conclusion("unconfirmed", flags, speedup, pairs, (), reason, 4 * confirm.USUAL_PAIRS + 1)
    if rejection := _rejection(confirmation, min_gain, searched=surrogate is not None):
        return Conclusion("no_gain", {}, speedup, pairs, (), rejection, None)
    if speedup and speedup.interval:
        reason = f"{pairs} pairs of launches cannot tell a gain from noise"
    else:
        reason = "too few probes were left to confirm the candidate"
    needed = 2 * (confirmation.pairs_to_settle(min_gain) or confirm.USUAL_PAIRS) + 1
    return Conclusion(
        "unconfirmed", flags, speedup, pairs, _effects(surrogate, flags, speedup), reason, needed
    )


def _rejection(confirmation: Confirmation, min_gain: float, *, searched: bool) -> str | None:
    speedup = confirmation.ratio()
    if not (speedup and speedup.interval):
        return None
    if confirmation.erratic:
        return "the candidate's launches were erratic"
    if confirm.refutes(speedup, min_gain):
        return f"any gain is below the {100 * min_gain:g}% worth having" if min_gain else "there is no gain"
    # A search's candidate has only luck to speak for it. A preset that was once confirmed has more.
    if searched and speedup.estimate <= 1 + min_gain:
        return "the candidate's lead did not hold when it was launched afresh"
    return None


def _effects(surrogate: Surrogate | None, flags: Config, speedup: Ratio | None) -> tuple[Effect, ...]:
    effects: tuple[Effect, ...] = ()
    if surrogate and len(surrogate.ranked):
        effects = finalist.effects(surrogate, surrogate.grid.nearest(flags))
    if len(flags) == 1 and speedup:  # the confirmation is this flag's own measurement
        return (Effect(next(iter(flags)), speedup, True, effects[0].alternatives if effects else {}),)
    return effects
