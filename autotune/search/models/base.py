"""What the planner may ask of any surrogate, and the part of the answer that all surrogates share."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from autotune.search.grid import Floats, Grid, Rows
from autotune.search.models.crashes import Crashes
from autotune.search.models.memory import Memory
from autotune.search.observations import Observations

_MOST_RANKED = 300
_PRIOR_PROBES = 6.0  # the probes over which the search widens from the priors' values to the rest


@dataclass(frozen=True)
class Proposal:
    row: Rows
    expected_improvement: float = np.inf
    """In log cost. It is infinite where it is not known."""
    regret: float = np.inf
    """The same for all that is left to gain, however many launches that would take."""


def expected_improvement(lead: Floats, deviation: Floats) -> Floats:
    """Return the mean of max(x, 0), where x is normal with the mean `lead` and this deviation."""
    z = lead / deviation
    return np.asarray(deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)))


class Surrogate(ABC):
    """Predicts each configuration's cost, as a log over the baseline's, and its probability of running.

    It fits itself on first use. `thorough` spends more time on that, for choices that are final.
    """

    caution = 0.5
    """A candidate is taken to be worse by this many standard errors of its difference from the leader."""
    drift_checks = True
    """Whether it needs another baseline when the latest launches all seem to have moved."""
    noise_from = 10
    """From this budget on, it needs a second baseline to show the noise."""
    spare_from = 16
    """From this budget on, a confirmation of two pairs keeps a launch to repeat a slow one."""
    races_less = 0
    """The launches of the race that it would rather explore with."""
    combines = True
    """Whether each flag has an effect of its own, so that values from several launches can be combined."""

    def __init__(self, grid: Grid, observed: Observations, *, thorough: bool = False) -> None:
        self.grid, self.observed, self.thorough = grid, observed, thorough

    @abstractmethod
    def predicted(self, rows: Rows) -> Floats:
        """Return the log cost that is expected of each configuration."""

    @abstractmethod
    def log_cost_difference(self, rows: Rows, reference: Rows) -> tuple[Floats, Floats]:
        """Return the mean and standard error of each row's log cost less the reference's."""

    @abstractmethod
    def propose(self, rng: np.random.Generator, left: int, total: int) -> Proposal | None:
        """Return what to try next, or None if all is tried. Of `total` launches, `left` are to explore."""

    @property
    @abstractmethod
    def scatter(self) -> float:
        """The deviation of log cost that the model cannot explain."""

    @property
    @abstractmethod
    def penalties(self) -> Floats:
        """The log cost that each value must save to be kept. It is more if the value may be idle."""

    def leaps(self, row: Rows) -> list[Rows]:
        """Return rows that may be better than this one, though no change of one flag leads towards them."""
        return []

    @cached_property
    def _hazards(self) -> list[Memory | Crashes]:
        """Return the models of failure. What memory explains is not blamed on the other flags too."""
        judged, failed = self.observed.judged, self.observed.failed
        takes_memory = any(
            d.memory or (d.is_predicted and self.grid.domain.memory_bytes) for d in self.grid.dimensions
        )
        memory = [Memory(self.grid, self.observed)] if takes_memory else []
        others = failed & ~memory[0].explained if memory else failed
        return [*memory, *([Crashes(self.grid, judged[~failed], judged[others])] if others.any() else [])]

    def run_probability(self, rows: Rows) -> Floats:
        """Return the probability that each configuration does not fail."""
        return math.prod((model.run_probability(rows) for model in self._hazards), start=np.ones(len(rows)))

    @cached_property
    def best_gain(self) -> float:
        """Return the log cost that the leader, the first of `ranked`, saves over the baseline."""
        costs = self.predicted(np.concatenate([self.grid.baseline[None], self.ranked[:1]]))
        return float(costs[0] - costs[-1])

    @cached_property
    def reluctance(self) -> Floats:
        """Return how far to hold back each value. Only those that no prior sets are, and only at first."""
        grid = self.grid
        # A flag that promises much needs no prior to speak for it.
        unadvised = (
            (grid.advised == 0) * grid.advised.any() / np.repeat(grid.promise.clip(min=1), grid.sizes) ** 2
        )
        unadvised[grid.baseline + grid.offsets] = 0
        return np.asarray(unadvised * _PRIOR_PROBES / len(self.observed.judged))

    def sparsity_penalty(self, rows: Rows) -> Floats:
        """Return the log cost that each row's changed flags must save between them. Tied flags pay once."""
        each = self.penalties / np.repeat(self.grid.tied, self.grid.sizes)
        return np.asarray(self.grid.changed_values(rows) @ each)

    @cached_property
    def ran(self) -> frozenset[bytes]:
        return frozenset(row.tobytes() for row in self.observed.rows)

    @cached_property
    def failed(self) -> frozenset[bytes]:
        return frozenset(row.tobytes() for row in self.observed.judged[self.observed.failed])

    @cached_property
    def ranked(self) -> Rows:
        """Return the distinct configurations that have run and never failed, the best predicted first."""
        observed = self.observed
        distinct = {row.tobytes(): row for row in observed.rows[np.argsort(observed.costs)[:_MOST_RANKED]]}
        rows = self.grid.stack(row for key, row in distinct.items() if key not in self.failed)
        if not len(rows):
            return rows
        return rows[np.argsort(self.predicted(rows), kind="stable")]

    def first_new(self, rows: Rows) -> Proposal | None:
        """Return the first of some rows that is allowed and has not been tried."""
        fresh = (row for row in rows if row.tobytes() not in self.observed.tried)
        return next((Proposal(row) for row in fresh if self.grid.allows(row)), None)

    def anything_new(self, rng: np.random.Generator) -> Proposal | None:
        """Return any configuration that has not been tried, near the latest ones if the space is large."""
        grid, observed = self.grid, self.observed
        if grid.is_small:
            return self.first_new(rng.permutation(grid.everything()))
        known = np.concatenate([grid.baseline[None], observed.rows[-20:], observed.pending])
        return self.first_new(rng.permutation(np.concatenate(list(grid.neighbours(known, rng)))))
