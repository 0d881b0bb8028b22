"""This surrogate starts from the formulas for a layout's step time, and lets the launches correct them.

    log cost = log(sum_k c_k T_k) + g(place) + e + noise

T_k are the formulas' terms, and each factor c_k is log-normal: a link may be ten times slower than its maker
says. The factors are drawn, and each draw is weighted by how well it explains the launches. g is a Gaussian
process, for errors that nearby layouts share. e is a layout's own error. It has a heavy tail, since real
sweeps hold layouts that are several times slower than their neighbours.
"""

from functools import cached_property

import numpy as np
from scipy.special import softmax

from autotune.layout.step_time import DOUBT
from autotune.search.grid import Floats, Rows
from autotune.search.models.base import Proposal, Surrogate, expected_improvement

_DRAWS = 1024
_LEVEL = 1.0  # the deviations: of the formulas' error in all layouts alike,
_TREND = 0.02  # of its slope along each coordinate,
_SHARED = 0.06  # of what nearby layouts share,
_OWN = 0.03  # of e,
_USUAL_NOISE = 0.005  # and of a launch, until repeats show it
_REACH = 1.5  # the distance over which errors are shared
_FREEDOM = 3.0  # of the t distribution of e
_ROUNDS = 3
_CHANCE_POWER = 2.0


class LayoutSurrogate(Surrogate):
    """Layouts differ by tens of percent, so it spends few launches on the noise, and none on a race."""

    drift_checks = False
    noise_from = 20
    spare_from = 24
    races_less = 1
    combines = False

    @cached_property
    def _factors(self) -> Floats:
        normal = np.random.default_rng(0).standard_normal((_DRAWS // 2, len(DOUBT)))
        return np.asarray(np.exp(np.concatenate([normal, -normal]) * DOUBT).T)

    def _formulas(self, rows: Rows) -> Floats:
        """Return a (rows, draws) matrix of log cost over the baseline's."""
        logs = np.log(
            self.grid.predictions(np.concatenate([self.grid.baseline[None], rows])).seconds @ self._factors
        )
        return np.asarray(logs[1:] - logs[0])

    def _places(self, rows: Rows) -> Floats:
        """Return each layout's place, from the baseline's."""
        places = self.grid.predictions(np.concatenate([self.grid.baseline[None], rows])).places
        return np.asarray(places[1:] - places[0])

    def _kernel(self, one: Floats) -> Floats:
        """Return the prior covariance of g between some places and those of the layouts that have run."""
        other = self._places(self._launched[0])
        distance = np.sqrt(((one[:, None] - other) ** 2).sum(axis=2)) / _REACH
        return np.asarray(_LEVEL**2 + _TREND**2 * one @ other.T + _SHARED**2 * np.exp(-distance))

    @cached_property
    def _launched(self) -> tuple[Rows, Floats, Floats]:
        """Return the layouts that have run, the log cost of each, and its variance.

        A launch is disturbed only ever for the worse, so each layout counts by its lower median.
        """
        rows = np.unique(np.concatenate([self.grid.baseline[None], self.observed.rows]), axis=0)
        costs = [sorted(self.observed.costs_of(row)) or [0.0] for row in rows]
        middles = np.array([own[(len(own) - 1) // 2] for own in costs])
        return rows, middles, self.scatter**2 / np.array(list(map(len, costs)))

    @cached_property
    def _fit(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the draws' weights, each launched layout's variance of e, and K^-1 with its product by y."""
        rows, costs, noise = self._launched
        shared, residuals = self._kernel(self._places(rows)), costs[:, None] - self._formulas(rows)
        own = np.full(len(rows), _OWN**2)
        for remaining in reversed(range(_ROUNDS)):
            inverse = np.linalg.inv(shared + np.diag(own + noise))
            solved = inverse @ residuals
            weights = softmax(-(residuals * solved).sum(axis=0) / 2)
            if remaining:  # a t distribution is a normal one whose variance follows the error
                squares = (own[:, None] * solved) ** 2 @ weights + own - own**2 * inverse.diagonal()
                own = (_FREEDOM * _OWN**2 + squares) / (_FREEDOM + 1)
        return weights, own, inverse, solved

    def _posterior(self, rows: Rows) -> tuple[Floats, Floats]:
        """Return the mean and the variance of each row's log cost."""
        weights, own, inverse, solved = self._fit
        is_same = (rows[:, None] == self._launched[0]).all(axis=2)
        places = self._places(rows)
        across = self._kernel(places) + is_same * own
        means = self._formulas(rows) + across @ solved
        prior = _LEVEL**2 + _TREND**2 * (places**2).sum(axis=1) + _SHARED**2
        prior += np.where(is_same.any(axis=1), is_same @ own, _OWN**2)
        mean = means @ weights
        variance = prior - ((across @ inverse) * across).sum(axis=1) + (means - mean[:, None]) ** 2 @ weights
        return mean, variance.clip(min=1e-10)

    def predicted(self, rows: Rows) -> Floats:
        return self._posterior(rows)[0]

    def log_cost_difference(self, rows: Rows, reference: Rows) -> tuple[Floats, Floats]:
        means, variances = self._posterior(np.concatenate([reference[None], rows]))
        return means[1:] - means[0], np.sqrt(variances[1:] + variances[0])

    def propose(self, rng: np.random.Generator, left: int, total: int) -> Proposal | None:
        """Return the layout with the most expected improvement, counting its chance of fitting."""
        grid, observed = self.grid, self.observed
        every = (grid.encode(layout) for layout in grid.domain.layouts)
        rows = grid.stack(row for row in every if row is not None and row.tobytes() not in observed.tried)
        if not len(rows):
            return None
        mean, variance = self._posterior(rows)
        best = self.predicted(np.concatenate([self._launched[0], observed.pending])).min()
        gain = expected_improvement(best - mean, np.sqrt(variance))
        chance = self.run_probability(rows)
        order = np.argsort(-gain * chance**_CHANCE_POWER, kind="stable")
        chosen = next((index for index in order if grid.allows(rows[index])), None)
        return None if chosen is None else Proposal(rows[chosen], float(gain[chosen] * chance[chosen]))

    @property
    def scatter(self) -> float:
        return max(self.observed.noise or 0, _USUAL_NOISE)

    @property
    def penalties(self) -> Floats:
        return np.zeros(self.grid.sizes.sum())
