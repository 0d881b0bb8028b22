"""What the stored probes teach, with each cost taken relative to its own slot's baseline."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.records.probe import FAILED, Probe
from autotune.search import noise
from autotune.search.grid import Floats, Grid, Mask, Rows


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
    noise: float | None


def read(grid: Grid, probes: Sequence[Probe]) -> History:
    levels = slot_levels(probes)
    usual = statistics.median(levels.values()) if levels else 0.0
    timed, rows, judged, failed, pending, tried = [], [], [], [], [], {grid.baseline.tobytes()}
    costs = []
    for probe in probes:
        row = grid.encode(probe.flags)
        if row is None:
            continue
        measured = probe.outcome in ("ok", "pruned") and probe.cost
        if probe.outcome == "running":
            pending.append(row)
        elif measured or (probe.outcome in FAILED and _as_launched(grid, probe, row)):
            judged.append(row)
            failed.append(not measured)
        elif not (probe.outcome == "not_applied" and probe.flags == grid.decode(row)):
            continue
        tried.add(row.tobytes())
        if measured and probe.cost and probe.phase != "confirm":
            timed.append(probe)
            rows.append(row)
            costs.append(math.log(probe.cost) - levels.get(probe.slot, usual))
    slots: dict[str, int] = {}
    return History(
        rows=grid.stack(rows),
        costs=np.array(costs),
        slots=np.array([slots.setdefault(probe.slot, len(slots)) for probe in timed], dtype=np.intp),
        numbers=np.array([probe.number for probe in timed], dtype=np.intp),
        judged=grid.stack(judged),
        failed=np.array(failed, dtype=bool),
        pending=grid.stack(pending),
        tried=frozenset(tried),
        noise=noise.launch_noise(timed),
    )


def baselines(probes: Sequence[Probe]) -> dict[str, list[float]]:
    """The log costs of each slot's baselines, confirmations aside."""
    costs = defaultdict(list)
    for probe in probes:
        if not probe.flags and probe.phase != "confirm" and probe.outcome == "ok" and probe.cost:
            costs[probe.slot].append(math.log(probe.cost))
    return costs


def slot_levels(probes: Sequence[Probe]) -> dict[str, float]:
    # Disturbances only ever slow a launch, so of two that disagree the faster is right.
    return {slot: statistics.median_low(costs) for slot, costs in baselines(probes).items()}


def _as_launched(grid: Grid, probe: Probe, row: Rows) -> bool:
    """A failure may have been the doing of a flag that has since left the domain. The baseline has none."""
    return bool(probe.flags) and grid.changes(row) == len(probe.flags)
