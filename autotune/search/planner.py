"""Chooses each launch, from the stored probes and the seed alone, so that a resumed study goes on alike.

A search explores, has a surrogate name a candidate, and confirms it. If that fails, another candidate is
named. If there is none, or it is refuted, the rest of the budget rules out a gain that was missed.

A study of layouts and other flags settles the layout first. It then explores the others as a study of its
own, whose baseline is that layout. Only the confirmation goes back to the real one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from autotune.evidence import verdict
from autotune.evidence.admission import admissible
from autotune.evidence.bounds import Bound, bounds
from autotune.evidence.confirmation import Confirmation, missable
from autotune.evidence.failures import Failures
from autotune.evidence.interval import LEAST_PAIRS
from autotune.evidence.verdict import Conclusion
from autotune.records.config import Config, Domain
from autotune.records.history import counted, launches_spent, real_and_screens
from autotune.records.preset import Effect
from autotune.records.probe import RULING_OUT, Probe
from autotune.records.study import Calibration
from autotune.search import allocation, candidate, pairs, priors, samplers
from autotune.search.goal import Goal, Launch
from autotune.search.grid import Grid, Rows
from autotune.search.models.base import Surrogate
from autotune.search.screening import Screening

# Our matrices are too small to gain from threads, which would spin beside a probe that is being timed.
_THREADS = ThreadpoolController()
_MOST_CANDIDATES = 3
_LEAST_RACE = 4
_MOST_FUTILE = 5
_LAYOUT_SHARE = 0.3  # of the budget, where other flags follow
_LEAST_LAYOUTS = 4


class Stage(Enum):
    EXPLORING = auto()
    CONFIRMING = auto()
    REPLACING = auto()
    """The candidate failed, and a surrogate is to name another."""
    RULING_OUT = auto()
    """No surrogate's candidate held. The bounds choose the launches, and any further candidate."""
    DONE = auto()


@dataclass(frozen=True)
class Planner:
    """A study as it stands. `probes` are those that are `admissible`, and `round` is the current one."""

    domain: Domain
    goal: Goal
    probes: Sequence[Probe]
    round: int = 0
    elsewhere: int = 0
    """The launches that `probes` leaves out, since they were of other layouts."""
    screens: Sequence[Probe] = ()
    """The launches of the small copy, which `probes` leaves out too."""

    @staticmethod
    def of(
        domain: Domain,
        goal: Goal,
        stored: Sequence[Probe],
        calibration: Calibration | None = None,
        round: int = 0,
    ) -> "Planner":
        """Return the planner of some stored probes. Nothing else decides which of them count."""
        real, screens = real_and_screens(stored)
        return Planner(domain, goal, admissible(real, calibration), round, screens=screens)

    @cached_property
    def confirmation(self) -> Confirmation:
        return Confirmation(self.probes, self.round, self.goal.candidate)

    @cached_property
    def stage(self) -> Stage:
        confirmation = self.confirmation
        if confirmation.stands(self._min_gain):
            return Stage.CONFIRMING
        if not self._searches:
            return Stage.DONE
        is_refuted = confirmation.candidate and not confirmation.failure
        if is_refuted or any(probe.rules_out and probe.round == self.round for probe in self.probes):
            return Stage.RULING_OUT
        return Stage.REPLACING if confirmation.launches else Stage.EXPLORING

    def next_launch(self, slot: str, slots: int, left: int) -> Launch | None:
        """Return what the idle `slot`, one of `slots`, should run with `left` launches in the budget."""
        confirmation = self.confirmation
        if left <= 0 or (self.goal.mode == "search" and not self._searches):
            return None
        if confirmation.candidate and not confirmation.failure:  # even a refuted one gets its least pairs
            launch = pairs.next_launch(confirmation, slot, slots, left, self._min_gain)
            if launch or any(probe.outcome == "running" for probe in confirmation.launches):
                return launch
        if self.stage in (Stage.CONFIRMING, Stage.DONE):
            return None
        with _THREADS.limit(limits=1, user_api="blas"):
            if self.stage is Stage.EXPLORING:
                launch = self._within_layout._explore(slot, left) if self.goal.explores else None
                if launch and (settled := self.domain.settled):
                    phase = "race" if launch.phase == "baseline" else launch.phase
                    return replace(launch, phase=phase, flags=settled | launch.flags)
                if launch or self._running:  # one of those may be the winner
                    return launch
            return self._confirm_or_rule_out(slot, slots, left)

    def winning_layout(self, slot: str, left: int) -> Config | None:
        """Return the layout to go on with, once it is time to search the other flags. {} is the job's own."""
        if not (self.domain.has_sequel and self.goal.explores):  # a stop leaves the layout open
            return None
        if self._running or self.stage is not Stage.EXPLORING:
            return None
        with _THREADS.limit(limits=1, user_api="blas"):
            return None if self._explore(slot, left) else self._nominee() or {}

    def conclusion(self) -> Conclusion:
        """Return the verdict that the probes support, with each flag's effect."""
        with _THREADS.limit(limits=1, user_api="blas"):
            confirmation = self.confirmation
            if self.stage not in (
                Stage.CONFIRMING,
                Stage.DONE,
            ):  # there may be a candidate with no launch yet
                is_named = self.stage is not Stage.RULING_OUT and not confirmation.tested
                if flags := (self._nominee() if is_named else None) or self._leading():
                    confirmation = Confirmation(self.probes, self.round, flags)
            found = self._bounds if self._searches else None
            conclusion = verdict.conclude(confirmation, found, self.goal.standard)
            return (
                verdict.with_effects(conclusion, self._effects(conclusion))
                if conclusion.flags
                else conclusion
            )

    @property
    def _min_gain(self) -> float:
        return self.goal.standard.min_gain

    @property
    def _searches(self) -> bool:
        return self.goal.mode == "search" and bool(self.domain.dimensions or self.domain.settled)

    @cached_property
    def _within_layout(self) -> "Planner":
        """The study of the other flags, which has only the launches of the settled layout, less its flags."""
        if (settled := self.domain.settled) is None:
            return self
        names = {dimension.name for dimension in self.domain.dimensions}
        probes, screens = (
            [
                replace(probe, flags={name: probe.flags[name] for name in probe.flags if name not in settled})
                for probe in launches
                if probe.flags.items() >= settled.items() and probe.flags.keys() <= {*names, *settled}
            ]
            for launches in (self.probes, self.screens)
        )
        elsewhere = len(counted(self.probes)) - len(counted(probes))
        return Planner(replace(self.domain, settled=None), self.goal, probes, self.round, elsewhere, screens)

    @cached_property
    def _screening(self) -> Screening:
        return Screening(self._allowed, self.probes, self.screens)

    @property
    def _running(self) -> list[Probe]:
        return [probe for probe in self.probes if probe.outcome == "running"]

    @property
    def _is_racing(self) -> bool:
        """Whether this round has turned to its favourite. A `race` with a label has another purpose."""
        own = (probe for probe in self.probes if probe.flags and probe.round == self.round)
        return any(probe.phase == "simplify" or (probe.phase == "race" and not probe.label) for probe in own)

    @cached_property
    def _allowed(self) -> Domain:
        """The domain, in which a value that failed alone is not allowed beside another flag."""
        refused, allows = Failures(self.probes).refused(), self.domain.allows
        return replace(
            self.domain, allows=lambda c: (len(c) < 2 or refused.isdisjoint(c.items())) and allows(c)
        )

    @cached_property
    def _bounds(self) -> list[Bound]:
        """A confirmation's opening baseline is left out of these, lest it change the candidate."""
        if self.domain.settled:  # no launch has set one of the other flags in the job's own layout
            return [Bound(self.domain.settled)]
        tested = self.confirmation.tested
        probes = self._within_layout.probes
        kept = [p for p in probes if tested or p.phase != "confirm" or p.round != self.round]
        return bounds(self._allowed, kept, tested)

    @property
    def _before_confirming(self) -> list[Probe]:
        """The probes less this round's confirmed costs, so that every slot names the same candidate."""
        ended = (probe for probe in self.probes if probe.outcome != "running")
        return [p for p in ended if not (p.phase == "confirm" and p.round == self.round and p.cost)]

    def _explore(self, slot: str, left: int) -> Launch | None:
        """Return the next launch before the confirmation, or None if this slot is to explore no more."""
        probes, grid, min_gain = self.probes, Grid(self._allowed), self._min_gain
        total = self.elsewhere + launches_spent([*probes, *self.screens]) + left
        most = max(_LAYOUT_SHARE * total, _LEAST_LAYOUTS) if self.domain.has_sequel else math.inf
        if not grid.dimensions or sum(bool(probe.flags) for probe in counted(probes)) >= most:
            return None
        working = len({probe.slot for probe in (*probes, *self.screens) if probe.outcome == "running"})
        newcomer = working > 0 and all(probe.slot != slot for probe in probes)
        if newcomer and working >= allocation.most_slots(total):  # before any model: such slots keep asking
            return None
        if self.domain.has_copy and self.goal.sampler in (None, samplers.OURS) and not self._is_racing:
            spare = left - 2 * allocation.least_pairs(total)
            if launch := self._screening.next_launch(slot, spare, min_gain, self._rng()):
                return launch
        surrogate = self._screening.surrogate(grid, probes)
        spare = left - allocation.reserve(surrogate, probes, total, min_gain, self.round)
        if spare <= 0:
            return None
        if reason := allocation.baseline_due(surrogate, probes, slot, total, spare):
            return None if newcomer and working >= spare else Launch("baseline", {}, label=reason)
        for flags in Failures(probes).to_retry():
            is_possible = grid.decode(grid.nearest(flags)) == flags and grid.domain.allows(flags)
            if is_possible and all(probe.flags != flags for probe in self._running):
                return Launch("race", flags, label="repeats a crash that may be chance")
        racing = max(allocation.race_launches(total) - surrogate.races_less, 0)
        raced = len(counted(p for p in probes if p.phase in ("race", "simplify") and p.round == self.round))
        if spare > racing or len(surrogate.observed.tried) < 3:
            if launch := priors.next_launch(surrogate, probes, total):
                return launch
            proposal = samplers.propose(self.goal.sampler, surrogate, self._rng(), spare, total)
            screened = self._screening.trusted_launches
            if proposal and not allocation.should_stop_exploring(
                surrogate, proposal, min_gain, screened, racing=self._is_racing
            ):
                return Launch("explore", grid.decode(proposal.row))
        if not surrogate.ran - surrogate.failed or (spare > racing and raced >= max(racing, _LEAST_RACE)):
            return None
        if not (chosen := candidate.next_race_launch(surrogate)):
            return None
        row, without = chosen
        label = f"without {', '.join(without)}" if without else ""
        return Launch("simplify" if without else "race", grid.decode(row), label=label)

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.goal.seed % 2**64, len(self.probes) + len(self.screens)])

    def _confirm_or_rule_out(self, slot: str, slots: int, left: int) -> Launch | None:
        tested = self.confirmation.tested
        may_confirm = len(tested) < _MOST_CANDIDATES and left >= 2 * LEAST_PAIRS - 1
        flags = (
            self._nominee() if self.stage is not Stage.RULING_OUT and (may_confirm or not tested) else None
        )
        if flags is None:
            flags = self._leading()
            if flags is None or not (may_confirm or (self.confirmation.launches and not tested)):
                return self._narrowing(slot, left) if self.goal.explores else None
            if any(probe.phase != "confirm" for probe in self._running):
                return None
        return pairs.next_launch(
            Confirmation(self.probes, self.round, flags), slot, slots, left, self._min_gain
        )

    def _nominee(self) -> Config | None:
        """Return the candidate that a surrogate names. A failed one with an idle flag added is none."""
        if (settled := self.domain.settled) is not None:
            beside = self._within_layout._nominee() if self.domain.dimensions else None
            untested = (
                flags
                for flags in (settled | (beside or {}), settled)
                if flags not in self.confirmation.tested
            )
            return next(untested, None) or None
        failed, allows = self.confirmation.tested, self._allowed.allows
        grid = Grid(
            replace(self._allowed, allows=lambda c: allows(c) and all(f.items() - c.items() for f in failed))
        )
        surrogate = self._screening.surrogate(grid, self._before_confirming, thorough=True)
        row = candidate.winner(surrogate, self._min_gain)
        return None if row is None else grid.decode(self._unless_unsettled(surrogate, row))

    def _unless_unsettled(self, surrogate: Surrogate, row: Rows) -> Rows:
        """Return the candidate that the last round left unconfirmed, if it still seems faster than `row`.

        The study was extended to settle that one, and noise makes the model prefer a smaller preset.
        """
        before, grid = Confirmation(self.probes, self.round - 1), surrogate.grid
        if not before.stands(self._min_gain) or before.confirms(self._min_gain):
            return row
        if (held := grid.encode(before.candidate)) is None or not grid.allows(held):
            return row
        own, other = surrogate.predicted(np.array([held, row]))
        return held if other - own > math.log1p(self._min_gain) else row

    def _leading(self) -> Config | None:
        """Return the value with the largest clear gain that is worth having, if there is one."""
        leading = [
            bound for bound in self._bounds if bound.leads and bound.gain >= math.log1p(self._min_gain)
        ]
        return max(leading, key=lambda bound: bound.gain).flags if leading else None

    def _narrowing(self, slot: str, left: int) -> Launch | None:
        """Return a launch for the value that may hide the largest gain, or None if none hides much."""
        if self.domain.settled:
            return None
        running = [probe.flags for probe in self._running]
        has_level = any(
            p.slot == slot and not p.flags and p.cost and p.phase != "confirm" for p in self.probes
        )
        if running and not has_level:  # a further slot would cost a baseline
            return None
        tried = [probe.flags for probe in counted(self.probes)]
        if self.domain.layouts and has_level and (untried := sum(b.flags not in tried for b in self._bounds)):
            layout = self._untried_layout(least_gain=0 if untried <= left else self._min_gain / 10)
            return None if layout is None else Launch("explore", layout, label=RULING_OUT)
        for bound in self._bounds:
            flags = {} if bound.needs_baseline or not has_level else bound.flags
            if bound.most >= missable(self._min_gain) and flags not in running:
                # Launches that give no cost narrow nothing, and must not go on for ever.
                latest = [p for p in counted(self.probes) if p.flags == flags][-_MOST_FUTILE:]
                if len(latest) < _MOST_FUTILE or any(probe.cost for probe in latest):
                    return Launch("race" if flags else "baseline", flags, label=RULING_OUT)
        return None

    def _untried_layout(self, least_gain: float) -> Config | None:
        """Return a layout that has not been launched, if one is expected to gain so much."""
        surrogate = self._screening.surrogate(Grid(self._allowed), self.probes)
        proposal = surrogate.propose(self._rng(), 1, len(self.probes))
        is_worth = proposal and proposal.expected_improvement >= least_gain
        return surrogate.grid.decode(proposal.row) if proposal and is_worth else None

    def _effects(self, conclusion: Conclusion) -> tuple[Effect, ...]:
        """Return each flag's effect, as the surrogate estimates it."""
        flags, speedup = conclusion.flags, conclusion.speedup
        effects: tuple[Effect, ...] = ()
        if self.domain.settled is not None:
            return () if self.domain.settled else self._within_layout._effects(conclusion)
        if self._searches and (len(self.domain.dimensions) > 1 or not speedup):
            surrogate = self._screening.surrogate(Grid(self._allowed), self._before_confirming, thorough=True)
            if surrogate.ran - surrogate.failed:
                effects = candidate.effects(surrogate, surrogate.grid.nearest(flags))
        if len(flags) == 1 and speedup:  # the confirmation is this flag's own measurement
            return (Effect(next(iter(flags)), speedup, True, effects[0].alternatives if effects else {}),)
        return effects
