"""What the history says of any configuration: its cost, and its chance of running at all."""

from functools import cached_property

import numpy as np

from autotune.search import chain, noise
from autotune.search.covariance import Data
from autotune.search.crashes import Crashes
from autotune.search.grid import Floats, Grid, Rows
from autotune.search.history import History
from autotune.search.process import Process

_MOST_FITTED = 120
"""Observations that a chain sees. Its time grows with the cube of this."""
_MOST_KEPT = 300
_DRAWS = 5
_RESTART = 8
"""A chain takes a step with each new observation. It starts afresh after this many, so resuming is quick."""
_FINAL_CHAINS = 3
_FINAL_DRAWS = (9, 24)
_FINAL_WORK = 56_000
"""Draws times flags times observations, in each chain."""
_FINAL_STRIDE = 3
"""Telling which flags are idle takes many draws. Predictions need only every third."""
_USUAL_NOISE = 0.01
_NOISE_REACH = 10.0
_GAIN_REACH = 0.3
"""From the best cost, the warp is nearly straight for so many deviations, or this share of the gain."""
_DISTURBANCE = 0.4
"""The log cost that a disturbance may well add to a launch."""
_GAIN_CHARGE = 0.007
"""A flag earns its place with this share of the gain, though it never needs more than `_MOST_CHARGE`..."""
_MOST_CHARGE = 0.005
_NOISE_CHARGE = 0.035
"""...and with this share of the noise."""
_SURE_CHARGE = 0.4
_IDLE_CHARGE = 4.4
"""How many times over that is asked of a flag that surely matters, and of one that surely does not."""


class Warp:
    """Brings log costs to a unit scale, finest among the leaders: how badly a loser loses is of no use."""

    def __init__(self, costs: Floats, scatter: noise.Noise) -> None:
        self._best, median = float(costs.min()), float(np.median(costs))
        deviation = (scatter + noise.Noise(_USUAL_NOISE**2, 1)).deviation or _USUAL_NOISE
        self._reach = max(_NOISE_REACH * deviation, _GAIN_REACH * (max(median, 0) - self._best))
        self._middle = self._reach + median - self._best
        self._unit = 1.0
        self._unit = max(float(self.apply(costs).std()), 0.1)

    def apply(self, costs: Floats) -> Floats:
        lag = np.maximum(costs - self._best, 0)
        return np.asarray(np.log((self._reach + lag) / self._middle) / self._unit)

    def undo(self, values: Floats) -> Floats:
        return self._best - self._reach + self.slope(values) / self._unit

    def slope(self, values: Floats) -> Floats:
        """Log cost per unit."""
        return np.asarray(self._unit * self._middle * np.exp(np.minimum(values * self._unit, 10)))


class Beliefs:
    """`thorough` spends more time on the models, for the choices that are final."""

    def __init__(self, grid: Grid, history: History, *, thorough: bool = False) -> None:
        self.grid, self.history, self._thorough = grid, history, thorough

    @property
    def evidence(self) -> float:
        """Timed launches for each value that there is to try."""
        return len(self.history.costs) / self.grid.alternatives

    @cached_property
    def warp(self) -> Warp:
        return Warp(self.history.costs, self.history.scatter)

    @cached_property
    def cost(self) -> Process:
        draws = self._draws[::_FINAL_STRIDE] if self._thorough else self._draws
        return Process(
            self.grid, self._data(len(self.history.costs), _MOST_KEPT), draws, self.history.pending
        )

    @cached_property
    def _draws(self) -> list[chain.Draw]:
        count = len(self.history.costs)
        if self._thorough:
            data = self._data(count, _MOST_FITTED)
            each = int(np.clip(_FINAL_WORK // data.rows.size, *_FINAL_DRAWS))
            return [draw for seed in range(_FINAL_CHAINS) for draw in chain.run(data, each, seed=seed)]
        stride = 1 if count < _MOST_FITTED else 4
        start = max(count - count % (_RESTART * stride), min(count, 4))
        draws = list(chain.run(self._data(start, _MOST_FITTED), _DRAWS))
        for seen in range(start + stride, count + 1, stride):
            draws += chain.run(self._data(seen, _MOST_FITTED), 1, draws[-1])
        return draws[-_DRAWS:]

    def _data(self, count: int, most: int) -> Data:
        """At most so many of the first `count` observations, as they looked when there were no others."""
        grid, history = self.grid, self.history
        warp = Warp(history.costs[:count], history.scatter)
        kept = _thin(history.costs[:count], most)
        values = warp.apply(history.costs[kept])
        slack = np.minimum((values - warp.apply(history.costs[kept] - _DISTURBANCE)) ** 2, 4) + 1e-3
        rows, slots, numbers = history.rows[kept], history.slots[kept], history.numbers[kept]
        leans = grid.lean[rows + grid.offsets]
        return Data(grid.shape, grid.promise, leans, rows, values, slots, numbers, slack)

    @cached_property
    def _idle(self) -> Floats:
        """For each flag, the chance that it does nothing."""
        return np.asarray(np.mean([draw.weights == 0 for draw in self._draws], axis=0))

    @cached_property
    def _crashes(self) -> Crashes | None:
        judged, failed = self.history.judged, self.history.failed
        if not failed.any():
            return None
        matters = 1 - self._idle if len(self.history.costs) else np.ones(len(self.grid.sizes))
        return Crashes(self.grid, judged[~failed], judged[failed], matters)

    def runs(self, rows: Rows) -> Floats:
        """The chance that each configuration does not fail."""
        return self._crashes.runs(rows) if self._crashes else np.ones(len(rows))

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
    def slope(self) -> float:
        """Log cost per unit of the model, at the leader."""
        leader = self.ranked[:1] if len(self.ranked) else self.grid.baseline[None]
        return float(self.warp.slope(self.cost.mean(leader).mean(axis=0))[0])

    @cached_property
    def scatter(self) -> float:
        """The deviation of log cost that the model cannot explain."""
        return float(np.sqrt(self.cost.scales[:, 2].mean())) * self.slope

    @cached_property
    def _charges(self) -> Floats:
        """The log cost that each flag must save to earn its place. It is more for one that may do nothing."""
        most = max(_MOST_CHARGE, 0.3 * self.scatter)
        least = max(_NOISE_CHARGE * self.scatter, noise.FLOOR)
        # With little data, every flag looks as if it may do nothing, and that says little.
        evidence = float(np.clip(self.evidence, 0.6, 2.5))
        usual = max(min(_GAIN_CHARGE * self.best_gain, most), least)
        return usual * (_SURE_CHARGE + _IDLE_CHARGE * evidence * self._idle**3)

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


def _thin(values: Floats, most: int) -> Rows:
    """At most so many indices: half for the lowest values, half spread evenly over the rest."""
    if len(values) <= most:
        return np.arange(len(values))
    order = np.argsort(values, kind="stable")
    rest = np.sort(order[most // 2 :])
    spread = rest[np.linspace(0, len(rest) - 1, most - most // 2).astype(int)]
    return np.sort(np.concatenate([order[: most // 2], spread]))
