"""This module turns draws of the effects into draws of what a configuration would do."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from autotune.search.grid import Floats, Rows
from autotune.search.models.parts.effects import Effects, linked
from autotune.search.models.parts.patterns import Patterns

_TRIMMED = (0.05, 0.95)
_MOST_PAIRS = 4
_LEAST_PAIR = 0.0005  # the saving that makes a pair promising


@dataclass(frozen=True)
class Belief:
    """Each draw is one account of the launches so far, in baseline steps."""

    patterns: Patterns
    """Those that have an effect in some draw."""
    effects: Floats  # (patterns, draws, figures)
    links: Floats  # (draws, links)

    @staticmethod
    def of(effects: Effects, directions: Floats, draws: Floats) -> "Belief":
        count, links = len(effects.pattern), len(directions) - 1
        used = np.flatnonzero(draws[:, :count].any(axis=0))
        kept, places = np.unique(effects.pattern[used], return_inverse=True)
        table = np.zeros((len(kept), len(draws), len(directions)))
        table[places, :, effects.direction[used]] = draws[:, used].T
        return Belief(effects.patterns.only(kept), table @ directions, draws[:, count : count + links])

    @cached_property
    def on_step(self) -> Floats:
        """A (patterns, draws) matrix of what each pattern alone adds to the step."""
        return self._step(self.effects)

    @cached_property
    def alone(self) -> Floats:
        """A (values, draws) matrix of what each value alone adds to the step."""
        return self.patterns.alone @ self.on_step

    @cached_property
    def expected(self) -> Floats:
        """What each pattern adds to the step on average, less the few draws that make it vast."""
        least, most = np.quantile(self.on_step, _TRIMMED, axis=1, keepdims=True)
        return np.asarray(self.on_step.clip(least, most).mean(axis=1))

    def with_pairs(self, row: Rows) -> list[Rows]:
        """Return the row with each of the most promising pairs of values."""
        grid, savings = self.patterns.grid, self.expected * self.patterns.thresholds
        flags = np.repeat(np.arange(len(row)), grid.sizes)
        rows = []
        for pattern in np.argsort(savings)[: min(_MOST_PAIRS, np.count_nonzero(savings < -_LEAST_PAIR))]:
            values = np.flatnonzero(self.patterns.weights[:, pattern])
            rows.append(row.copy())
            rows[-1][flags[values]] = values - grid.offsets[flags[values]]
        return rows

    def log_costs(self, rows: Rows) -> Floats:
        """Return a (rows, draws) matrix."""
        changes = np.tensordot(self.patterns.present(rows), self.effects, 1)
        return np.log(np.maximum(1 + self._step(changes), 0.02))

    def regret(self) -> float:
        """Return what knowing every value's effect would save, beside choosing each flag on the average."""
        offsets = self.patterns.grid.offsets
        knowing, guessing = (np.minimum.reduceat(x, offsets) for x in (self.alone, self.alone.mean(axis=1)))
        return float(guessing.sum() - knowing.mean(axis=1).sum())

    def _step(self, changes: Floats) -> Floats:
        return np.asarray(changes[..., -1] + (linked(changes) * self.links).sum(axis=-1))
