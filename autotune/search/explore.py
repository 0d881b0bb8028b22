"""Which untried configuration is most worth a probe."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from autotune.search.beliefs import Beliefs
from autotune.search.grid import Floats, Grid, Rows

_OPENING = 5
"""Configurations to time before the model chooses. With priors, two will do."""
_BUNDLE = 0.6
"""The share of the flags that an opening bundle changes."""
_BLIND_BUNDLE = 0.2
"""The same while priors are still running. Many slots open at once, and most unadvised changes do harm."""
_BOLDNESS = ((0.0, 0.5), (1.1, 2.2))
"""By the probes ahead for each value to try: how much the model's overconfident doubt is widened."""
_THRIFT = ((0.18, 0.36), (2.5, 0.0))
"""By the share of the budget ahead: how many times over each flag's charge is levied."""
_CAUTION = 0.4
"""The chance of running is raised to this power. The best configurations often lie next to ones that fail."""
_DOOMED = 0.08
"""Below this chance nothing is hoped for, since the doubt about the cost of what never runs never shrinks."""
_NOVELTY = 0.35
_RECENT = 15
_TRUST = 6.0
"""The number of probes over which the search widens from the priors' values to the rest."""
_CLIMBS = 2
_STARTS = 2
_LISTED = 512
"""A space of up to this many configurations is searched in full."""


@dataclass(frozen=True)
class Proposal:
    row: Rows
    hope: float = np.inf
    """The improvement in log cost that is expected of it."""


def propose(beliefs: Beliefs, rng: np.random.Generator, left: float, total: float) -> Proposal | None:
    """None if everything has been tried. Of a budget of `total` launches, `left` are still to explore."""
    grid, history = beliefs.grid, beliefs.history
    opening = 2 if grid.advised.any() else _OPENING
    if np.count_nonzero(grid.changes(history.rows)) < opening or not len(beliefs.ranked):
        return _first_new(beliefs, _bundles(beliefs, rng)) or _anything_new(beliefs, rng)
    hope = _hope(beliefs, rng, left, total)
    leaders = beliefs.ranked[:4]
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
        return Proposal(rows[index], float(values[index]) * beliefs.slope)
    return _anything_new(beliefs, rng)


def _hope(beliefs: Beliefs, rng: np.random.Generator, left: float, total: float) -> Callable[[Rows], Floats]:
    """Expected improvement on the leader, weighed by the chance of running. Negative for what was tried."""
    grid, history, leader = beliefs.grid, beliefs.history, beliefs.ranked[0]
    boldness = float(np.interp(left / grid.alternatives, *_BOLDNESS))
    # Early on, flags that seem idle keep changing, which is how one that is not gets noticed. Later they are
    # charged for, so that the leaders have shed them by the end. With no priors and fewer probes than values
    # to try, that would shed flags that help too, so it comes later and more gently.
    informed = 1.0 if grid.advised.any() else float(np.clip(beliefs.evidence**2, 0.4, 1))
    thrift = informed * float(np.interp(left / total / informed, *_THRIFT))
    levy = thrift / beliefs.slope
    leaning = max(1 - thrift, 0) * _novelty(beliefs, rng) + _advice(beliefs)
    leaning -= np.repeat(leaning[leader + grid.offsets], grid.sizes)
    rivals = np.concatenate([beliefs.ranked[:12], history.pending])
    means = beliefs.cost.mean(rivals)
    best = (means - means[:, :1] + levy * beliefs.charge(rivals)).min(axis=1, keepdims=True)

    def hope(rows: Rows) -> Floats:
        mean, variance = beliefs.cost.contrast(rows, leader)
        # Doubt that is small beside the noise is doubt that one more probe cannot clear up.
        spread = boldness * variance / np.sqrt(variance + beliefs.cost.scales[:, 2:3])
        z = (best - mean - levy * beliefs.charge(rows)) / spread
        gain = (spread * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))).mean(axis=0).clip(min=0)
        chance = beliefs.runs(rows)
        value = (
            gain * (chance > _DOOMED) * chance**_CAUTION * np.exp(leaning[rows + grid.offsets].sum(axis=1))
        )
        return np.where([row.tobytes() in history.tried for row in rows], -1.0, value)

    return hope


def _novelty(beliefs: Beliefs, rng: np.random.Generator) -> Floats:
    """For each value, a slight preference if recent probes have seldom had it."""
    grid, recent = beliefs.grid, beliefs.history.judged[-_RECENT:]
    share = np.bincount((recent + grid.offsets).ravel(), minlength=grid.sizes.sum()) / len(recent)
    preference = rng.normal(0, 0.2, len(share)) - share
    return np.asarray(_NOVELTY * preference * np.repeat(grid.promise.clip(max=1), grid.sizes))


def _advice(beliefs: Beliefs) -> Floats:
    """For each value, a reluctance to change to it if no prior does, which fades with data."""
    grid = beliefs.grid
    # A flag that promises much needs no prior to speak for it.
    unadvised = -1 / np.repeat(grid.promise.clip(min=1), grid.sizes) ** 2
    advice: Floats = np.where(grid.advised > 0, 0, unadvised) * grid.advised.any()
    advice[grid.baseline + grid.offsets] = 0
    return advice * _TRUST / len(beliefs.history.judged)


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
    share = _BLIND_BUNDLE if grid.advised.any() and len(history.pending) else _BUNDLE
    share *= np.sqrt((len(history.costs) + 1) / (len(history.judged) + 1))
    rows = grid.mutate(np.tile(grid.baseline, (40, 1)), (share * grid.promise).clip(max=0.8), rng)
    known = np.concatenate([grid.baseline[None], history.judged, history.pending])[-60:]
    alike = ((rows[:, None] == known) * grid.promise).sum(axis=2) / grid.promise.sum()
    repeated = ((rows[:, None] == known) & (known != grid.baseline)).sum(axis=(1, 2))
    risk = -_CAUTION * np.log(beliefs.runs(rows) + 1e-9)
    order = np.argsort(repeated / (grid.changes(rows) + 0.1) + alike.max(axis=1) + risk, kind="stable")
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
