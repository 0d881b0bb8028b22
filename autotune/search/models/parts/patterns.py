"""This module lists the patterns of settings that may have an effect on a part, with the odds of each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from autotune.search.grid import Floats, Grid, Mask, Rows

_VALUE = 0.3  # the odds that one value has an effect of its own
_ANY_VALUE = 0.04  # that all of a flag's values share one
_SLOPE = 0.3  # that the effect of an ordered flag grows with its distance from the baseline
_MEMORY_SLOPE = 5.0  # scales that towards more memory, which a flag seldom takes for nothing
_PAIR = 0.003  # that either of two values of a part has one effect, and the same that it takes both
_APART = 0.4  # scales the second for two values that declare no part in common,
_TOGETHER = 6.0  # and for two that priors set only together; it divides for two that they set apart
_MOST_PAIRS = 400
_MOST_VALUES = 8  # a flag with more values has the odds of one with this many


@dataclass(frozen=True)
class Patterns:
    """A pattern is present to the extent of the sum of its values' `weights`, less `thresholds`, up to 1."""

    grid: Grid
    weights: Floats  # (values, patterns)
    thresholds: Floats
    odds: Floats

    @staticmethod
    def of(grid: Grid, launched: Rows) -> "Patterns":
        """Return the patterns of single flags, and of the pairs that have run or are advised together."""
        weights, odds = map(np.array, zip(*_of_flags(grid), strict=True))
        flags, chosen = np.repeat(np.arange(len(grid.sizes)), grid.sizes), grid.changed_values(launched)
        parts = [set(dimension.acts_on) for dimension in grid.dimensions]
        are_alike = np.array([[bool(one & other) for other in parts] for one in parts])
        chances = (
            _PAIR
            * np.triu(np.where(are_alike, 1, _APART) * np.outer(grid.promise, grid.promise), 1)[
                np.ix_(flags, flags)
            ]
        )
        advised = grid.advised[:, None] + grid.advised
        go_together = (advised > 0) & (2 * grid.advice.T @ grid.advice == advised)
        needs = np.where(go_together, _TOGETHER, np.where(advised > 0, 1 / _TOGETHER, 1))
        seen = (chances * needs.clip(min=1) * (chosen.T @ chosen + go_together)).ravel()
        pairs = np.argsort(-seen, kind="stable")[: min(_MOST_PAIRS, np.count_nonzero(seen))]
        one, other = np.divmod(pairs, len(flags))
        both, either = np.eye(len(flags))[[one, other]].sum(axis=0), are_alike[flags[one], flags[other]]
        return Patterns(
            grid,
            np.concatenate([weights, both[either], both]).T,
            np.repeat([0.0, 1.0], [len(odds) + either.sum(), len(pairs)]),
            np.concatenate([odds, chances[one, other][either], (chances * needs)[one, other]]),
        )

    @property
    def flags(self) -> Mask:
        """A (patterns, flags) matrix of which flags each pattern is about."""
        return np.add.reduceat(self.weights, self.grid.offsets).T > 0

    @property
    def alone(self) -> Floats:
        """A (values, patterns) matrix of how far each value alone has each pattern."""
        return np.asarray((self.weights - self.thresholds).clip(0, 1))

    def within(self, grid: Grid) -> "Patterns":
        """Return the same patterns in a grid that has further flags."""
        weights = np.zeros((grid.sizes.sum(), len(self.odds)))
        weights[np.repeat([d in self.grid.dimensions for d in grid.dimensions], grid.sizes)] = self.weights
        return Patterns(grid, weights, self.thresholds, self.odds)

    def and_then(self, more: "Patterns") -> "Patterns":
        thresholds, odds = np.r_[self.thresholds, more.thresholds], np.r_[self.odds, more.odds]
        return Patterns(self.grid, np.c_[self.weights, more.weights], thresholds, odds)

    def only(self, kept: Rows) -> "Patterns":
        return Patterns(self.grid, self.weights[:, kept], self.thresholds[kept], self.odds[kept])

    def present(self, rows: Rows) -> Floats:
        """Return a (rows, patterns) matrix of how far each configuration has each pattern."""
        return np.asarray((self.grid.changed_values(rows) @ self.weights - self.thresholds).clip(0, 1))


def _of_flags(grid: Grid) -> Iterator[tuple[Floats, float]]:
    for flag, (size, ordered, unranked) in enumerate(grid.shape):
        baseline, promise = grid.baseline[flag], float(grid.promise[flag])
        places = np.zeros((size, grid.sizes.sum()))
        places[np.arange(size), grid.offsets[flag] + np.arange(size)] = np.arange(size) != baseline
        odds = promise * _VALUE * min(_MOST_VALUES / size, 1) / (1 + (ordered and size > 3))
        yield from ((place, odds) for place in places if place.any())
        if size > 2:
            yield places.sum(axis=0), promise * _ANY_VALUE
        if ordered and size > 2:
            ranks = np.array([value for value in range(size) if value != unranked])
            sides = [ranks[ranks > baseline], ranks[ranks < baseline][::-1]]
            for side in [ranks, ranks[::-1]] if baseline == unranked else sides:
                if len(side) > 1:
                    slope = np.arange(1, len(side) + 1) / len(side) @ places[side]
                    yield slope, promise * _SLOPE * (_MEMORY_SLOPE if slope @ grid.takes_memory else 1)
