"""Configurations as rows of value indices, which is how the models see them."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autotune.records.config import Config, Dimension, Domain

Rows = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

_ADVICE = 2.2
"""A flag is this much likelier to matter for each of the first two priors that set it."""
_ADVISED_LEAN = -0.4
_UNADVISED_LEAN = 0.4
"""The cost expected of a value if its flag matters, in deviations: for each prior that sets it, or none."""
_MOST_MOVES = 12
"""Of a flag with more values, a step of the search tries a sample."""


class Grid:
    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.dimensions = domain.dimensions
        self._places = {
            dimension.name: (column, {value: index for index, value in enumerate(dimension.values)})
            for column, dimension in enumerate(self.dimensions)
        }
        self.sizes = np.array([len(d.values) for d in self.dimensions], dtype=np.intp)
        self.offsets = self.sizes.cumsum() - self.sizes
        """Where each flag's values begin in a list of all flags' values."""
        self.alternatives = int((self.sizes - 1).sum())
        """How many values there are to try, besides the baseline's."""
        self.baseline = np.array([d.values.index(d.baseline) for d in self.dimensions], dtype=np.intp)
        self.advised = np.zeros(self.sizes.sum())
        """For each value, the number of priors that change its flag to it."""
        for prior in domain.priors:
            self.advised[self.nearest(prior.config) + self.offsets] += 1
        self.advised[self.baseline + self.offsets] = 0
        mentions = np.array(
            [self.advised[o : o + n].sum() for o, n in zip(self.offsets, self.sizes, strict=True)]
        )
        self.promise = np.array([max(d.promise, 1e-3) for d in self.dimensions]) * _ADVICE ** np.minimum(
            mentions, 2
        )
        unadvised = _UNADVISED_LEAN / np.repeat(self.promise.clip(min=1), self.sizes) * self.advised.any()
        self.lean = np.where(self.advised > 0, _ADVISED_LEAN * self.advised.clip(max=2), unadvised)
        self.lean[self.baseline + self.offsets] = 0
        self.shape = tuple((len(d.values), d.ordered, _unranked(d)) for d in self.dimensions)
        self.size = math.prod(len(d.values) for d in self.dimensions)

    def encode(self, config: Config) -> Rows | None:
        """A flag that has left the domain had no effect. A value that has left it cannot be placed."""
        row = self.baseline.copy()
        for name, value in config.items():
            if name in self._places:
                column, indices = self._places[name]
                if value not in indices:
                    return None
                row[column] = indices[value]
        return row

    def nearest(self, config: Config) -> Rows:
        """As much of the configuration as the domain has."""
        return np.array(
            [
                d.values.index(config[d.name] if config.get(d.name, 0) in d.values else d.baseline)
                for d in self.dimensions
            ],
            dtype=np.intp,
        )

    def decode(self, row: Rows) -> Config:
        changed = np.flatnonzero(row != self.baseline).tolist()
        return {self.dimensions[i].name: self.dimensions[i].values[row[i]] for i in changed}

    def allows(self, row: Rows) -> bool:
        return self.domain.allows(self.decode(row))

    def stack(self, rows: Iterable[Rows]) -> Rows:
        listed = list(rows)
        return np.array(listed, dtype=np.intp).reshape(len(listed), len(self.sizes))

    def changes(self, rows: Rows) -> Rows:
        return np.asarray((rows != self.baseline).sum(axis=-1))

    def everything(self) -> Rows:
        return np.array(list(itertools.product(*map(range, self.sizes))), dtype=np.intp)

    def neighbours(self, rows: Rows, rng: np.random.Generator) -> Rows:
        """For each row, those that differ from it in one flag."""
        moves = np.minimum(self.sizes - 1, _MOST_MOVES)
        columns = np.repeat(np.arange(len(moves)), moves)
        shifts = np.arange(len(columns)) - np.repeat(moves.cumsum() - moves, moves) + 1
        sizes = self.sizes[columns]
        shifts = np.where(sizes - 1 > _MOST_MOVES, rng.integers(1, sizes), shifts)
        result = np.repeat(rows[:, None], len(columns), axis=1)
        result[:, np.arange(len(columns)), columns] = (rows[:, columns] + shifts) % sizes
        return result

    def mutate(self, rows: Rows, chance: Floats, rng: np.random.Generator) -> Rows:
        """Gives each flag another value with the given chance."""
        other = (rows + rng.integers(1, self.sizes, rows.shape)) % self.sizes
        return np.where(rng.random(rows.shape) < chance, other, rows)

    def resets(self, row: Rows) -> tuple[Rows, Rows]:
        """The changed flags' columns, and the row without each of them."""
        columns = np.flatnonzero(row != self.baseline)
        rows = np.tile(row, (len(columns), 1))
        rows[np.arange(len(columns)), columns] = self.baseline[columns]
        return columns, rows


def _unranked(dimension: Dimension) -> int | None:
    return dimension.values.index(None) if None in dimension.values else None
