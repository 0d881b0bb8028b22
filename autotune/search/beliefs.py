"""What the history says of any configuration: its cost, and its chance of running at all."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr

from autotune.search import noise, process
from autotune.search.grid import Floats, Grid, Rows
from autotune.search.history import History

_MOST_FITTED = 120
"""Observations that a chain sees. Its time grows with the cube of this."""
_MOST_KEPT = 300
_MOST_CRASHES = 40
_DRAWS = 8
_FINAL_CHAINS = 4
_MOST_WORK = 300_000
_ZOOM = 0.4
"""The scale is never finer than this share of the best gain, or the leaders' noise would fill it."""
_GAIN_CHARGE = 0.007
"""A flag earns its place with this share of the gain, though it never needs more than `_MOST_CHARGE`..."""
_MOST_CHARGE = 0.005
_NOISE_CHARGE = 0.035
"""...and with this share of the noise."""
_IDLE_CHARGE = 5.0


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

    def noise_share(self, costs: Floats) -> Floats:
        """Squeezing shrinks a launch's noise too, though not all that the model fails to explain."""
        return 0.3 + 0.7 / (1 + np.maximum(costs - self._knee, 0) / self._reach) ** 2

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
            warp = Warp(costs)
            values = warp.apply(costs[kept])
            return process.Data(
                self.grid.shape,
                self.grid.promise,
                rows,
                values,
                slots,
                numbers,
                warp.noise_share(costs[kept]),
            )

        count = len(history.costs)
        if self._thorough:
            fits = [process.draw(data(count, _MOST_FITTED), _DRAWS, _FINAL_CHAINS)]
        else:
            # The chain before the latest is remembered, so it doubles the draws for nothing, but on a resume.
            latest = _fitted(count)
            both = latest > 1 and len(self.grid.sizes) * min(count, _MOST_FITTED) ** 2 < _MOST_WORK
            fits = [
                process.draw(data(seen, _MOST_FITTED), _DRAWS)
                for seen in [latest, *[_fitted(latest - 1)] * both]
            ]
        weights, scales = map(np.concatenate, zip(*fits, strict=True))
        # Without this, the doubt around a crash would never shrink, and would draw the search back to it.
        unmeasured = np.concatenate([history.pending, history.judged[history.failed][-_MOST_CRASHES:]])
        return process.Process(self.grid, data(count, _MOST_KEPT), weights, scales, unmeasured)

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
        seen = max(_fitted(count), int(history.failed.argmax()) + 1)
        weights, scales = process.draw(data(seen, _MOST_FITTED * 2 // 3), _DRAWS // 2)
        return process.Process(self.grid, data(count, _MOST_KEPT), weights, scales, history.pending[:0])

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
    def _charges(self) -> Floats:
        """The log cost that each flag must save to earn its place. It is more for one that may do nothing."""
        most = max(_MOST_CHARGE, 0.3 * self.scatter)
        least = max(_NOISE_CHARGE * self.scatter, noise.FLOOR)
        idle: Floats = (self.cost.weights == 0).mean(axis=0)
        # With little data, every flag looks as if it may do nothing, and that says little.
        evidence = float(np.clip(len(self.history.costs) / (self.grid.sizes - 1).sum(), 0.6, 2.5))
        return max(min(_GAIN_CHARGE * self.best_gain, most), least) * (1 + _IDLE_CHARGE * evidence * idle**3)

    def charge(self, rows: Rows) -> Floats:
        """What each row's changed flags must save between them."""
        return np.asarray((rows != self.grid.baseline) @ self._charges)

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


def _fitted(count: int) -> int:
    """How many of the observations the chain sees. It is rerun less often as each new one adds less."""
    stride = 1 if count < 12 else 2 if count < 40 else 5 if count < _MOST_FITTED else 20
    return count - count % stride


def _thin(values: Floats, most: int) -> Rows:
    """At most so many indices: half for the lowest values, half spread evenly over the rest."""
    if len(values) <= most:
        return np.arange(len(values))
    order = np.argsort(values, kind="stable")
    rest = np.sort(order[most // 2 :])
    spread = rest[np.linspace(0, len(rest) - 1, most - most // 2).astype(int)]
    return np.sort(np.concatenate([order[: most // 2], spread]))
