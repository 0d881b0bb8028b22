"""A Gaussian process over flags, with main effects and interactions, under each of the chain's draws."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from autotune.search.chain import Draw
from autotune.search.covariance import LEAST_NOISE, Covariance, Data, cholesky, distances, signal
from autotune.search.grid import Floats, Grid, Rows


class Process:
    """Results have one row a draw."""

    def __init__(self, grid: Grid, data: Data, draws: Sequence[Draw], pending: Rows) -> None:
        """The `pending` rows have no value yet, but settle the doubt around them as if they had."""
        weights = np.array([draw.weights for draw in draws], dtype=np.float32)
        self.scales = np.array([draw.scales for draw in draws], dtype=np.float32)
        self._tables = distances(grid.shape)
        self._offsets = grid.offsets
        self._total = weights.sum(axis=1)[:, None, None]
        self._joint, self._additive = self.scales[:, 0, None, None], self.scales[:, 1, None, None]
        self._by_value = np.repeat(weights, grid.sizes, axis=1)[:, :, None]
        self._lean = np.sqrt(self._by_value) * grid.lean[:, None].astype(np.float32)
        rows = np.concatenate([data.rows, pending])
        self._to_rows = self._distances_to(rows)

        count, covariance = len(data.values), Covariance(data)
        rng = np.random.default_rng(count)
        slow: Floats = np.zeros(count)
        choices = self._choices(rows)
        self._inverses = self._cross(choices)
        self._white = np.zeros((len(draws), len(rows), 1), dtype=np.float32)
        residuals = data.values - (choices[:count] @ self._lean)[..., 0]
        for index, (matrix, values) in enumerate(zip(self._inverses, residuals, strict=True)):
            measured = matrix[:count, :count]
            measured += covariance.nuisance(self.scales[index], np.zeros(count)) - 1
            for _ in range((index == 0) + (index % 2 == 0)):
                slow = covariance.slow_launches(cholesky(measured + np.diag(slow)), values, slow, rng)
            matrix.flat[:: len(rows) + 1] += np.append(
                slow, [self.scales[index, 2] + LEAST_NOISE] * len(pending)
            )
            inverse = lapack.strtri(cholesky(matrix), lower=1)[0]
            self._white[index, :count, 0] = inverse[:count, :count] @ values
            self._inverses[index] = inverse.T
        self._coefficients = self._inverses @ self._white

    def mean(self, rows: Rows) -> Floats:
        choices = self._choices(rows)
        return np.asarray(self._cross(choices) @ self._coefficients + choices @ self._lean, float)[..., 0]

    def contrast(self, rows: Rows, reference: Rows) -> tuple[Floats, Floats]:
        """Mean and variance of each row's value less the reference's, free of noise."""
        choices = self._choices(np.concatenate([reference[None], rows]))
        cross = self._cross(choices)
        white = (cross[:, 1:] - cross[:, :1]) @ self._inverses
        mean = white @ self._white + (choices[1:] - choices[0]) @ self._lean
        distance = choices[1:] @ self._distances_to(reference[None])
        prior = 2 * (self._additive * distance - self._joint * np.expm1(-distance))
        variance = prior[..., 0] - np.einsum("smn,smn->sm", white, white)
        return mean[..., 0].astype(float), np.maximum(variance, 1e-9, dtype=float)

    def _distances_to(self, rows: Rows) -> Floats:
        """From each value of each flag to each row's value of that flag, weighted."""
        columns = zip(self._tables, rows.T, strict=True)
        return np.asarray(self._by_value * np.concatenate([table[:, column] for table, column in columns]))

    def _choices(self, rows: Rows) -> Floats:
        chosen = np.zeros((len(rows), self._by_value.shape[1]), dtype=np.float32)
        chosen[np.arange(len(rows))[:, None], rows + self._offsets] = 1
        return chosen

    def _cross(self, choices: Floats) -> Floats:
        return signal(choices @ self._to_rows, self._total, self._joint, self._additive) + 1
