"""This module decides when to launch the small copy in place of the real job, and with which flags.

The copy is searched as a job of its own, and what it shows is a prior for the search of the real one. It
first repeats launches of the real job. The less those prove, the sooner the next one is due.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autotune.evidence.carry_over import CarryOver
from autotune.evidence.history import is_timed
from autotune.records import history
from autotune.records.config import Domain, Prior
from autotune.records.probe import TWIN_OF, Probe
from autotune.search import allocation, candidate, observations
from autotune.search.goal import Launch
from autotune.search.grid import Grid
from autotune.search.models.base import Surrogate
from autotune.search.models.choice import surrogate_for
from autotune.search.models.gp.model import GpSurrogate
from autotune.search.models.parts.model import PartsSurrogate, Screened

_BEST_ON_COPY = "the best on the small copy"
_LEAST_VALUES = 6  # with fewer to screen, the copy's own baseline would not be won back
_LEAST_SPARE = 7  # nor with fewer launches to explore with
_SHARE = 0.6  # of the exploring budget, if the copy could show every flag
_BESIDE_PRIORS = 0.3  # the cost at which that share falls to nothing, if priors leave little else to find
_LAST_REAL = 3  # the launches of the real job that follow the screening, at least
_MOST_WASTED = 0.5  # the launches of a misleading copy that are to be expected between two of the job
_CARRIES = 0.8  # the share of effects that are on the job too, if the copy carries over
_LEAST_LAUNCHES = 8  # with fewer, the copy shows less than the real launch that they cost
_MOST_LAUNCHES = 48  # the surrogate fits no more


class Screening:
    """`real` and `screens` are the probes of the job and of its copy, without the flags of a layout."""

    def __init__(self, domain: Domain, real: Sequence[Probe], screens: Sequence[Probe]) -> None:
        self._domain, self._real, self._screens = domain, real, history.counted(screens)
        shown = tuple(dimension for dimension in domain.dimensions if dimension.is_screened)
        self._grid = Grid(replace(domain, dimensions=shown, predict=None))
        self._carry_over = CarryOver([*real, *screens])

    @property
    def trusted_launches(self) -> int:
        """How many of the copy's launches the search of the real job may learn from."""
        shown = sum(bool(probe.flags) and is_timed(probe) for probe in self._screens)
        return shown if shown and self._grid.dimensions and not self._carry_over.disagrees else 0

    def surrogate(self, grid: Grid, probes: Sequence[Probe], thorough: bool = False) -> Surrogate:
        """Return the real job's. With parts it takes each effect from the copy, and else the best preset."""
        copy = self._of_copy(thorough=True) if self.trusted_launches else None
        if isinstance(copy, PartsSurrogate):
            screened = Screened(copy, self._carry_over.scale, _CARRIES * self._carry_over.trust)
            return surrogate_for(grid, probes, screened, thorough)
        if copy and (best := self._grid.decode(candidate.favourite(copy))):
            grid = Grid(replace(grid.domain, priors=(Prior(_BEST_ON_COPY, best), *grid.domain.priors)))
        return surrogate_for(grid, probes, thorough=thorough)

    def next_launch(self, slot: str, spare: int, min_gain: float, rng: np.random.Generator) -> Launch | None:
        """Return the copy's next launch, or None for one of the real job. `spare` of those are to explore."""
        check, screens = self._carry_over, self._screens
        if check.is_too_costly or check.disagrees or spare <= _LAST_REAL:
            return None
        if not screens:
            is_worth = self._grid.alternatives >= _LEAST_VALUES and spare >= _LEAST_SPARE
            return Launch("screen", {}, label="shows what the copy costs") if is_worth else None
        if check.cost is None or not (left := self._room(spare, check.cost)):
            return None
        if not any(p.slot == slot and not p.flags for p in screens):
            return Launch("screen", {}, label="sets the slot's level")
        if twin := self._twin():
            return twin
        latest = max((probe.number for probe in self._real if probe.flags), default=-1)
        unchecked = sum(bool(p.flags) and p.twin is None and p.number > latest for p in screens)
        if not check.twins or (unchecked + 1) * (1 - check.trust) > _MOST_WASTED:
            return None
        surrogate = self._of_copy()
        proposal = surrogate.propose(rng, left, left + len(screens))
        if not proposal or allocation.is_resolved(surrogate, proposal, min_gain, len(screens)):
            return None
        return Launch("screen", self._grid.decode(proposal.row))

    def _of_copy(self, thorough: bool = False) -> Surrogate:
        """Return the copy's own surrogate, which models the parts that the real job's does if it has them."""
        observed = observations.read(self._grid, self._screens)
        real = surrogate_for(Grid(self._domain), self._real)
        if isinstance(real, PartsSurrogate) and observed.shares.keys() >= set(real.parts):
            return PartsSurrogate(self._grid, observed, real.parts, thorough=thorough)
        return GpSurrogate(self._grid, observed, thorough=thorough)

    def _room(self, spare: int, cost: float) -> int:
        """Return how many more launches keep the copy within its share, in whole launches of the job."""
        spent = history.screening_cost([*self._real, *self._screens])
        explored = sum(
            bool(probe.flags) and probe.phase != "confirm" for probe in history.counted(self._real)
        )
        values = np.array([d.promise * (len(d.values) - 1) for d in self._domain.dimensions])
        share = _SHARE * np.average([d.is_screened for d in self._domain.dimensions], weights=values + 1e-9)
        share *= 1 - self._grid.coverage * cost / _BESIDE_PRIORS
        allowed = round(share * (spare + explored + math.ceil(spent)))
        if allowed / cost < _LEAST_LAUNCHES:
            return 0
        return max(min(int((allowed - spent) / cost), _MOST_LAUNCHES - len(self._screens)), 0)

    def _twin(self) -> Launch | None:
        """Return a repeat of the real job's latest launch, with the flags that the copy can show."""
        for latest in [p for p in self._real if p.flags and is_timed(p) and p.phase != "confirm"][-1:]:
            flags = self._grid.decode(self._grid.nearest(latest.flags))
            if self._domain.allows(flags) and all(probe.flags != flags for probe in self._screens):
                return Launch("screen", flags, label=f"{TWIN_OF}{latest.number}")
        return None
