"""What the stored probes teach, with each cost taken relative to its own slot's baseline."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.records.probe import FAILED, Outcome, Probe
from autotune.search.grid import Floats, Grid, Mask, Rows
from autotune.search.noise import Noise, study_noise

MAYBE_CHANCE: tuple[Outcome, ...] = ("crashed", "timeout")
"""Failures that a dropped connection causes as easily as a flag."""
_Scale = tuple[str, int | None]
"""Costs compare directly on one slot, and within the search or within one round's confirmation."""


@dataclass(frozen=True)
class History:
    rows: Rows
    """The configurations that have a cost, in the order of their launch."""
    costs: Floats
    """Log cost over the slot's baseline."""
    slots: Rows
    numbers: Rows
    judged: Rows
    """The configurations that are known to run or to fail."""
    failed: Mask
    pending: Rows
    tried: frozenset[bytes]
    """All of the above, and any other that a second launch would teach nothing about."""
    scatter: Noise
    """Between repeated launches."""

    @property
    def noise(self) -> float | None:
        return self.scatter.deviation

    def costs_of(self, row: Rows) -> Floats:
        return self.costs[np.flatnonzero((self.rows == row).all(axis=1))]


def read(grid: Grid, probes: Sequence[Probe]) -> History:
    levels = _levels(probes)
    usual = statistics.median(list(slot_levels(probes).values()) or [0.0])
    timed, rows, costs, judged, failed, pending = [], [], [], [], [], []
    tried = {grid.baseline.tobytes()}
    flukes = _flukes(probes)
    for probe in probes:
        row = grid.encode(probe.flags)
        if row is None or probe.number in flukes:
            continue
        if probe.outcome == "running":
            pending.append(row)
        elif is_timed(probe) or (probe.outcome in FAILED and _as_launched(grid, probe, row)):
            judged.append(row)
            failed.append(probe.outcome in FAILED)
        elif not (probe.outcome == "not_applied" and _as_launched(grid, probe, row)):
            continue
        tried.add(row.tobytes())
        if probe.cost and is_timed(probe) and (probe.phase != "confirm" or _scale(probe) in levels):
            timed.append(probe)
            rows.append(row)
            costs.append(math.log(probe.cost) - levels.get(_scale(probe), usual))
    scales: dict[_Scale, int] = {}
    return History(
        rows=grid.stack(rows),
        costs=np.array(costs),
        slots=np.array([scales.setdefault(_scale(probe), len(scales)) for probe in timed], dtype=np.intp),
        numbers=np.array([probe.number for probe in timed], dtype=np.intp),
        judged=grid.stack(judged),
        failed=np.array(failed, dtype=bool),
        pending=grid.stack(pending),
        tried=frozenset(tried),
        scatter=study_noise(timed),
    )


def is_timed(probe: Probe) -> bool:
    return probe.outcome in ("ok", "pruned") and bool(probe.cost)


def baselines(probes: Sequence[Probe]) -> dict[str, list[float]]:
    """The log costs of each slot's baselines, confirmations aside."""
    return {slot: costs for (slot, round), costs in _baselines(probes).items() if round is None}


def slot_levels(probes: Sequence[Probe]) -> dict[str, float]:
    return {slot: level for (slot, round), level in _levels(probes).items() if round is None}


def _flukes(probes: Sequence[Probe]) -> set[int]:
    """The numbers of lone crashes of configurations that have otherwise run."""
    crashes = [probe for probe in probes if probe.outcome in MAYBE_CHANCE]
    return {
        crash.number
        for crash in crashes
        if sum(other.flags == crash.flags for other in crashes) == 1
        and any(other.flags == crash.flags and is_timed(other) for other in probes)
    }


def _scale(probe: Probe) -> _Scale:
    return probe.slot, probe.round if probe.phase == "confirm" else None


def _baselines(probes: Sequence[Probe]) -> dict[_Scale, list[float]]:
    costs = defaultdict(list)
    for probe in probes:
        if not probe.flags and probe.cost and is_timed(probe):
            costs[_scale(probe)].append(math.log(probe.cost))
    return costs


def _levels(probes: Sequence[Probe]) -> dict[_Scale, float]:
    # Disturbances only ever slow a launch, so of two that disagree the faster is right.
    return {scale: statistics.median_low(costs) for scale, costs in _baselines(probes).items()}


def _as_launched(grid: Grid, probe: Probe, row: Rows) -> bool:
    """A failure may have been the doing of a flag that has since left the domain. The baseline has none."""
    return bool(probe.flags) and grid.changes(row) == len(probe.flags)
