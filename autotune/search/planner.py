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
from autotune.search import bounds, budget, confirm, explore, finalist, noise, observations
from autotune.search.bounds import Bound
from autotune.search.by_parts.model import PartsSurrogate, modelled_parts
from autotune.search.chance import Failures
from autotune.search.confirm import Confirmation
from autotune.search.grid import Grid
from autotune.search.proposers import proposer_for
from autotune.search.surrogate import Surrogate

# Our matrices are too small to gain from threads, which would spin beside a probe that is being timed.
_THREADS = ThreadpoolController()
_MOST_CANDIDATES = 3
_LEAST_RACE = 4
_MOST_FUTILE = 5
_MOST_ADVISED = 200
_RULES_OUT = "rules out a missed gain"  # the label of the launches that follow a search that found nothing


@dataclass(frozen=True)
class Goal:
    seed: int
    min_gain: float
    candidate: Config | None = None  # if set, there is no search, only its confirmation
    sampler: str | BaseSampler | None = None  # what explores: see `proposers`; None is ours
    explores: bool = True  # if not, only the best so far is confirmed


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
    if left <= 0 or goal.candidate == {} or (goal.candidate is None and not domain.dimensions):
        return idle
    confirmation = Confirmation(probes, round, goal.candidate)
    if confirmation.candidate and not confirmation.failure:
        if chosen := confirmation.next(slot, slots, left, goal.min_gain):
            return Launch("confirm", *chosen)
        if any(p.outcome == "running" for p in confirmation.launches):
            return idle
        if confirmation.ceiling(goal.min_gain) is None:
            return idle
    if goal.candidate is not None:
        return idle
    domain = _without_refused(domain, probes)
    tested = _tested(confirmation)
    may_confirm = len(tested) < _MOST_CANDIDATES and left >= 2 * confirm.LEAST_PAIRS - 1
    with _THREADS.limit(limits=1, user_api="blas"):
        winner = None
        if _surrogate_chooses(probes, confirmation, round):
            if not confirmation.launches and (step := _search(Grid(domain), goal, probes, slot, left, round)):
                return step
            if running and not confirmation.launches:  # one of them may be the winner
                return idle
            if may_confirm or not tested:
                winner = _winner(domain, goal, probes, tested, round)
        if winner is None:
            found = _bounds(domain, probes, tested, round)
            winner = _leading(found, goal.min_gain)
            if winner is None or not (may_confirm or (confirmation.launches and not tested)):
                return (goal.explores and _narrowing(found, probes, slot, goal.min_gain)) or idle
            if any(p.outcome == "running" and p.phase != "confirm" for p in probes):
                return idle
    chosen = Confirmation(probes, round, winner).next(slot, slots, left, goal.min_gain)
    return Launch("confirm", *chosen) if chosen else idle


def conclude(domain: Domain, goal: Goal, probes: Sequence[Probe], *, round: int) -> Conclusion:
    """Return the verdict that the probes support, with its flags and its reason."""
    confirmation = Confirmation(probes, round, goal.candidate)
    searched = goal.candidate is None and bool(domain.dimensions)
    if not (searched or confirmation.candidate):
        return Conclusion("no_gain", {}, None, 0, (), "there were no flags to try", None)
    domain = _without_refused(domain, probes)
    with _THREADS.limit(limits=1, user_api="blas"):
        surrogate = _final_surrogate(Grid(domain), probes, round) if searched else None
        stands = confirmation.candidate and not confirmation.failure
        if stands and confirmation.ceiling(goal.min_gain) is None:
            return _of_candidate(surrogate, confirmation, goal.min_gain)
        tested = _tested(confirmation)
        found = _bounds(domain, probes, tested, round) if searched else []
        chooses = searched and not tested and _surrogate_chooses(probes, confirmation, round)
        winner = _winner(domain, goal, probes, tested, round) if chooses else None
        if winner := winner or _leading(found, goal.min_gain):
            return _of_candidate(surrogate, Confirmation(probes, round, winner), goal.min_gain)
        return _without_candidate(found, confirmation, goal.min_gain)


def paired_ratio(
    probes: Sequence[Probe], value: Callable[[Probe], float | None], *, round: int
) -> Ratio | None:
    """Return the baseline's `value` over the candidate's, in the confirmation."""
    return Confirmation(probes, round).ratio_of(value)


def detectable_gain(probes: Sequence[Probe], left: int) -> float | None:
    """Return the least gain, as a fraction, that the confirmation would confirm four times out of five."""
    deviation = noise.launch_noise(probes)
    return None if deviation is None else detectable_at(deviation, left, len(counted(probes)))


def detectable_at(deviation: float, left: int, done: int = 0) -> float | None:
    """Return the same for a given noise, or None if the launches that are left cannot confirm anything."""
    total = done + left
    pairs = min(budget.most_pairs(total), left // 2)
    if pairs < confirm.LEAST_PAIRS:
        return None
    return math.expm1(confirm.detectable(deviation, pairs, pairs + budget.race_launches(total) // 2))


def _search(
    grid: Grid, goal: Goal, probes: Sequence[Probe], slot: str, left: int, round: int
) -> Launch | Literal["wait"] | None:
    """Return the next step before the confirmation, or None when it is time for that."""
    if not goal.explores:
        return None
    total = len(counted(probes)) + left
    working = len({probe.slot for probe in probes if probe.outcome == "running"})
    newcomer = working > 0 and all(probe.slot != slot for probe in probes)
    if newcomer and working >= budget.most_slots(total):  # before any model: such slots ask again and again
        return "wait"
    surrogate = _surrogate(grid, probes)
    spare = left - budget.reserve(surrogate, probes, total, goal.min_gain, round)
    if spare <= 0:
        return None
    if reason := budget.baseline_due(probes, slot, total, spare, watch_drift=not surrogate.extrapolates):
        if newcomer and working >= spare:
            return "wait"
        return Launch("baseline", {}, label=reason)
    running = [probe.flags for probe in probes if probe.outcome == "running"]
    for flags in Failures(probes).to_retry():
        if flags not in running and grid.decode(grid.nearest(flags)) == flags and grid.domain.allows(flags):
            return Launch("race", flags, label="repeats a crash that may be chance")
    racing = max(budget.race_launches(total) - surrogate.extrapolates, 0)
    raced = len(counted([p for p in probes if p.phase in ("race", "simplify") and p.round == round]))
    if spare > racing or len(surrogate.observed.tried) < 3:
        if launch := _prior(surrogate, probes, total):
            return launch
        proposal = proposer_for(goal.sampler, goal.seed).propose(surrogate, len(probes), spare, total)
        gain = proposal.expected_improvement if proposal else 0
        if proposal and not budget.should_stop_exploring(surrogate, gain, goal.min_gain, racing=raced > 0):
            return Launch("explore", grid.decode(proposal.row))
    if not surrogate.ran - surrogate.failed or (spare > racing and raced >= max(racing, _LEAST_RACE)):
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
    return _surrogate(grid, kept, thorough=True)


def _surrogate(grid: Grid, probes: Sequence[Probe], thorough: bool = False) -> Surrogate:
    observed = observations.read(grid, probes)
    kind = PartsSurrogate if modelled_parts(grid, observed) else Surrogate
    return kind(grid, observed, thorough=thorough)


def _without_refused(domain: Domain, probes: Sequence[Probe]) -> Domain:
    """Return a domain in which a value that failed alone is not allowed beside another flag."""
    refused, allows = Failures(probes).refused(), domain.allows
    return replace(domain, allows=lambda c: (len(c) < 2 or refused.isdisjoint(c.items())) and allows(c))


def _tested(confirmation: Confirmation) -> list[Config]:
    """Return the candidates that this round has launched for confirmation."""
    return list({frozenset(p.flags.items()): p.flags for p in confirmation.launches if p.flags}.values())


def _surrogate_chooses(probes: Sequence[Probe], confirmation: Confirmation, round: int) -> bool:
    """Return whether the surrogate names the next candidate. The bounds do once it has had none that held."""
    narrowing = any(probe.label == _RULES_OUT and probe.round == round for probe in probes)
    return not narrowing and bool(confirmation.failure or not confirmation.candidate)


def _winner(
    domain: Domain, goal: Goal, probes: Sequence[Probe], failed: Sequence[Config], round: int
) -> Config | None:
    # A failed candidate with an idle flag added is no alternative to it.
    def allows(config: Config) -> bool:
        return domain.allows(config) and all(flags.items() - config.items() for flags in failed)

    grid = Grid(replace(domain, allows=allows))
    surrogate = _final_surrogate(grid, probes, round)
    row = finalist.winner(surrogate, goal.min_gain)
    # Among very noisy parts, a large change can pass for noise. The step time alone does not miss it.
    if row is None and surrogate.extrapolates and surrogate.observed.has_plain_lead:
        row = finalist.winner(Surrogate(grid, surrogate.observed, thorough=True), goal.min_gain)
    return None if row is None else grid.decode(row)


def _bounds(domain: Domain, probes: Sequence[Probe], tested: Sequence[Config], round: int) -> list[Bound]:
    """Return the bounds. A confirmation's opening baseline is left out, lest it change the candidate."""
    kept = [p for p in probes if tested or p.phase != "confirm" or p.round != round]
    return bounds.bounds(domain, kept, tested)


def _leading(found: Sequence[Bound], min_gain: float) -> Config | None:
    """Return the value with the largest clear gain that is worth having, if there is one."""
    leading = [bound for bound in found if bound.leads and bound.gain >= math.log1p(min_gain)]
    return max(leading, key=lambda bound: bound.gain).flags if leading else None


def _narrowing(found: Sequence[Bound], probes: Sequence[Probe], slot: str, min_gain: float) -> Launch | None:
    """Return a launch for the value that may hide the largest gain, or None if none hides much."""
    running = [probe.flags for probe in probes if probe.outcome == "running"]
    has_level = any(p.slot == slot and not p.flags and p.cost and p.phase != "confirm" for p in probes)
    if running and not has_level:  # a further slot would cost a baseline
        return None
    for bound in found:
        flags = {} if bound.needs_baseline or not has_level else bound.flags
        if bound.most >= confirm.missable(min_gain) and flags not in running:
            # Launches that give no cost narrow nothing, and must not go on for ever.
            latest = [p for p in counted(probes) if p.flags == flags][-_MOST_FUTILE:]
            if len(latest) < _MOST_FUTILE or any(probe.cost for probe in latest):
                return Launch("race" if flags else "baseline", flags, label=_RULES_OUT)
    return None


def _of_candidate(surrogate: Surrogate | None, confirmation: Confirmation, min_gain: float) -> Conclusion:
    """Return the conclusion for a candidate that has neither failed nor been refuted."""
    flags, speedup, pairs = confirmation.candidate, confirmation.ratio(), len(confirmation.counted)
    if confirmation.confirms(min_gain):
        effects = _effects(surrogate, flags, speedup)
        return Conclusion("improved", flags, speedup, pairs, effects, f"{pairs} fresh pairs confirm it", None)
    needed = 2 * (confirmation.pairs_to_settle(min_gain) or confirm.USUAL_PAIRS) + 1
    if confirmation.crashes:
        reason = "the candidate crashed, which may be bad luck or its own doing"
    elif confirmation.erratic:
        reason = f"some launches were far slower than others, and {pairs} pairs cannot tell a gain from that"
    elif speedup and speedup.interval:
        reason = f"{pairs} pairs of launches cannot tell a gain from noise"
    else:
        reason = "too few probes were left to confirm the candidate"
    # A search's candidate whose lead did not hold has only luck to speak for it. A preset has more.
    if surrogate and speedup and speedup.interval and speedup.estimate <= 1 + min_gain:
        return Conclusion("unconfirmed", {}, speedup, pairs, (), reason, needed)
    effects = _effects(surrogate, flags, speedup)
    return Conclusion("unconfirmed", flags, speedup, pairs, effects, reason, needed)


def _without_candidate(found: Sequence[Bound], confirmation: Confirmation, min_gain: float) -> Conclusion:
    """Return `no_gain` if the launches rule out a gain from every value, and otherwise `unconfirmed`."""
    ceilings = [bound.most for bound in found]
    speedup, pairs, seen = None, 0, "no configuration clearly beat the baseline"
    if confirmation.failure:
        seen = f"the candidate failed in its confirmation ({confirmation.failure.outcome.replace('_', ' ')})"
    elif (ceiling := confirmation.ceiling(min_gain)) is not None:
        ceilings.append(ceiling)
        speedup, pairs = confirmation.ratio(), len(confirmation.counted)
        seen = "the candidate gained nothing worth having when it was launched afresh"
    if not ceilings:
        reason = seen if confirmation.failure else "no flag could be changed without a failure"
        return Conclusion("no_gain", {}, None, 0, (), reason, None)
    most, limit = max(ceilings), confirm.missable(min_gain)
    if most < limit:
        reason = f"{seen}, and a gain of {max(math.expm1(most), min_gain, 0.001):.1%} would have been seen"
        return Conclusion("no_gain", {}, speedup, pairs, (), reason, None)
    if math.isinf(most):
        unknown = sum(map(math.isinf, ceilings))
        reason = f"{seen}, but too few probes ran to judge {unknown} of the {len(ceilings)} values"
    else:
        reason = f"{seen}, but the noise could hide a gain of {math.expm1(min(most, 20)):.1%}"
    needed = min(bounds.launches_to_settle(found, limit), _MOST_ADVISED) + 2 * confirm.USUAL_PAIRS + 1
    return Conclusion("unconfirmed", {}, speedup, pairs, (), reason, needed)


def _effects(surrogate: Surrogate | None, flags: Config, speedup: Ratio | None) -> tuple[Effect, ...]:
    effects: tuple[Effect, ...] = ()
    if surrogate and surrogate.ran - surrogate.failed and (len(surrogate.grid.sizes) > 1 or not speedup):
        effects = finalist.effects(surrogate, surrogate.grid.nearest(flags))
    if len(flags) == 1 and speedup:  # the confirmation is this flag's own measurement
        return (Effect(next(iter(flags)), speedup, True, effects[0].alternatives if effects else {}),)
    return effects
