"""This surrogate credits each value by the part of the step that it changes, and lets the step time judge.

    part k = its baseline + sum_p x_p (a_pk + h_pk) + noise
    step   = its baseline + sum_p x_p (sum_k a_pk + r_p) + sum_k link_k(change in part k) + noise

x_p is the presence of a pattern of settings. a is its effect on a part and so on the step, h an effect on a
timer that the step does not wait for, and r an effect that no timer shows. A link says that the step follows
a part only in part, or only upwards, as with communication that hides behind computation. Nearly all of
these are zero. An effect on a part that the flag declares is likely, any other is less so, and the launches
revise those odds. They also show each timer's noise, so one that predicts the step badly counts for little.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from autotune.search.grid import Floats, Grid, Rows
from autotune.search.models.base import Proposal, Surrogate
from autotune.search.models.parts import design, regression
from autotune.search.models.parts.belief import Belief
from autotune.search.models.parts.effects import Effects
from autotune.search.models.parts.figures import Figures
from autotune.search.models.parts.patterns import Patterns
from autotune.search.observations import Observations

_DRAWS = (8, 3)  # the chains and their sweeps,
_SCREENED_DRAWS = (16, 5)  # the same where a copy has left few doubts, which few draws would miss,
_FINAL_DRAWS = (16, 10)  # and for a choice that is final
_FINAL_TRUST = 0.7  # which takes this share of the trust in a copy, so that the job must bear it out
_LEAST_SAVING = 0.0003  # a value must save this much log cost,
_IDLE_PENALTY = 0.0018  # up to this much more if it may do nothing,
_HARM_PENALTY = 0.035  # and this much if it may cost more than `_HARM`;
_SAVING_IN_NOISE = 0.2  # in a noisy job the first two are these shares of the noise
_IDLE_IN_NOISE = 0.8
_HARM = 0.002
_BLURRED = 0.01  # a timer that is noisier than this share of the step shows few effects,
_BLURRED_BESIDE_PRIORS = 0.005  # and beyond this the step time alone does better at combining priors


class Screened(NamedTuple):
    """What a small copy has shown. An effect on it is on the job too, times `scale`, with chance `trust`."""

    copy: "PartsSurrogate"
    scale: float
    trust: float


class PartsSurrogate(Surrogate):
    """Knows the flags well enough apart to recommend a combination that has not run."""

    caution = 0.0
    drift_checks = False
    spare_from = 24
    races_less = 1

    def __init__(
        self,
        grid: Grid,
        observed: Observations,
        parts: Sequence[str],
        *,
        thorough: bool = False,
        screened: Screened | None = None,
    ) -> None:
        super().__init__(grid, observed, thorough=thorough)
        self.parts, self._screened = parts, screened

    def propose(self, rng: np.random.Generator, left: int, total: int) -> Proposal | None:
        rows = list(self.observed.rows)
        if self._screened:
            copy = self._screened.copy
            rows += [self.grid.nearest(copy.grid.decode(row)) for row in copy.observed.rows]
        ran = np.asarray(self.grid.changed_values(self.grid.stack(rows)).any(axis=0))
        proposal = design.propose(self, self._belief, self._noise, ran, rng)
        return proposal and replace(proposal, regret=self._belief.regret())

    @property
    def is_informed(self) -> bool:
        """Whether most flags declare a part whose timer shows an effect, or is about as good as the step."""
        limit = max(_BLURRED_BESIDE_PRIORS if self.grid.advised.any() else _BLURRED, 2 * self.scatter) ** 2
        blurred = {part for part, noise in zip(self.parts, self._noise, strict=False) if noise > limit}
        lost = sum(blurred.issuperset(d.acts_on) for d in self.grid.dimensions if d.acts_on)
        return 2 * lost < len(self.grid.dimensions)

    def leaps(self, row: Rows) -> list[Rows]:
        return self._belief.with_pairs(row)

    def run_probability(self, rows: Rows) -> Floats:
        own = super().run_probability(rows)
        if not self._screened:
            return own
        copy, _, trust = self._screened
        on_copy = copy.run_probability(rows[:, [d in copy.grid.dimensions for d in self.grid.dimensions]])
        return own * np.where([row.tobytes() in self.ran for row in rows], 1, 1 - trust * (1 - on_copy))

    def predicted(self, rows: Rows) -> Floats:
        return np.asarray(self._belief.log_costs(rows).mean(axis=1))

    def log_cost_difference(self, rows: Rows, reference: Rows) -> tuple[Floats, Floats]:
        apart = self._belief.log_costs(rows) - self._belief.log_costs(reference[None])
        return apart.mean(axis=1), np.hypot(apart.std(axis=1), _LEAST_SAVING)

    @cached_property
    def scatter(self) -> float:
        return float(np.sqrt(self._noise[-1]))

    @cached_property
    def penalties(self) -> Floats:
        belief = self._belief
        helps = (belief.patterns.weights > 0) @ (belief.on_step < -_LEAST_SAVING) & (belief.alone <= 0)
        # The scatter is in baseline steps, so after a large gain it is a larger share of the step.
        noise = self.scatter / float(self._figures.values[:, -1].min())
        idling = max(_IDLE_PENALTY, _IDLE_IN_NOISE * noise) * (1 - helps.mean(axis=1))
        harming = _HARM_PENALTY * (belief.alone > _HARM).mean(axis=1)
        return np.asarray(max(_LEAST_SAVING, _SAVING_IN_NOISE * noise) + idling + harming)

    @cached_property
    def _figures(self) -> Figures:
        return Figures(self.grid, self.observed, self.parts)

    @cached_property
    def _effects(self) -> Effects:
        effects = Effects.of(Patterns.of(self.grid, self._figures.rows), self._figures)
        if not self._screened:
            return effects
        copy, scale, trust = self._screened
        # A change of so many percent in a part of the copy is one of as many in that part of the job.
        scales = np.tile(scale * self._figures.shares / copy._figures.shares, 2)
        found = replace(copy._effects, patterns=copy._effects.patterns.within(self.grid))
        draws = copy._fit[0][:, : len(found.direction)] * scales[found.direction]
        return effects.beside_copy(found, draws, trust * (_FINAL_TRUST if self.thorough else 1))

    @cached_property
    def _fit(self) -> tuple[Floats, Floats]:
        figures = self._figures
        columns, prior = self._effects.columns(figures)
        posed = regression.Regression(columns, (figures.values - figures.usual).ravel(), prior, figures.noise)
        usual = _SCREENED_DRAWS if self._screened else _DRAWS
        return regression.draw(posed, *(_FINAL_DRAWS if self.thorough else usual))

    @cached_property
    def _belief(self) -> Belief:
        return Belief.of(self._effects, self._figures.directions, self._fit[0])

    @cached_property
    def _noise(self) -> Floats:
        return self._figures.variances(self._fit[1])
