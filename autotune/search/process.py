"""A Gaussian process over flags, averaged over which of them matter.

One fitted set of weights is far too sure of itself after a few dozen probes. A short Markov chain draws
several sets instead, under a prior in which a flag has either no weight at all or a log-normal one.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from autotune.search.grid import Floats, Grid, Rows, distances

_WEIGHT = (math.log(0.15), 1.1)
"""Mean and deviation of the log weight of a flag that matters."""
_MATTERS = (2.0, 4.0)
"""The beta prior on the share of flags that matter."""
_SCALES = np.log([0.7, 0.6, 0.08, 0.003])
"""Prior medians of the variances: interactions, main effects, noise and drift."""
_SCALE_SPREADS = np.array([1.0, 1.2, 1.8, 2.0])
_LEAST_NOISE = 1e-4
_SLOW_SHARE = 0.04
_SLOW_VARIANCE = 4.0
_DRIFT_PROBES = 40
_BURN_IN = 4
_LEAST_VISITS = 20
_SWEEP_WORK = 120_000
"""With many flags and observations, a sweep after the first visits only a sample of the flags."""

Shape = tuple[tuple[int, bool, int | None], ...]


@dataclass(frozen=True, eq=False)
class Data:
    """Values of about unit deviation. Equal if their contents are, so that a fit can be remembered."""

    shape: Shape
    promise: Floats
    rows: Rows
    values: Floats
    slots: Rows | None = None
    """None for values that are not timings, which know no slots, drift or slow launches."""
    numbers: Rows | None = None
    noise_share: Floats | None = None
    """How much of the noise variance each value has."""

    def _key(self) -> tuple[object, ...]:
        arrays = (self.promise, self.rows, self.values, self.slots, self.numbers, self.noise_share)
        return (self.shape, *(None if array is None else array.tobytes() for array in arrays))

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self._key() == other._key()


@lru_cache(maxsize=4)
def _tables(shape: Shape) -> list[Floats]:
    return [distances(*flag) for flag in shape]


class _Covariance:
    """Between the observations, for any weights and scales."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.count = count = len(data.values)
        self.timed = data.slots is not None
        self.noise = np.eye(count) if data.noise_share is None else np.diag(data.noise_share)
        self.drift = np.zeros((count, count))
        if data.slots is not None and data.numbers is not None:
            # The error in a slot's baseline is shared by every cost that was taken relative to it.
            self.noise += data.slots[:, None] == data.slots
            self.drift = np.exp(-np.abs(data.numbers[:, None] - data.numbers) / _DRIFT_PROBES)

    @cached_property
    def by_flag(self) -> Floats:
        columns = zip(_tables(self.data.shape), self.data.rows.T, strict=True)
        return np.array([table[column][:, column] for table, column in columns])

    def distance(self, weights: Floats) -> Floats:
        flat: Floats = weights @ self.by_flag.reshape(len(weights), -1)
        return flat.reshape(self.count, self.count)

    def nuisance(self, scales: Floats, slow: Floats) -> Floats:
        matrix: Floats = (scales[2] + _LEAST_NOISE) * self.noise + scales[3] * self.drift + 1
        matrix.flat[:: self.count + 1] += slow
        return matrix

    def factor(self, distance: Floats, total: float, scales: Floats, nuisance: Floats) -> Floats:
        matrix = _signal(distance, total, scales[0], scales[1])
        matrix += nuisance
        lower: Floats = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1, clean=0)[0]
        return lower

    def likelihood(self, distance: Floats, total: float, scales: Floats, nuisance: Floats) -> float:
        lower = self.factor(distance, total, scales, nuisance)
        white = blas.dtrsv(lower, self.data.values, lower=1)
        return float(-0.5 * white.dot(white) - np.log(lower.diagonal()).sum())

    def slow_launches(self, lower: Floats, slow: Floats, rng: np.random.Generator) -> Floats:
        """Draws the extra variance of each launch, from how far it lies above what the others predict."""
        inverse = np.tril(lapack.dtrtri(lower, lower=1)[0])
        precision = (inverse**2).sum(axis=0)
        residual = inverse.T @ (inverse @ self.data.values) / precision
        usual = np.maximum(1 / precision - slow, _LEAST_NOISE)
        wide = usual + _SLOW_VARIANCE
        odds = residual**2 / 2 * (1 / usual - 1 / wide) + np.log(2 * _SLOW_SHARE * np.sqrt(usual / wide))
        return np.where((residual > 0) & (odds > rng.logistic(size=self.count)), _SLOW_VARIANCE, 0.0)


def _signal(
    distance: Floats, total: float | Floats, joint: float | Floats, additive: float | Floats
) -> Floats:
    matrix = np.exp(-distance)
    matrix *= joint
    matrix += additive * (total - distance)
    return matrix


@lru_cache(maxsize=8)
def draw(data: Data, draws: int, chains: int = 1) -> tuple[Floats, Floats]:
    """Weights and scales from their posterior, one row a draw."""
    rng = np.random.default_rng(len(data.values))
    covariance = _Covariance(data)
    burn_in = _BURN_IN if chains == 1 else 2 * _BURN_IN
    drawn = [state for _ in range(chains) for state in _chain(covariance, burn_in + draws, rng)[burn_in:]]
    return np.array([weights for weights, _ in drawn]), np.array([scales for _, scales in drawn])


def _chain(covariance: _Covariance, sweeps: int, rng: np.random.Generator) -> list[tuple[Floats, Floats]]:
    data = covariance.data
    flags = len(data.shape)
    weights = np.full(flags, min(math.exp(_WEIGHT[0]), 2 / flags))
    scales, slow = np.exp(_SCALES), np.zeros(covariance.count)
    log_promise = np.log(data.promise).tolist()
    visits = max(_LEAST_VISITS, _SWEEP_WORK // covariance.count**2)
    drawn = []
    for sweep in range(sweeps):
        distance, total = covariance.distance(weights), float(weights.sum())
        if covariance.timed:
            lower = covariance.factor(distance, total, scales, covariance.nuisance(scales, slow))
            slow = covariance.slow_launches(lower, slow, rng)
        nuisance = covariance.nuisance(scales, slow)
        current = covariance.likelihood(distance, total, scales, nuisance)

        for which in (2, 0, 1, 3) if covariance.timed else (2, 0, 1):
            trial = scales.copy()
            trial[which] *= math.exp(0.8 * rng.standard_normal())
            before, after = (np.log([scales[which], trial[which]]) - _SCALES[which]) / _SCALE_SPREADS[which]
            changed = covariance.nuisance(trial, slow) if which > 1 else nuisance
            proposed = covariance.likelihood(distance, total, trial, changed)
            if proposed - current + (before**2 - after**2) / 2 > -rng.exponential():
                scales, nuisance, current = trial, changed, proposed

        active = int(np.count_nonzero(weights))
        fresh = rng.lognormal(*_WEIGHT, flags).tolist()
        coins, thresholds = rng.random(flags).tolist(), rng.exponential(size=flags).tolist()
        for flag in rng.permutation(flags)[: visits if sweep else flags].tolist():
            old = float(weights[flag])
            others = active - (old > 0)
            # The 2 makes up for a weight being switched on every time, but off only every other time.
            odds = log_promise[flag] + math.log(
                (others + _MATTERS[0]) / (flags - 1 - others + _MATTERS[1]) / 2
            )
            if old == 0:
                new, prior = fresh[flag], odds
            else:
                new, prior = (0.0, -odds) if coins[flag] < 0.5 else (fresh[flag], 0.0)
            moved = distance + (new - old) * covariance.by_flag[flag]
            proposed = covariance.likelihood(moved, total + new - old, scales, nuisance)
            if proposed - current + prior > -thresholds[flag]:
                weights[flag], distance, total, current = new, moved, total + new - old, proposed
                active = others + (new > 0)
        drawn.append((weights.copy(), scales))
    return drawn


class Process:
    """The posterior under each draw. Results have one row a draw."""

    def __init__(self, grid: Grid, data: Data, weights: Floats, scales: Floats, unmeasured: Rows) -> None:
        """The `unmeasured` rows have no value, but settle the doubt around them as if they had."""
        self.weights, self.scales = weights, scales
        self._tables = _tables(grid.shape)
        self._offsets = grid.offsets
        self._total = weights.sum(axis=1)[:, None, None]
        self._joint, self._additive = scales[:, 0, None, None], scales[:, 1, None, None]
        rows = np.concatenate([data.rows, unmeasured])
        to_rows = np.concatenate(
            [table[:, column] for table, column in zip(self._tables, rows.T, strict=True)]
        )
        self._to_rows = np.repeat(weights, grid.sizes, axis=1)[:, :, None] * to_rows

        count, covariance = len(data.values), _Covariance(data)
        rng, slow = np.random.default_rng(count), np.zeros(count)
        self._inverses = self._cross(rows)
        self._white = np.zeros((len(weights), len(rows), 1))
        for index, matrix in enumerate(self._inverses):
            measured = matrix[:count, :count]
            measured += covariance.nuisance(scales[index], np.zeros(count)) - 1
            for _ in range(covariance.timed * ((index == 0) + (index % 4 == 0))):
                slow = covariance.slow_launches(
                    lapack.dpotrf(measured + np.diag(slow), lower=1)[0], slow, rng
                )
            matrix.flat[:: len(rows) + 1] += np.append(
                slow, [scales[index, 2] + _LEAST_NOISE] * len(unmeasured)
            )
            inverse = lapack.dtrtri(lapack.dpotrf(matrix, lower=1)[0], lower=1)[0]
            self._white[index, :count, 0] = inverse[:count, :count] @ data.values
            self._inverses[index] = inverse.T
        self._coefficients = self._inverses @ self._white

    def mean(self, rows: Rows) -> Floats:
        return np.asarray(self._cross(rows) @ self._coefficients)[..., 0]

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        """Mean and variance, free of noise. The search spends its time here, so in single precision."""
        to_rows, total, joint, additive, inverses, values = self._single
        distance = self._choices(rows).astype(np.float32) @ to_rows
        white = (_signal(distance, total, joint, additive) + 1) @ inverses
        prior = (self._joint + self._additive * self._total + 1)[..., 0]
        return (white @ values)[..., 0].astype(float), _less(prior, white)

    def contrast(self, rows: Rows, reference: Rows) -> tuple[Floats, Floats]:
        """Mean and variance of each row's value less the reference's."""
        cross = self._cross(np.concatenate([reference[None], rows]))
        white = (cross[:, 1:] - cross[:, :1]) @ self._inverses
        flags = zip(self._tables, reference, rows.T, strict=True)
        distance = self.weights @ np.array([table[value, column] for table, value, column in flags])
        prior = 2 * (self._joint[..., 0] * (1 - np.exp(-distance)) + self._additive[..., 0] * distance)
        return (white @ self._white)[..., 0], _less(prior, white)

    @cached_property
    def _single(self) -> list[NDArray[Any]]:
        parts = (self._to_rows, self._total, self._joint, self._additive, self._inverses, self._white)
        return [part.astype(np.float32) for part in parts]

    def _choices(self, rows: Rows) -> Floats:
        chosen = np.zeros((len(rows), self._to_rows.shape[1]))
        chosen[np.arange(len(rows))[:, None], rows + self._offsets] = 1
        return chosen

    def _cross(self, rows: Rows) -> Floats:
        return _signal(self._choices(rows) @ self._to_rows, self._total, self._joint, self._additive) + 1


def _less(prior: Floats, white: Floats) -> Floats:
    """The variance that the observations leave."""
    left: Floats = np.maximum(prior - np.einsum("smn,smn->sm", white, white), 1e-9)
    return left
