"""This module predicts whether a configuration fits in memory, from the peaks and the failures so far.

    load = log(peak / capacity) = w_0 + w_f . f + sum_s x_s w_s + sum_jk u_j u_k v_jk + noise

Where formulas predict the memory, f holds their load, the share of activations in it, and the layout's place.
Any other flag that takes memory has a ladder of values, and x_s says whether the configuration has climbed
rung s of one. u_j is how far flag j has climbed in all. Two flags take more together than apart, as a larger
batch does with fewer recomputed layers, so v has a positive mean.

The weights are normal, and those of one ladder are alike, so its first rungs foretell the next. A launch that
reports its peak measures the load, one that only runs shows it to be below 0, and one that runs out of memory
shows it to be above. Those inequalities are folded in by matching moments (assumed density filtering).
"""

import itertools
import math

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_ndtr, ndtr

from autotune.records.config import Dimension
from autotune.search.grid import Floats, Grid, Mask, Rows
from autotune.search.observations import Observations

_BASELINE = (-0.5, 0.4)  # the prior mean and deviation of the baseline's load,
_LADDER = (0.12, 0.15)  # of what a flag's whole ladder adds, were its rungs independent,
_TOGETHER = (0.03, 0.05)  # and of what two ladders add on top
_RUNGS_ALIKE = 0.75  # the correlation of two rungs of one ladder
_FORMULAS = ((0.0, 0.25), (1.0, 0.1), (0.0, 0.3))  # the same for their bias, their load and their activations
_PLACE = (0.0, 0.03)
_NOISE = 0.02  # what the other flags and fragmentation do to the load
_MISFIT = 0.07  # and what another layout does beyond the formulas
_USABLE = 0.95  # the share of a GPU's memory that the allocator can have
_IMPLAUSIBLE = 0.03  # a failure that was less likely than this has another cause


class Memory:
    """`explained` marks those of the judged configurations whose failure the flags' memory accounts for."""

    def __init__(self, grid: Grid, observed: Observations) -> None:
        self._grid, self._capacity = grid, _USABLE * (grid.domain.memory_bytes or math.nan)
        self._has_formulas = bool(grid.domain.predict and grid.domain.memory_bytes)
        self._noise = _MISFIT if self._has_formulas and grid.domain.layouts else _NOISE
        ladders = {
            flag: _ladder(dimension)
            for flag, dimension in enumerate(grid.dimensions)
            if dimension.memory and not (dimension.is_predicted and self._has_formulas)
        }
        self._climbs = np.zeros((len(ladders), grid.sizes.sum()))
        self._rungs = np.zeros((0, grid.sizes.sum()))
        priors = [_BASELINE]
        if self._has_formulas:
            priors = [*_FORMULAS, *[_PLACE] * grid.predictions(grid.baseline[None]).places.shape[1]]
        means, blocks = [mean for mean, _ in priors], [np.diag([deviation**2 for _, deviation in priors])]
        for index, (flag, ladder) in enumerate(ladders.items()):
            rungs = np.zeros((len(ladder), grid.sizes.sum()))
            rungs[:, grid.offsets[flag] : grid.offsets[flag] + grid.sizes[flag]] = ladder
            height = np.abs(ladder.sum(axis=0)).max()
            self._rungs = np.concatenate([self._rungs, rungs])
            self._climbs[index] = rungs.sum(axis=0) / height
            alike = _RUNGS_ALIKE * grid.dimensions[flag].is_ladder
            means += [_LADDER[0] / height] * len(ladder)
            blocks.append(_LADDER[1] ** 2 / height * ((1 - alike) * np.eye(len(ladder)) + alike))
        self._pairs = np.array(list(itertools.combinations(range(len(ladders)), 2)), np.intp).reshape(-1, 2)
        self._mean = np.array(means + [_TOGETHER[0]] * len(self._pairs))
        self._covariance = block_diag(*blocks, _TOGETHER[1] ** 2 * np.eye(len(self._pairs)))

        features, loads = self._features(observed.judged), np.log(observed.peaks / self._capacity)
        is_measured = ~observed.failed & ~np.isnan(loads)
        for x, load in {
            x.tobytes(): (x, y) for x, y in zip(features[is_measured], loads[is_measured], strict=True)
        }.values():
            self._measured(x, min(load, -2 * _NOISE))
        for x in np.unique(features[~observed.failed & ~is_measured], axis=0):
            self._bounded(-x)
        self._fitted = self._demands(np.concatenate([grid.baseline[None], observed.judged[~observed.failed]]))
        self.explained: Mask = observed.out_of_memory & (
            self.run_probability(observed.judged) < 1 - _IMPLAUSIBLE
        )
        for x in features[self.explained]:
            self._bounded(x)

    def run_probability(self, rows: Rows) -> Floats:
        """Return the probability that each configuration fits. It is 1 if one that asks no less has."""
        features = self._features(rows)
        variance = ((features @ self._covariance) * features).sum(axis=1) + self._noise**2
        is_lower = np.any(np.all(self._demands(rows)[:, None] <= self._fitted + 1e-9, axis=2), axis=1)
        return np.where(is_lower, 1.0, ndtr(-features @ self._mean / np.sqrt(variance)))

    def _demands(self, rows: Rows) -> Floats:
        """Return quantities of which none can fall and the memory rise for it."""
        climbed = self._rungs[:, rows + self._grid.offsets].sum(axis=2).T
        return np.asarray(
            np.c_[climbed, self._grid.predictions(rows).bytes] if self._has_formulas else climbed
        )

    def _features(self, rows: Rows) -> Floats:
        values, formulas = rows + self._grid.offsets, np.ones((len(rows), 1))
        if self._has_formulas:
            predicted, start = self._grid.predictions(rows), self._grid.predictions(self._grid.baseline[None])
            total = predicted.bytes.sum(axis=1)
            activations = predicted.bytes[:, -1] / total - 0.5
            formulas = np.c_[
                formulas, np.log(total / self._capacity), activations, predicted.places - start.places
            ]
        climbs = self._climbs[:, values].sum(axis=2).clip(min=0)
        together = climbs[self._pairs[:, 0]] * climbs[self._pairs[:, 1]]
        return np.asarray(np.c_[formulas, self._rungs[:, values].sum(axis=2).T, together.T])

    def _measured(self, x: Floats, load: float) -> None:
        shared = self._covariance @ x
        variance = x @ shared + self._noise**2
        self._mean = self._mean + shared * (load - x @ self._mean) / variance
        self._covariance = self._covariance - np.outer(shared, shared) / variance

    def _bounded(self, x: Floats) -> None:
        """Learn that the weighted sum `x` is above 0."""
        shared = self._covariance @ x
        deviation = math.sqrt(x @ shared + self._noise**2)
        z = x @ self._mean / deviation
        ratio = math.exp(-(z**2) / 2 - log_ndtr(z)) / math.sqrt(2 * math.pi)
        self._mean = self._mean + shared * ratio / deviation
        self._covariance = self._covariance - np.outer(shared, shared) * ratio * (z + ratio) / deviation**2


def _ladder(dimension: Dimension) -> Floats:
    """Return a (rungs, values) matrix: 1 where a value has climbed a rung, and -1 where it has come down one.

    A flag whose values have no order has a rung for each.
    """
    count, baseline = len(dimension.values), dimension.values.index(dimension.baseline)
    if not dimension.is_ladder:
        return np.asarray(np.delete(np.eye(count), baseline, axis=0) * dimension.memory)
    above = np.arange(count) > np.arange(count - 1)[:, None]
    return np.asarray((above.astype(float) - above[:, [baseline]]) * dimension.memory)
