"""This module encodes a configuration as a row that has the index of a value for each flag."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autotune.records.config import Config, Dimension, Domain

Rows = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

_PRIOR_ODDS = 2.2  # multiplies a flag's odds of mattering, for each of the first two priors that set it
_ADVISED_MEAN = -0.4  # the prior mean of a value at unit weight, for each of two priors that set it
_UNADVISED_MEAN = 0.4  # the same for a value that no prior sets
_FULL_COVERAGE = 0.3  # the share of the values that priors set if they leave little else to find
_LISTED = 512  # a space of up to this many configurations is searched in full
_MOST_CLIMBS = 5
_MOST_MOVES = 12  # of a flag with more values, `neighbours` tries a sample


class Predictions(NamedTuple):
    """The fields of `Prediction`, each with a row for each configuration."""

    seconds: Floats
    bytes: Floats
    places: Floats


class Grid:
    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.dimensions = domain.dimensions
        self._places = {
            dimension.name: (column, {value: index for index, value in enumerate(dimension.values)})
            for column, dimension in enumerate(self.dimensions)
        }
        self.sizes = np.array([len(d.values) for d in self.dimensions], dtype=np.intp)
        self.offsets = self.sizes.cumsum() - self.sizes  # where each flag begins in a list of all values
        self.alternatives = int((self.sizes - 1).sum())  # the number of values besides the baseline's
        self.baseline = np.array([d.values.index(d.baseline) for d in self.dimensions], dtype=np.intp)
        self.advice = self.changed_values(self.stack(self.nearest(prior.config) for prior in domain.priors))
        self.advised = self.advice.sum(axis=0)  # for each value, the number of priors that set it
        # For each value of a ladder, its steps above the baseline's.
        ahead = np.arange(self.sizes.sum()) - np.repeat(self.offsets + self.baseline, self.sizes)
        self.rungs = ahead * np.repeat([d.is_ladder for d in self.dimensions], self.sizes)
        self.takes_memory = self.rungs * np.repeat([d.memory for d in self.dimensions], self.sizes) > 0
        # How far the priors may be relied on to name whatever helps, from 0 to 1.
        self.coverage = min(np.count_nonzero(self.advised) / max(_FULL_COVERAGE * self.alternatives, 1), 1.0)
        mentions = np.add.reduceat(self.advised, self.offsets).clip(max=2)
        self.promise = np.array([max(d.promise, 1e-3) for d in self.dimensions]) * _PRIOR_ODDS**mentions
        unadvised = _UNADVISED_MEAN / np.repeat(self.promise.clip(min=1), self.sizes) * self.advised.any()
        self.prior_mean = np.where(self.advised > 0, _ADVISED_MEAN * self.advised.clip(max=2), unadvised)
        self.prior_mean[self.baseline + self.offsets] = 0
        self.shape = tuple((len(d.values), d.ordered, _unranked(d)) for d in self.dimensions)
        self._companions = np.tile(self.baseline, (self.sizes.sum(), 1))  # for each value, as a row
        for (name, value), others in domain.companions.items():
            if name in self._places and value in (place := self._places[name])[1]:
                self._companions[self.offsets[place[0]] + place[1][value]] = self.nearest(others)
        brings = np.add.reduceat(self._companions != self.baseline, self.offsets) > 0
        self.tied = 1 + (brings & brings.T).sum(axis=1)  # each flag, and those that only change with it
        self.is_small = math.prod(len(d.values) for d in self.dimensions) <= _LISTED

    def encode(self, config: Config) -> Rows | None:
        """Return the row, ignoring flags that have left the domain, or None if a value has left it."""
        row = self.baseline.copy()
        for name, value in config.items():
            if name in self._places:
                column, indices = self._places[name]
                if value not in indices:
                    return None
                row[column] = indices[value]
        return row

    def nearest(self, config: Config) -> Rows:
        """Return the row for as much of the configuration as the domain has."""
        known = {d.name: config[d.name] for d in self.dimensions if config.get(d.name, 0) in d.values}
        return np.array([d.values.index(known.get(d.name, d.baseline)) for d in self.dimensions], np.intp)

    def decode(self, row: Rows) -> Config:
        changed = np.flatnonzero(row != self.baseline).tolist()
        return {self.dimensions[i].name: self.dimensions[i].values[row[i]] for i in changed}

    def allows(self, row: Rows) -> bool:
        return self.domain.allows(self.decode(row))

    def predictions(self, rows: Rows) -> Predictions:
        """Return what the domain's formulas predict. The domain must have some."""
        assert self.domain.predict
        is_predicted = [dimension.is_predicted for dimension in self.dimensions]
        layouts = np.where(is_predicted, np.concatenate([self.baseline[None], rows]), self.baseline)
        distinct, places = np.unique(layouts, axis=0, return_inverse=True)
        found = [vars(self.domain.predict(self.decode(row))).values() for row in distinct]
        return Predictions(*(np.array(field)[places.ravel()[1:]] for field in zip(*found, strict=True)))

    def repair(self, row: Rows, rng: np.random.Generator) -> Rows:
        """Return as much of the row as the constraints allow."""
        if self.allows(row):
            return row
        result = self.baseline.copy()
        # Twice, since one flag can be allowed only once another is set.
        for column in np.tile(rng.permutation(np.flatnonzero(row != self.baseline)), 2):
            if result[column] != row[column]:
                result[column] = row[column]
                if not self.allows(result):
                    result[column] = self.baseline[column]
        return result

    def stack(self, rows: Iterable[Rows]) -> Rows:
        listed = list(rows)
        return np.array(listed, dtype=np.intp).reshape(len(listed), len(self.sizes))

    def changes(self, rows: Rows) -> Rows:
        return np.asarray((rows != self.baseline).sum(axis=-1))

    def changed_values(self, rows: Rows) -> Floats:
        """Return a (rows, values) matrix that is 1 where a row has a value other than the baseline's."""
        chosen = np.zeros((len(rows), self.sizes.sum()))
        chosen[np.arange(len(rows))[:, None], rows + self.offsets] = rows != self.baseline
        return chosen

    def everything(self) -> Rows:
        return np.array(list(itertools.product(*map(range, self.sizes))), dtype=np.intp)

    def neighbours(self, rows: Rows, rng: np.random.Generator) -> Rows:
        """Return, for each row, the rows that differ from it in one value, and in what that value needs."""
        moves = np.minimum(self.sizes - 1, _MOST_MOVES)
        columns = np.repeat(np.arange(len(moves)), moves)
        shifts = np.arange(len(columns)) - np.repeat(moves.cumsum() - moves, moves) + 1
        sizes = self.sizes[columns]
        shifts = np.where(sizes - 1 > _MOST_MOVES, rng.integers(1, sizes), shifts)
        values = (rows[:, columns] + shifts) % sizes
        companions = self._companions[values + self.offsets[columns]]
        result = np.where(companions != self.baseline, companions, rows[:, None])
        result[:, np.arange(len(columns)), columns] = values
        return result

    def climb(
        self,
        row: Rows,
        score: Callable[[Rows], Floats],
        rng: np.random.Generator,
        leaps: Callable[[Rows], list[Rows]],
    ) -> Rows:
        """Return an allowed row with a higher score, reached by changing a flag or a few at a time."""
        value = score(row[None])[0]
        for _ in range(_MOST_CLIMBS):
            rows = np.concatenate([self.neighbours(row[None], rng)[0], self.stack(leaps(row))])
            values = score(rows)
            merged = combine_moves(row, value, rows, values)
            rows, values = np.concatenate([rows, merged]), np.concatenate([values, score(merged)])
            better = (index for index in np.argsort(-values) if values[index] > value + 1e-9)
            if (best := next((index for index in better if self.allows(rows[index])), None)) is None:
                break
            row, value = rows[best], values[best]
        return row

    def mutate(self, rows: Rows, chance: Floats, rng: np.random.Generator) -> Rows:
        """Return the rows with each flag given another value with the given chance."""
        other = (rows + rng.integers(1, self.sizes, rows.shape)) % self.sizes
        return np.where(rng.random(rows.shape) < chance, other, rows)

    def resets(self, row: Rows) -> tuple[Rows, Rows]:
        """Return the changed flags' columns, and the row without each of them.

        A flag that the constraints tie to others takes one of them with it or, failing that, two.
        """
        columns = np.flatnonzero(row != self.baseline)
        rows = np.tile(row, (len(columns), 1))
        rows[np.arange(len(columns)), columns] = self.baseline[columns]
        for index in [index for index, smaller in enumerate(rows) if not self.allows(smaller)]:
            for others in itertools.chain(*(itertools.combinations(columns, count) for count in (1, 2))):
                smaller = rows[index].copy()
                smaller[list(others)] = self.baseline[list(others)]
                if self.allows(smaller):
                    rows[index] = smaller
                    break
        return columns, rows


def combine_moves(row: Rows, value: float, neighbours: Rows, values: Floats) -> Rows:
    """Return the row with its best one, two, three... moves made together, to climb many flags at once."""
    result, current = [row], row
    for index in np.argsort(-values)[:12]:
        moved = (neighbours[index] != row) & (current == row)
        if values[index] > value and moved.any():
            current = np.where(moved, neighbours[index], current)
            result.append(current)
    return np.array(result)


def _unranked(dimension: Dimension) -> int | None:
    return dimension.values.index(None) if None in dimension.values else None
