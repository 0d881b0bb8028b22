"""Given these probes, finished and running, what next? And in the end, what is the answer?"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from autotune.records.config import Config, Domain
from autotune.records.preset import Effect, Ratio, Verdict
from autotune.records.probe import BLAMELESS, Phase, Probe
from autotune.search import confirm, finalist, history, noise
from autotune.search.beliefs import Beliefs
from autotune.search.confirm import Confirmation
from autotune.search.grid import Grid, Rows
from autotune.search.sampler import FlagSampler

_REFRESH_PROBES = 30
_REFRESH_S = 3600
_PROBES_A_SLOT = 6
"""A slot's baseline is paid for only if the slot will run about this many probes."""
_RACE_SHARE = 0.06


@dataclass(frozen=True)
class Goal:
    seed: int
    min_gain: float
    candidate: Config | None = None
    """If set, there is no search, only its confirmation."""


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
    probes_to_settle: int | None
    """For an unconfirmed verdict: about how many more launches would decide it."""


Step = Launch | Literal["wait", "done"]


def next_launch(
    domain: Domain, goal: Goal, probes: Sequence[Probe], *, slot: str, slots: int, left: int, round: int
) -> Step:
    """What the idle `slot`, one of `slots`, should run when the budget has `left` more launches."""
    idle: Step = "wait" if any(probe.outcome == "running" for probe in probes) else "done"
    if left <= 0:
        return idle
    confirmation = Confirmation(probes, round)
    if goal.candidate is not None:
        if confirmation.failure or not goal.candidate:
            return idle
        return _confirm(confirmation, goal, goal.candidate, slot, slots, left) or idle
    if not domain.dimensions:
        return idle
    if confirmation.candidate and not confirmation.failure:
        return _confirm(confirmation, goal, confirmation.candidate, slot, slots, left) or idle
    grid = Grid(domain)
    if not confirmation.launches:
        if step := _search(grid, goal, probes, slot, left, round):
            return step
        if idle == "wait":
            return idle
    row = finalist.winner(_final_beliefs(grid, probes), goal.min_gain)
    if row is None:
        return idle
    if confirmation.failure:
        # The runner-up gets pairs of its own. Its first launch is what marks the change of candidate.
        fresh = Launch("confirm", grid.decode(row), _next_pair(confirmation), "runner-up")
        return fresh if idle == "done" and left >= 2 * confirm.LEAST_PAIRS else idle
    return _confirm(confirmation, goal, grid.decode(row), slot, slots, left) or idle


def conclude(domain: Domain, goal: Goal, probes: Sequence[Probe], *, round: int) -> Conclusion:
    confirmation = Confirmation(probes, round)
    grid = Grid(domain)
    searched = goal.candidate is None and bool(domain.dimensions)
    beliefs = _final_beliefs(grid, probes) if searched else None
    flags = goal.candidate or confirmation.candidate
    speedup, pairs = confirmation.ratio(), len(confirmation.counted)

    def no_gain(reason: str) -> Conclusion:
        return Conclusion("no_gain", {}, speedup, pairs, (), reason, None)

    if confirmation.failure:
        speedup, pairs = None, 0
        outcome = confirmation.failure.outcome.replace("_", " ")
        return no_gain(f"the candidate failed in its confirmation ({outcome})")
    if not flags:
        if beliefs is None:
            return no_gain("there were no flags to try")
        row = finalist.winner(beliefs, goal.min_gain)
        if row is None:
            if len(beliefs.history.tried) < min(grid.size, 5) and _untried(beliefs):
                return Conclusion("unconfirmed", {}, None, 0, (), "too few probes ran to try the flags", 20)
            return no_gain("no configuration was clearly better than the baseline")
        flags = grid.decode(row)

    if speedup and speedup.interval:
        if confirmation.erratic and not speedup.interval[0] > 1:
            return no_gain("the candidate's launches were erratic")
        if speedup.interval[1] < 1 + max(goal.min_gain, 2 * noise.FLOOR):
            return no_gain(f"any gain is below the {100 * goal.min_gain:g}% that is worth having")
        if speedup.estimate <= 1 and (searched or speedup.estimate == 1):
            return no_gain("the candidate was no better than the baseline when launched afresh")
    effects = _effects(beliefs, flags, speedup)
    if speedup and speedup.interval and speedup.interval[0] > 1 and speedup.estimate >= 1 + goal.min_gain:
        return Conclusion("improved", flags, speedup, pairs, effects, f"{pairs} fresh pairs confirm it", None)
    if not (speedup and speedup.interval):
        reason, needed = "too few probes were left to confirm the candidate", confirm.USUAL_PAIRS
    else:
        reason = f"{pairs} pairs of launches cannot tell a gain worth having from noise"
        gain = max(math.log(speedup.estimate), math.log1p(goal.min_gain), noise.FLOOR)
        reach = math.log(speedup.interval[1] / speedup.estimate)
        deviation = noise.launch_noise(probes) or reach
        needed = max(confirm.pairs_needed(gain, deviation, pairs), pairs + 2)
    return Conclusion("unconfirmed", flags, speedup, pairs, effects, reason, 2 * needed + 1)


def paired_ratio(
    probes: Sequence[Probe], value: Callable[[Probe], float | None], *, round: int
) -> Ratio | None:
    """The baseline's `value` over the candidate's, in the confirmation."""
    return confirm.paired(Confirmation(probes, round), value)


def detectable_gain(probes: Sequence[Probe], left: int) -> float | None:
    """The least gain, as a fraction, that the confirmation would confirm four times out of five."""
    scatter = noise.pooled(noise.repeats(probes))
    pairs = min(_most_pairs(_spent(probes) + left), left // 2)
    if scatter.deviation is None or pairs < confirm.LEAST_PAIRS:
        return None
    return math.expm1(confirm.detectable(scatter.deviation, pairs, scatter.freedom + 1))


def _search(grid: Grid, goal: Goal, probes: Sequence[Probe], slot: str, left: int, round: int) -> Step | None:
    """The next probe before the confirmation, or None when it is time for that."""
    total = _spent(probes) + left
    beliefs = Beliefs(grid, history.read(grid, probes))
    spare = left - _reserve(beliefs, goal, probes, total, round)
    if spare <= 0:
        return None
    if reason := _baseline_due(probes, slot, total, spare):
        working = {probe.slot for probe in probes if probe.outcome == "running"}
        new = all(probe.slot != slot for probe in probes)
        if new and working and (len(working) >= total // _PROBES_A_SLOT or spare <= len(working)):
            return "wait"
        return Launch("baseline", {}, label=reason)
    racing = round_(_RACE_SHARE * min(total, 200))
    if spare > racing or len(beliefs.history.tried) < 3:
        if launch := _prior(beliefs, probes, total):
            return launch
        proposal = FlagSampler(goal.seed).propose(beliefs, len(probes))
        if proposal and not _hopeless(beliefs, goal, proposal.hope):
            return Launch("explore", grid.decode(proposal.row))
    raced = sum(probe.phase in ("race", "simplify") and probe.round == round for probe in probes)
    if not len(beliefs.history.costs) or (spare > racing and raced >= max(racing, 4)):
        return None
    return _race(beliefs, goal, len(probes))


def round_(value: float) -> int:
    return int(value + 0.5)


def _spent(probes: Sequence[Probe]) -> int:
    return sum(probe.outcome not in BLAMELESS for probe in probes)


def _most_pairs(total: int) -> int:
    return min(max(total // 7, confirm.LEAST_PAIRS), confirm.MOST_PAIRS)


def _reserve(beliefs: Beliefs, goal: Goal, probes: Sequence[Probe], total: int, round: int) -> int:
    """The launches kept for the confirmation: its pairs, and one to repeat a slow launch."""
    if total < 2 * confirm.LEAST_PAIRS + 2:
        return 0
    pairs = min(max(total // 25, confirm.LEAST_PAIRS), confirm.USUAL_PAIRS)
    known = beliefs.history
    if known.noise and len(known.costs) > 5:
        gain = beliefs.best_gain
        if gain >= math.log1p(goal.min_gain):
            most = confirm.MOST_PAIRS if round else min(_most_pairs(total), pairs + total // 30)
            pairs = max(pairs, confirm.pairs_needed(gain, known.noise, 4, most))
    return 2 * pairs + (total >= 16)


def _baseline_due(probes: Sequence[Probe], slot: str, total: int, spare: int) -> str | None:
    costs = history.baselines(probes)
    here = [probe for probe in probes if probe.slot == slot and probe.outcome not in BLAMELESS]
    attempts = [index for index, probe in enumerate(here) if not probe.flags]
    if slot not in costs:
        return "this slot's level" if len(attempts) < 3 else None
    if spare < 3 or len(attempts) > len(costs[slot]) + 3:
        return None
    if len(costs[slot]) == 1:
        if total >= 10 and all(len(other) == 1 for other in costs.values()) and slot == next(iter(costs)):
            return "noise"
        if costs[slot][0] - statistics.median_low(map(min, costs.values())) > noise.SLOW:
            return "slow slot or slow launch"
    if len(costs[slot]) == 2 and abs(costs[slot][0] - costs[slot][1]) > 2 * noise.SLOW and total >= 20:
        return "noise"
    since = len(here) - 1 - attempts[-1]
    aged = since >= 12 and here[-1].started_at - here[attempts[-1]].started_at > _REFRESH_S
    return "drift" if (since >= _REFRESH_PROBES or aged) and spare >= 8 else None


def _prior(beliefs: Beliefs, probes: Sequence[Probe], total: int) -> Launch | None:
    grid = beliefs.grid
    if sum(probe.phase == "prior" and probe.outcome not in BLAMELESS for probe in probes) > total // 5:
        return None
    for prior in grid.domain.priors:
        row = grid.encode(
            {name: value for name, value in prior.config.items() if grid.encode({name: value}) is not None}
        )
        if row is not None and row.tobytes() not in beliefs.history.tried and grid.allows(row):
            return Launch("prior", grid.decode(row), label=prior.name)
    return None


def _hopeless(beliefs: Beliefs, goal: Goal, hope: float) -> bool:
    """Whether every value has had its chances, and so little is expected that the budget is better saved."""
    values = int((beliefs.grid.sizes - 1).sum())
    seen = len(beliefs.history.judged)
    return seen > 100 + 10 * values or (seen > 20 + 2 * values and hope < math.log1p(goal.min_gain) / 50)


def _untried(beliefs: Beliefs) -> bool:
    return FlagSampler().propose(beliefs, 0) is not None


def _race(beliefs: Beliefs, goal: Goal, number: int) -> Launch | None:
    """Launches the favourite, then the favourite without each flag, then its rivals."""
    grid, known = beliefs.grid, beliefs.history
    launched = np.concatenate([known.judged, known.pending])

    def wanted(row: Rows, times: int) -> bool:
        count = int((launched == row).all(axis=1).sum())
        usable = count > 0 or row.tobytes() not in known.tried
        failed = (known.judged[known.failed] == row).all(axis=1).any()
        return count < times and usable and not failed and bool(grid.changes(row)) and grid.allows(row)

    favourite = finalist.favourite(beliefs, goal.min_gain, np.random.default_rng([goal.seed % 2**64, number]))
    if wanted(favourite, 2):
        return Launch("race", grid.decode(favourite))
    columns, rows = grid.resets(favourite)
    worth, doubt = beliefs.excess(rows, favourite)
    for index in np.argsort(worth / doubt):
        if wanted(rows[index], 1):
            return Launch(
                "simplify", grid.decode(rows[index]), label=f"without {grid.dimensions[columns[index]].name}"
            )
    return next((Launch("race", grid.decode(row)) for row in beliefs.ranked[:3] if wanted(row, 2)), None)


def _final_beliefs(grid: Grid, probes: Sequence[Probe]) -> Beliefs:
    # Without the confirmation's successes, every slot that asks is told of the same winner.
    kept = [p for p in probes if p.outcome != "running" and (p.phase != "confirm" or p.outcome != "ok")]
    return Beliefs(grid, history.read(grid, kept), thorough=True)


def _next_pair(confirmation: Confirmation) -> int:
    return max((probe.pair + 1 for probe in confirmation.launches if probe.pair is not None), default=0)


def _confirm(
    confirmation: Confirmation, goal: Goal, candidate: Config, slot: str, slots: int, left: int
) -> Launch | None:
    unfinished = [pair for pair in confirmation.pairs if not pair.whole and not pair.broken]
    for pair in unfinished:
        if pair.slot == slot and not pair.running:
            second = bool(pair.timed(False)) or (not pair.timed(True) and bool(pair.launches[0].flags))
            return Launch("confirm", candidate if second else {}, pair.number)
    elsewhere = [p for p in unfinished if slots > 1 and p.launches[-1].outcome != "node_failed"]
    owed = sum(2 - sum(p.outcome == "running" or bool(p.cost) for p in pair.launches) for pair in elsewhere)
    for pair in confirmation.whole:
        slow = confirmation.to_repeat(pair)
        if slow and pair.slot == slot and not pair.running and not pair.broken and left > owed:
            return Launch("confirm", slow.flags, pair.number, f"repeats slow probe {slow.number}")
    busy = any(pair.running for pair in confirmation.pairs)
    begun = len(confirmation.whole) + (len(elsewhere) if busy else 0)
    broken = sum(pair.broken for pair in confirmation.pairs)
    if begun >= confirmation.wanted(goal.min_gain) or left - owed < 2 or broken > 2:
        return None
    # Which side goes first alternates, over the slots and on each, so that a steady drift cancels.
    number = _next_pair(confirmation)
    own = [pair for pair in confirmation.pairs if pair.slot == slot]
    candidate_first = not own[-1].launches[0].flags if own else number % 2 == 1
    return Launch("confirm", candidate if candidate_first else {}, number)


def _effects(beliefs: Beliefs | None, flags: Config, speedup: Ratio | None) -> tuple[Effect, ...]:
    row = beliefs.grid.encode(flags) if beliefs and len(beliefs.history.costs) else None
    effects = finalist.effects(beliefs, row) if beliefs and row is not None else ()
    if len(flags) == 1 and speedup:
        # The confirmation is this flag's own measurement.
        return (Effect(next(iter(flags)), speedup, True, effects[0].alternatives if effects else {}),)
    return effects
