"""From the model to one small configuration, and what each of its flags is worth."""

import math

import numpy as np
from scipy.special import stdtrit

from autotune.records.config import Config
from autotune.records.preset import Effect, Ratio
from autotune.search.beliefs import Beliefs
from autotune.search.grid import Floats, Mask, Rows
from autotune.search.noise import SLOW

_SAFE = 0.9
"""The chance of running that a configuration needs to go to the confirmation without having run."""
_PROMISING = ((15, 50), (0.7, 1.2))
"""By the launches that it is the best of: the model's deviations that make a gain worth confirming."""
_HANDFUL = 12
"""A model of fewer launches doubts everything, so then a plain lead is worth confirming."""
_DOUBTFUL = 0.5
_SURE = 2.0
"""A flag's worth in deviations: below the first it is doubtful, and above the second it surely helps."""
_SLIGHT = ((0, 8), (0, 0.08))
"""By the gain in deviations of noise: the share of it that may go with the flags that do not surely help."""
_RISK = 1.0
"""A configuration that has not run is taken to be this many deviations worse than the model expects."""


def winner(beliefs: Beliefs, min_gain: float) -> Rows | None:
    """The best configuration that has run, less the flags that do not earn their place."""
    grid, history = beliefs.grid, beliefs.history
    changed = beliefs.ranked[grid.changes(beliefs.ranked) > 0]
    if not len(changed):
        return None
    leader: Rows | None = next(filter(grid.allows, changed[np.argsort(_score(beliefs, changed))]), None)
    if leader is None:
        return None
    row = _core(beliefs, simplify(beliefs, leader, _SAFE, _RISK), _SAFE)
    gain, doubt = beliefs.excess(grid.baseline[None], row)
    promising = np.interp(len(history.costs), *_PROMISING) * doubt[0]
    if gain[0] >= math.log1p(min_gain) / 2 and gain[0] > promising and grid.changes(row):
        return row
    lead = -history.costs_of(leader).min()
    if len(history.costs) < _HANDFUL and lead > max(math.log1p(min_gain), 2 * (history.noise or 0)):
        return row if grid.changes(row) else leader
    return None


def next_heat(beliefs: Beliefs, rng: np.random.Generator) -> tuple[Rows, list[str]] | None:
    """The favourite, then the favourite less its doubtful flags, then its rivals; with the flags left out."""
    grid, history = beliefs.grid, beliefs.history
    launched = np.concatenate([history.judged, history.pending])

    def wanted(row: Rows, times: int) -> bool:
        count = int((launched == row).all(axis=1).sum())
        unusable = count == 0 and row.tobytes() in history.tried
        return count < times and not unusable and bool(grid.changes(row)) and _open(beliefs, row)

    row = favourite(beliefs, rng)
    if wanted(row, 1):
        return row, []
    columns, rows = grid.resets(row)
    worth, doubt = beliefs.excess(rows, row)
    order = np.argsort(worth / doubt)
    doubtful = order[: np.count_nonzero(worth < _DOUBTFUL * doubt)]
    # Flags that came in together cannot be told apart, but one launch can clear them all.
    for dropped in [columns[doubtful], *columns[order[worth[order] < _SURE * doubt[order]], None]]:
        smaller = row.copy()
        smaller[dropped] = grid.baseline[dropped]
        if wanted(smaller, 1) and beliefs.runs(smaller[None])[0] > 0.5:
            return smaller, [grid.dimensions[column].name for column in dropped]
    if wanted(row, 2):
        return row, []
    for index in order:
        if wanted(rows[index], 1):
            return rows[index], [grid.dimensions[columns[index]].name]
    return next(((rival, []) for rival in beliefs.ranked[:3] if wanted(rival, 2)), None)


def favourite(beliefs: Beliefs, rng: np.random.Generator) -> Rows:
    """The small configuration that the model expects most of, whether or not it has run."""
    row = beliefs.ranked[_score(beliefs, beliefs.ranked).argmin()]
    for _ in range(2):
        rows = np.concatenate([row[None], beliefs.grid.neighbours(row[None], rng)[0]])
        scores = np.where(_safe(beliefs, rows, 0.7), _score(beliefs, rows), np.inf)
        better = (rows[i] for i in np.argsort(scores) if scores[i] < scores[0])
        row = next((other for other in better if _open(beliefs, other)), row)
    return _core(beliefs, simplify(beliefs, row, 0.6, _RISK / 4), 0.6)


def simplify(beliefs: Beliefs, start: Rows, safety: float, risk: float) -> Rows:
    """Resets flags one at a time, so that of two that stand in for each other, one stays."""
    row, lowest = start, float(beliefs.charge(start))
    while beliefs.grid.changes(row):
        _, rows = beliefs.grid.resets(row)
        loss, doubt = beliefs.excess(rows, start)
        scores = loss + risk * doubt * ~_ran(beliefs, rows) + beliefs.charge(rows)
        better = (scores < lowest) & _safe(beliefs, rows, safety)
        index = next((i for i in np.argsort(scores) if better[i] and _open(beliefs, rows[i])), None)
        if index is None:
            break
        row, lowest = rows[index], scores[index]
    return row


def _core(beliefs: Beliefs, start: Rows, safety: float) -> Rows:
    """Only the flags that surely help, if they give nearly all of the gain. Otherwise all of them."""
    row = start
    while beliefs.grid.changes(row):
        _, rows = beliefs.grid.resets(row)
        worth, doubt = beliefs.excess(rows, row)
        unsure = (rows[i] for i in np.argsort(worth) if worth[i] < _SURE * doubt[i])
        smaller = next((other for other in unsure if _open(beliefs, other)), None)
        if smaller is None:
            break
        row = smaller
    loss, _ = beliefs.excess(row[None], start)
    share = np.interp(beliefs.best_gain / beliefs.scatter, *_SLIGHT)
    slight = loss[0] < min(share * beliefs.best_gain, beliefs.scatter)
    return row if slight and _safe(beliefs, row[None], safety)[0] else start


def effects(beliefs: Beliefs, row: Rows) -> tuple[Effect, ...]:
    """Largest first."""
    columns, rows = beliefs.grid.resets(row)
    found = []
    for column, without, worth, doubt in zip(columns, rows, *beliefs.excess(rows, row), strict=True):
        measured = _measured(beliefs, row, without, worth, doubt)
        middle, reach = measured or (worth, 1.96 * doubt)
        ratio = Ratio(math.exp(middle), (math.exp(middle - reach), math.exp(middle + reach)))
        alternatives = _alternatives(beliefs, row, without, worth) if worth > _SURE * doubt else {}
        found.append(Effect(beliefs.grid.dimensions[column].name, ratio, bool(measured), alternatives))
    return tuple(sorted(found, key=lambda effect: -effect.ratio.estimate))


def _measured(
    beliefs: Beliefs, row: Rows, without: Rows, worth: float, doubt: float
) -> tuple[float, float] | None:
    """A flag's worth from launches with and without it, and the reach of its 95% interval."""
    history = beliefs.history
    sides = [history.costs_of(without), history.costs_of(row)]
    if not (history.noise and all(map(len, sides))):
        return None
    sides = [costs[costs <= costs.min() + max(SLOW, 5 * history.noise)] for costs in sides]
    difference = float(sides[0].mean() - sides[1].mean())
    error = history.noise * math.sqrt(sum(1 / len(costs) for costs in sides))
    # A lone launch that is far from what all the others predict was probably a slow one.
    if min(map(len, sides)) == 1 and abs(difference - worth) > max(SLOW, 3 * math.hypot(doubt, error)):
        return None
    return difference, min(float(stdtrit(history.scatter.freedom, 0.975)) * error, 20.0)


def _alternatives(beliefs: Beliefs, row: Rows, without: Rows, worth: float) -> Config:
    """The flags outside the preset that win back nearly all that dropping one of its flags loses."""
    grid = beliefs.grid
    rows = grid.neighbours(without[None], np.random.default_rng(0))[0]
    rows = rows[((rows != without) & (row == grid.baseline)).any(axis=1)]
    loss, doubt = beliefs.excess(rows, row)
    found: Config = {}
    for index in np.argsort(-loss):
        if (
            loss[index] < 0.3 * worth
            and loss[index] + doubt[index] < 0.6 * worth
            and _open(beliefs, rows[index])
        ):
            found |= grid.decode(np.where(rows[index] != without, rows[index], grid.baseline))
    return found


def _ran(beliefs: Beliefs, rows: Rows) -> Mask:
    return np.array([row.tobytes() in beliefs.ran for row in rows])


def _safe(beliefs: Beliefs, rows: Rows, chance: float) -> Mask:
    return (beliefs.runs(rows) >= chance) | _ran(beliefs, rows)


def _score(beliefs: Beliefs, rows: Rows) -> Floats:
    return beliefs.warp.undo(beliefs.cost.mean(rows).mean(axis=0)) + beliefs.charge(rows)


def _open(beliefs: Beliefs, row: Rows) -> bool:
    return row.tobytes() not in beliefs.failed and beliefs.grid.allows(row)
