"""A Gaussian process over configurations, for jobs that show nothing but their cost.

    y = f(x) + constant + slot error + drift + noise,    f ~ GP(m, k)
    k(x, x') = interaction * exp(-d) + main * (sum(w) - d),    d = sum_j w_j d_j(x_j, x'_j)

x is a configuration, y its transformed log cost, w_j the weight of flag j, d_j a distance between that flag's
values, and m(x) = sum_j sqrt(w_j) prior_mean(x_j). MCMC draws the weights and variances. The constants of
`search/` were tuned on benchmarks or guessed, and none on a GPU job: docs/method.md says which, with sources.
"""

from functools import cached_property

import numpy as np

from autotune.evidence import noise
from autotune.search.grid import Floats, Rows
from autotune.search.models.base import Proposal, Surrogate
from autotune.search.models.gp import acquisition, mcmc
from autotune.search.models.gp.kernel import TrainingSet
from autotune.search.models.gp.posterior import Posterior

_MOST_FITTED = 120  # the observations that a chain sees; its time grows with the cube of this
_MOST_KEPT = 300
_DRAWS = 5
_RESTART = 8  # a chain takes a step with each observation, and restarts after so many, so resuming is quick
_FINAL_CHAINS = 3
_FINAL_DRAWS = (9, 24)
_FINAL_WORK = 56_000  # draws times flags times observations, in each final chain
_FINAL_STRIDE = 3  # telling which flags are idle takes many draws, but predicting needs only every third
_USUAL_NOISE = 0.01
_NOISE_OFFSET = 10.0  # the transform's offset is this many deviations of noise,
_GAIN_OFFSET = 0.3  # or this share of the gain if that is more
_SLOW_LAG = 0.4  # the log cost that a disturbance may well add to a launch
_GAIN_PENALTY = 0.007  # a flag's usual sparsity penalty is this share of the gain,
_MOST_PENALTY = 0.005  # up to this log cost (or more in a noisy study),
_NOISE_PENALTY = 0.035  # and at least this share of the noise
_SURE_PENALTY = 0.4  # the multiple of the usual penalty for a flag that surely matters
_IDLE_PENALTY = 4.4  # the further multiple for one that surely does not


class CostTransform:
    """This maps log cost c to y, a scaled log(offset + c - best), which is finest among the leaders."""

    def __init__(self, costs: Floats, scatter: noise.Noise) -> None:
        self._best, median = float(costs.min()), float(np.median(costs))
        deviation = (scatter + noise.Noise(_USUAL_NOISE**2, 1)).deviation or _USUAL_NOISE
        self._offset = max(_NOISE_OFFSET * deviation, _GAIN_OFFSET * (max(median, 0) - self._best))
        self._middle = self._offset + median - self._best
        self._unit = 1.0
        self._unit = max(float(self.apply(costs).std()), 0.1)

    def apply(self, costs: Floats) -> Floats:
        lag = np.maximum(costs - self._best, 0)
        return np.asarray(np.log((self._offset + lag) / self._middle) / self._unit)

    def undo(self, values: Floats) -> Floats:
        return self._best - self._offset + self.slope(values) / self._unit

    def slope(self, values: Floats) -> Floats:
        """Return the log cost per unit of y at each value."""
        return np.asarray(self._unit * self._middle * np.exp(np.minimum(values * self._unit, 10)))


class GpSurrogate(Surrogate):
    """Learns one number from each launch, so it recommends only what is close to a launch that has run."""

    def propose(self, rng: np.random.Generator, left: int, total: int) -> Proposal | None:
        return acquisition.propose(self, self.cost, self.slope, rng, left, total)

    @cached_property
    def transform(self) -> CostTransform:
        return CostTransform(self.observed.costs, self.observed.scatter)

    @cached_property
    def cost(self) -> Posterior:
        draws = self._draws[::_FINAL_STRIDE] if self.thorough else self._draws
        data = self._data(len(self.observed.costs), _MOST_KEPT)
        return Posterior(self.grid, data, draws, self.observed.pending)

    @cached_property
    def _draws(self) -> list[mcmc.Draw]:
        count = len(self.observed.costs)
        if self.thorough:
            data = self._data(count, _MOST_FITTED)
            each = int(np.clip(_FINAL_WORK // data.rows.size, *_FINAL_DRAWS))
            chains = min(_FINAL_CHAINS, len(self.grid.sizes))  # they differ in which flags they credit
            return [draw for seed in range(chains) for draw in mcmc.run(data, each, seed=seed)]
        stride = 1 if count < _MOST_FITTED else 4
        start = max(count - count % (_RESTART * stride), min(count, 4))
        draws = list(mcmc.run(self._data(start, _MOST_FITTED), _DRAWS))
        for seen in range(start + stride, count + 1, stride):
            draws += mcmc.run(self._data(seen, _MOST_FITTED), 1, draws[-1])
        return draws[-_DRAWS:]

    def _data(self, count: int, most: int) -> TrainingSet:
        """Return at most `most` of the first `count` observations, transformed without the later ones."""
        grid, observed = self.grid, self.observed
        transform = CostTransform(observed.costs[:count], observed.scatter)
        kept = _thin(observed.costs[:count], most)
        values = transform.apply(observed.costs[kept])
        slow = np.minimum((values - transform.apply(observed.costs[kept] - _SLOW_LAG)) ** 2, 4) + 1e-3
        rows, slots, numbers = observed.rows[kept], observed.slots[kept], observed.numbers[kept]
        prior_means = grid.prior_mean[rows + grid.offsets]
        return TrainingSet(grid.shape, grid.promise, prior_means, rows, values, slots, numbers, slow)

    @cached_property
    def _idle(self) -> Floats:
        """Return, for each flag, the probability that it does nothing."""
        return np.asarray(np.mean([draw.weights == 0 for draw in self._draws], axis=0))

    def predicted(self, rows: Rows) -> Floats:
        """Return the log cost that is expected of each configuration."""
        return self.transform.undo(self.cost.mean(rows).mean(axis=0))

    def log_cost_difference(self, rows: Rows, reference: Rows) -> tuple[Floats, Floats]:
        """Return the mean and standard error of each row's log cost less the reference's."""
        mean, variance = self.cost.contrast(rows, reference)
        middle, spread = mean.mean(axis=0), np.sqrt(variance.mean(axis=0) + mean.var(axis=0))
        level = self.cost.mean(reference[None]).mean(axis=0)
        low, at, high = (self.transform.undo(level + middle + step * spread) for step in (-1, 0, 1))
        return at - self.transform.undo(level), (high - low) / 2

    @cached_property
    def slope(self) -> float:
        """Return the log cost per unit of y at the leader."""
        leader = self.ranked[:1] if len(self.ranked) else self.grid.baseline[None]
        return float(self.transform.slope(self.cost.mean(leader).mean(axis=0))[0])

    @cached_property
    def scatter(self) -> float:
        """Return the deviation of log cost that the model cannot explain."""
        return float(np.sqrt(self.cost.noise.mean())) * self.slope

    @cached_property
    def penalties(self) -> Floats:
        """Return the log cost that each value must save to be kept. It is more if its flag may be idle."""
        most = max(_MOST_PENALTY, 0.3 * self.scatter)
        least = max(_NOISE_PENALTY * self.scatter, noise.FLOOR)
        # With little data, every flag looks as if it may do nothing, and that says little.
        coverage = float(np.clip(len(self.observed.costs) / self.grid.alternatives, 0.6, 2.5))
        usual = max(min(_GAIN_PENALTY * self.best_gain, most), least)
        return np.repeat(usual * (_SURE_PENALTY + _IDLE_PENALTY * coverage * self._idle**3), self.grid.sizes)


def _thin(values: Floats, most: int) -> Rows:
    """Return at most `most` indices: half for the lowest values, and half spread evenly over the rest."""
    if len(values) <= most:
        return np.arange(len(values))
    order = np.argsort(values, kind="stable")
    rest = np.sort(order[most // 2 :])
    spread = rest[np.linspace(0, len(rest) - 1, most - most // 2).astype(int)]
    return np.sort(np.concatenate([order[: most // 2], spread]))
