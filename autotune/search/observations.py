"""This module turns the stored probes into the arrays that the surrogate is fitted to."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.evidence import noise
from autotune.evidence.failures import Failures
from autotune.evidence.history import Scale, baseline_levels, is_timed, scale_of, slot_levels
from autotune.evidence.noise import Noise
from autotune.records.parts import HIDDEN_COMMUNICATION
from autotune.records.probe import FAILED, Probe
from autotune.search.grid import Floats, Grid, Mask, Rows


@dataclass(frozen=True)
class Observations:
    """The probes are held as arrays. The first five have an entry for each timed launch, in order."""

    rows: Rows
    costs: Floats  # the log of the cost over the slot's baseline
    slots: Rows
    numbers: Rows
    shares: dict[str, Floats]  # each part's share of the step, and NaN where a launch did not time it
    judged: Rows  # the configurations that are known to run or to fail
    failed: Mask  # which of `judged` failed
    out_of_memory: Mask  # and which ran out of memory
    peaks: Floats  # their peak bytes on a GPU, or NaN
    pending: Rows  # the configurations that are running
    tried: frozenset[bytes]  # all of the above, and any whose flags did not take effect
    slower: frozenset[bytes]  # see `noise.clearly_slower`
    scatter: Noise  # between repeated launches
    slow_limit: float  # see `noise.slow_limit`

    @property
    def noise(self) -> float | None:
        return self.scatter.deviation

    def costs_of(self, row: Rows) -> list[float]:
        return list(self.costs[(self.rows == row).all(axis=1)])


def read(grid: Grid, probes: Sequence[Probe]) -> Observations:
    levels = baseline_levels(probes)
    usual = statistics.median(list(slot_levels(probes).values()) or [0.0])
    timed, rows, costs, judged, ended, pending = [], [], [], [], [], []
    tried = {grid.baseline.tobytes()}
    flukes = Failures(probes).flukes()
    for probe in probes:
        row = grid.encode(probe.flags)
        if row is None or probe.number in flukes:
            continue
        if probe.outcome == "running":
            pending.append(row)
        elif is_timed(probe) or (probe.outcome in FAILED and _as_launched(grid, probe, row)):
            judged.append(row)
            ended.append(probe)
        elif not (probe.outcome == "not_applied" and _as_launched(grid, probe, row)):
            continue
        tried.add(row.tobytes())
        if probe.cost and is_timed(probe) and (probe.phase != "confirm" or scale_of(probe) in levels):
            timed.append(probe)
            rows.append(row)
            costs.append(math.log(probe.cost) - levels.get(scale_of(probe), usual))
    variances: dict[Scale, int] = {}
    repeats = noise.repeats(timed)
    limit = noise.slow_limit(repeats)
    return Observations(
        rows=grid.stack(rows),
        costs=np.array(costs),
        slots=np.array(
            [variances.setdefault(scale_of(probe), len(variances)) for probe in timed], dtype=np.intp
        ),
        numbers=np.array([probe.number for probe in timed], dtype=np.intp),
        shares=_shares(timed),
        judged=grid.stack(judged),
        failed=np.array([probe.outcome in FAILED for probe in ended], dtype=bool),
        out_of_memory=np.array([probe.outcome == "oom" for probe in ended], dtype=bool),
        peaks=np.array([probe.gpu_memory_bytes or np.nan for probe in ended]),
        pending=grid.stack(pending),
        tried=frozenset(tried),
        slower=frozenset(grid.nearest(flags).tobytes() for flags in noise.clearly_slower(timed)),
        scatter=noise.pooled(repeats, limit),
        slow_limit=limit,
    )


def _shares(timed: Sequence[Probe]) -> dict[str, Floats]:
    names = dict.fromkeys(name for probe in timed for name in probe.parts if name != HIDDEN_COMMUNICATION)
    steps = np.array([probe.step_time_s or np.nan for probe in timed])
    return {name: np.array([probe.parts.get(name, np.nan) for probe in timed]) / steps for name in names}


def _as_launched(grid: Grid, probe: Probe, row: Rows) -> bool:
    """Return whether a probe changed flags, all still in the domain, so that it can take the blame."""
    return bool(probe.flags) and grid.changes(row) == len(probe.flags)
