"""How the costs of launches vary together: through their flags, their slot, drift, noise and disturbances.

The search spends its time on these matrices, so they are in single precision.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import blas, lapack

from autotune.search.grid import Floats, Rows

Shape = tuple[tuple[int, bool, int | None], ...]
"""For each flag: its number of values, whether they are ordered, and which of them has no rank."""

LEAST_NOISE = 3e-4
_OWN_SHARE = 0.15
"""The part of an ordered value's effect that its neighbours say nothing about."""
_BENDS = 3.0
"""How soon, along an ordered flag's range, two values stop being alike."""
_SLOW_SHARE = 0.04
_DRIFT_PROBES = 40


@dataclass(frozen=True, eq=False)
class Data:
    """Values of about unit deviation. Equal if their contents are, so that a chain can be remembered."""

    shape: Shape
    promise: Floats
    leans: Floats
    """For each row and flag, the effect expected of its value if the flag has unit weight."""
    rows: Rows
    values: Floats
    slots: Rows
    numbers: Rows
    slack: Floats
    """The variance that each value has on top, if its launch was disturbed."""

    @cached_property
    def _key(self) -> tuple[object, ...]:
        arrays = (self.promise, self.leans, self.rows, self.values, self.slots, self.numbers, self.slack)
        return (self.shape, *(array.tobytes() for array in arrays))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self._key == other._key


class Covariance:
    """Between the observations, for any weights and scales."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.count = len(data.values)
        # The error in a slot's baseline is shared by every cost that was taken relative to it.
        self._noise = np.eye(self.count, dtype=np.float32) + (data.slots[:, None] == data.slots)
        self._drift = np.exp(-np.abs(data.numbers[:, None] - data.numbers) / _DRIFT_PROBES, dtype=np.float32)

    @cached_property
    def by_flag(self) -> Floats:
        columns = zip(distances(self.data.shape), self.data.rows.T, strict=True)
        return np.array([table.take(column, axis=1).take(column, axis=0) for table, column in columns])

    def distance(self, weights: Floats) -> Floats:
        flat: Floats = weights.astype(np.float32) @ self.by_flag.reshape(len(weights), -1)
        return flat.reshape(self.count, self.count)

    def nuisance(self, scales: Floats, slow: Floats) -> Floats:
        matrix: Floats = float(scales[2] + LEAST_NOISE) * self._noise + float(scales[3]) * self._drift + 1
        matrix.flat[:: self.count + 1] += slow
        return matrix

    def factor(self, distance: Floats, total: float, scales: Floats, nuisance: Floats) -> Floats:
        matrix = signal(distance, total, float(scales[0]), float(scales[1]))
        matrix += nuisance
        return cholesky(matrix)

    def likelihood(
        self, values: Floats, distance: Floats, total: float, scales: Floats, nuisance: Floats
    ) -> float:
        lower = self.factor(distance, total, scales, nuisance)
        white = blas.strsv(lower, values, lower=1)
        return float(-0.5 * white.dot(white) - np.log(lower.diagonal()).sum())

    def slow_launches(self, lower: Floats, values: Floats, slow: Floats, rng: np.random.Generator) -> Floats:
        """Draws the extra variance of each launch, from how far it lies above what the others predict."""
        inverse = lapack.strtri(lower, lower=1)[0]
        precision = np.einsum("ij,ij->j", inverse, inverse)
        residual = inverse.T @ (inverse @ values) / precision
        usual = np.maximum(1 / precision - slow, LEAST_NOISE)
        wide = usual + self.data.slack
        odds = residual**2 / 2 * (1 / usual - 1 / wide) + np.log(2 * _SLOW_SHARE * np.sqrt(usual / wide))
        return np.where((residual > 0) & (odds > rng.logistic(size=self.count)), self.data.slack, 0.0)


def signal(
    distance: Floats, total: float | Floats, joint: float | Floats, additive: float | Floats
) -> Floats:
    """Of configurations so far apart, where `total` is as far as any can be."""
    matrix = np.exp(-distance)
    matrix *= joint
    matrix += additive * (total - distance)
    return matrix


def cholesky(matrix: Floats) -> Floats:
    """The lower factor. Rounding can outweigh the noise of a very regular job, which is then given more."""
    jitter = LEAST_NOISE
    while math.isfinite(jitter):
        lower: Floats
        lower, failed = lapack.spotrf(matrix.T, lower=1)
        if not failed:
            return lower
        matrix, jitter = matrix + jitter * np.eye(len(matrix), dtype=np.float32), 10 * jitter
    raise FloatingPointError("The covariance of the probes is not finite.")


@lru_cache(maxsize=4)
def distances(shape: Shape) -> list[Floats]:
    """For each flag, between its values, from 0 to 1."""
    tables: list[Floats] = []
    for size, ordered, unranked in shape:
        table = 1 - np.eye(size)
        ranked = np.array([index for index in range(size) if index != unranked])
        if ordered and len(ranked) > 2:
            ranks = np.linspace(0, 1, len(ranked))
            apart = np.expm1(-_BENDS * (ranks[:, None] - ranks) ** 2) / math.expm1(-_BENDS)
            table[np.ix_(ranked, ranked)] *= _OWN_SHARE + (1 - _OWN_SHARE) * apart
        tables.append(table.astype(np.float32))
    return tables
