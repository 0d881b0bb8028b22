"""This module chooses which recipe, expert preset or earlier answer to launch next, and how much of it."""

from collections.abc import Sequence

import numpy as np

from autotune.records.history import counted
from autotune.records.probe import Probe
from autotune.search.goal import Launch
from autotune.search.grid import Grid, Rows
from autotune.search.models.base import Surrogate

_PROBES_A_PRIOR = 5
_SURE = 0.93  # a prior that is less likely to run waits until the others have shown what memory flags take,
_WORTH_RISKING = 0.6  # and then gives up memory until it is this likely to, or certain at a second try


def next_launch(surrogate: Surrogate, probes: Sequence[Probe], total: int) -> Launch | None:
    """Return the launch of a prior, if one is due. A budget of any size has room for the first."""
    grid = surrogate.grid
    launched = counted(probe for probe in probes if probe.phase == "prior")
    room = 1 + total // _PROBES_A_PRIOR - len(launched)
    is_free = np.array([not dimension.memory for dimension in grid.dimensions])
    done = {(p.label, grid.nearest(p.flags)[is_free].tobytes()) for p in launched if p.outcome != "oom"}
    due: list[tuple[bool, Launch]] = []
    for prior in grid.domain.priors[: None if room > 0 else 1]:
        whole = grid.nearest(prior.config)
        has_failed = any(probe.label == prior.name and probe.outcome == "oom" for probe in launched)
        row = _fitting(surrogate, whole, 1 if has_failed else _WORTH_RISKING)
        row = grid.repair(row, np.random.default_rng(0))
        if row.tobytes() not in surrogate.observed.tried and (prior.name, row[is_free].tobytes()) not in done:
            is_risky = bool(surrogate.run_probability(whole[None])[0] < _SURE)
            due.append((is_risky, Launch("prior", grid.decode(row), label=prior.name)))
        if len(due) >= max(room, 1):
            break
    return min(due, key=lambda each: each[0])[1] if due else None


def _fitting(surrogate: Surrogate, row: Rows, chance: float) -> Rows:
    """Return the row, less as many steps of the flags that take memory as give it this chance to run."""
    while surrogate.run_probability(row[None])[0] < chance:
        if not len(lower := _steps_down(surrogate.grid, row)):
            break
        row = lower[surrogate.run_probability(lower).argmax()]
    return row


def _steps_down(grid: Grid, row: Rows) -> Rows:
    """Return the rows in which one flag that takes memory is a value nearer to the baseline's."""
    rows = []
    for flag, (dimension, ahead) in enumerate(zip(grid.dimensions, row - grid.baseline, strict=True)):
        if dimension.memory and (ahead * dimension.memory > 0 if dimension.is_ladder else ahead):
            rows.append(row.copy())
            rows[-1][flag] -= np.sign(ahead) if dimension.is_ladder else ahead
    return grid.stack(rows)
