"""What the history says of any configuration: its cost, and its chance of running at all."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr

from autotune.search import noise, process
from autotune.search.grid import Floats, Grid, Rows
from autotune.search.history import History

_MOST_FITTED = 120
_MOST_KEPT = 300
_ZOOM = 0.4
"""The scale is never finer than this share of the best gain, or the leaders' noise would fill it."""


class Warp:
    """Brings log costs to a unit scale, and squeezes the slow half: how badly a loser loses is of no use."""

    def __init__(self, costs: Floats) -> None:
        self._knee = float(np.median(costs))
        best = float(costs.min())
        self._reach = max(self._knee - best, -_ZOOM * best, 0.1 * float(costs.std()), noise.FLOOR)
        self._unit = max(float(self._squeeze(costs).std()), 0.1)

    def _squeeze(self, costs: Floats) -> Floats:
        scaled = (costs - self._knee) / self._reach
        return np.where(scaled > 0, np.log1p(np.abs(scaled)), scaled)

    def apply(self, costs: Floats) -> Floats:
        return self._squeeze(costs) / self._unit

    def undo(self, values: Floats) -> Floats:
        scaled = values * self._unit
        return self._knee + self._reach * np.where(scaled > 0, np.expm1(np.minimum(scaled, 10)), scaled)

    @property
    def slope(self) -> float:
        """Log cost per unit, among the fast configurations."""
        return self._reach * self._unit


class Beliefs:
    """`thorough` spends more time on the models, for the choices that are final."""

    def __init__(self, grid: Grid, history: History, *, thorough: bool = False) -> None:
        self.grid, self.history, self._thorough = grid, history, thorough

    @cached_property
    def warp(self) -> Warp:
        return Warp(self.history.costs)

    @cached_property
    def cost(self) -> process.Process:
        history = self.history

        def data(count: int, most: int) -> process.Data:
            costs = history.costs[:count]
            kept = _thin(costs, most)
            rows, slots, numbers = history.rows[kept], history.slots[kept], history.numbers[kept]
            values = Warp(costs).apply(costs[kept])
            return process.Data(self.grid.shape, self.grid.promise, rows, values, slots, numbers)

        count = len(history.costs)
        seen = count if self._thorough else process.fitted_part(count)
        draws = process.draw(data(seen, _MOST_FITTED), self._thorough)
        return process.Process(
            self.grid,
            data(count, _MOST_KEPT),
            *draws,
            np.concatenate([history.pending, history.judged[history.failed][-40:]]),
        )

    @cached_property
    def _failure(self) -> process.Process | None:
        history = self.history
        if not history.failed.any():
            return None

        def data(count: int, most: int) -> process.Data:
            values = np.where(history.failed[:count], 1.0, -1.0)
            kept = _thin(-values, most)
            return process.Data(
                self.grid.shape, np.ones(len(self.grid.sizes)), history.judged[kept], values[kept]
            )

        count = len(history.failed)
        seen = max(process.fitted_part(count), int(history.failed.argmax()) + 1)
        weights, scales = process.draw(data(seen, _MOST_FITTED))
        return process.Process(
            self.grid, data(count, _MOST_KEPT), weights[1::2], scales[1::2], history.pending[:0]
        )

    def runs(self, rows: Rows) -> Floats:
        """The chance that each configuration does not fail."""
        if self._failure is None:
            return np.ones(len(rows))
        mean, variance = self._failure.predict(rows)
        chance: Floats = ndtr(-mean / np.sqrt(variance + self._failure.scales[:, 2:3])).mean(axis=0)
        return chance

    def excess(self, rows: Rows, reference: Rows) -> tuple[Floats, Floats]:
        """By how much each row's log cost exceeds the reference's: mean and deviation."""
        mean, variance = self.cost.contrast(rows, reference)
        middle, spread = mean.mean(axis=0), np.sqrt(variance.mean(axis=0) + mean.var(axis=0))
        level = self.cost.mean(reference[None]).mean(axis=0)
        low, at, high = (self.warp.undo(level + middle + step * spread) for step in (-1, 0, 1))
        return at - self.warp.undo(level), (high - low) / 2

    @cached_property
    def best_gain(self) -> float:
        """The log cost that the leader saves."""
        means = self.cost.mean(np.concatenate([self.grid.baseline[None], self.ranked[:1]]))
        costs = self.warp.undo(means.mean(axis=0))
        return float(costs[0] - costs[-1])

    @cached_property
    def scatter(self) -> float:
        """The deviation of log cost that the model cannot explain."""
        return float(np.sqrt(self.cost.scales[:, 2].mean())) * self.warp.slope

    @cached_property
    def ran(self) -> frozenset[bytes]:
        return frozenset(row.tobytes() for row in self.history.rows)

    @cached_property
    def failed(self) -> frozenset[bytes]:
        return frozenset(row.tobytes() for row in self.history.judged[self.history.failed])

    @cached_property
    def ranked(self) -> Rows:
        """The distinct configurations that have run and never failed, the best by the model first."""
        history = self.history
        distinct = {row.tobytes(): row for row in history.rows[np.argsort(history.costs)[:_MOST_KEPT]]}
        rows = self.grid.stack(row for key, row in distinct.items() if key not in self.failed)
        if not len(rows):
            return rows
        return rows[np.argsort(self.cost.mean(rows).mean(axis=0), kind="stable")]


def _thin(values: Floats, most: int) -> Rows:
    """At most so many indices: half for the lowest values, half spread evenly over the rest."""
    if len(values) <= most:
        return np.arange(len(values))
    order = np.argsort(values, kind="stable")
    rest = np.sort(order[most // 2 :])
    spread = rest[np.linspace(0, len(rest) - 1, most - most // 2).astype(int)]
    return np.sort(np.concatenate([order[: most // 2], spread]))
