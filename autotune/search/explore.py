"""Which untried configuration is most worth a probe."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from autotune.search.beliefs import Beliefs
from autotune.search.grid import Floats, Grid, Rows

_OPENING = 4
"""Costs to gather from bundles before the model chooses."""
_BOLDNESS = ((0.1, 0.4), (1.5, 3.0))
_CAUTION = 2.0
_CLIMBS = 3
_STARTS = 2
_LISTED = 512
"""A space of up to this many configurations is searched in full."""
_CHARGE = 0.005
_SHARE = 0.5


@dataclass(frozen=True)
class Proposal:
    row: Rows
    hope: float = np.inf
    """The improvement in log cost that is expected of it."""


def propose(beliefs: Beliefs, rng: np.random.Generator, ahead: float) -> Proposal | None:
    """None if everything has been tried. `ahead` is the share of the budget that is left to explore."""
    grid, history = beliefs.grid, beliefs.history
    if np.count_nonzero(grid.changes(history.rows)) < _OPENING or not len(beliefs.ranked):
        return _first_new(beliefs, _bundles(beliefs, rng)) or _anything_new(beliefs, rng)
    boldness = float(np.interp(ahead, *_BOLDNESS))
    leaders = beliefs.ranked[:4]
    best = beliefs.cost.mean(np.concatenate([leaders, history.pending])).min(axis=1, keepdims=True)

    def hope(rows: Rows) -> Floats:
        mean, variance = beliefs.cost.predict(rows)
        # Doubt that is small beside the noise is doubt that one more probe cannot clear up.
        noise = beliefs.cost.scales[:, 2:3]
        spread = boldness * variance / np.sqrt(variance + noise)
        z = (best - mean) / spread
        gain = (spread * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))).mean(axis=0)
        value: Floats = gain * beliefs.runs(rows) ** _CAUTION * (1 - _CHARGE) ** grid.changes(rows)
        return np.where([row.tobytes() in history.tried for row in rows], -1.0, value)

    if grid.size <= _LISTED:
        rows = grid.everything()
        values = hope(rows)
    else:
        parents = leaders[rng.integers(len(leaders), size=60)]
        rows = grid.mutate(parents, rng.uniform(0.05, 0.5, (len(parents), 1)) * grid.promise.clip(max=1), rng)
        rows = np.concatenate([rows, grid.neighbours(leaders[:1], rng)[0]])
        values = hope(rows)
        for _ in range(_CLIMBS):
            starts = _allowed_best(beliefs, rows, values, _STARTS)
            if not len(starts):
                break
            around = grid.neighbours(rows[starts], rng)
            scores = hope(around.reshape(-1, len(grid.sizes))).reshape(around.shape[:2])
            merged = np.concatenate(
                [_combine(rows[s], values[s], *near) for s, *near in zip(starts, around, scores, strict=True)]
            )
            rows = np.concatenate([rows, *around, merged])
            values = np.concatenate([values, *scores, hope(merged)])
    for index in _allowed_best(beliefs, rows, values, 1):
        return Proposal(rows[index], float(values[index]) * beliefs.warp.slope)
    return _anything_new(beliefs, rng)


def _combine(row: Rows, value: float, neighbours: Rows, values: Floats) -> Rows:
    """The row with its best one, two, three... moves made together, which climbs many flags in a step."""
    result, current = [row], row
    for index in np.argsort(-values)[:12]:
        moved = (neighbours[index] != row) & (current == row)
        if values[index] > value and moved.any():
            current = np.where(moved, neighbours[index], current)
            result.append(current)
    return np.array(result)


def _allowed_best(beliefs: Beliefs, rows: Rows, values: Floats, count: int) -> Rows:
    found: dict[bytes, int] = {}
    for index in np.argsort(-values, kind="stable"):
        if len(found) == count or values[index] < 0:
            break
        if rows[index].tobytes() not in found and beliefs.grid.allows(rows[index]):
            found[rows[index].tobytes()] = int(index)
    return np.array(list(found.values()), dtype=np.intp)


def _bundles(beliefs: Beliefs, rng: np.random.Generator) -> Rows:
    """Many flags changed at once, those first that are unlike what was tried. Failures shrink the bundles."""
    grid, history = beliefs.grid, beliefs.history
    share = _SHARE * (len(history.costs) + 1) / (len(history.judged) + 1)
    rows = grid.mutate(np.tile(grid.baseline, (40, 1)), (share * grid.promise).clip(max=0.7), rng)
    known = np.concatenate([grid.baseline[None], history.judged, history.pending])[-60:]
    alike = ((rows[:, None] == known) * grid.promise).sum(axis=2) / grid.promise.sum()
    repeated = ((rows[:, None] == known) & (known != grid.baseline)).sum(axis=(1, 2))
    order = np.argsort(repeated / (grid.changes(rows) + 0.1) + alike.max(axis=1), kind="stable")
    return grid.stack([repair(grid, rows[index], rng) for index in order[:3]])


def repair(grid: Grid, row: Rows, rng: np.random.Generator) -> Rows:
    """As much of the row as the constraints allow."""
    if grid.allows(row):
        return row
    result = grid.baseline.copy()
    # Twice, since one flag can be allowed only once another is set.
    for column in np.tile(rng.permutation(np.flatnonzero(row != grid.baseline)), 2):
        if result[column] != row[column]:
            result[column] = row[column]
            if not grid.allows(result):
                result[column] = grid.baseline[column]
    return result


def _anything_new(beliefs: Beliefs, rng: np.random.Generator) -> Proposal | None:
    grid = beliefs.grid
    if grid.size <= _LISTED:
        return _first_new(beliefs, rng.permutation(grid.everything()))
    known = np.concatenate([grid.baseline[None], beliefs.history.rows[-20:], beliefs.history.pending])
    return _first_new(beliefs, rng.permutation(np.concatenate(list(grid.neighbours(known, rng)))))


def _first_new(beliefs: Beliefs, rows: Rows) -> Proposal | None:
    fresh = (row for row in rows if row.tobytes() not in beliefs.history.tried)
    return next((Proposal(row) for row in fresh if beliefs.grid.allows(row)), None)
