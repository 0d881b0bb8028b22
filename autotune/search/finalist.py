"""From the model to one small configuration, and what each of its flags is worth."""

import itertools
import math

import numpy as np

from autotune.records.config import Config
from autotune.records.preset import Effect, Ratio
from autotune.search.beliefs import Beliefs
from autotune.search.grid import Floats, Mask, Rows

_SAFE = 0.97
"""The chance of running that a configuration needs to go to the confirmation without having run."""
_PROMISING = 0.7
"""A winner's gain must be this many of the model's deviations, or it is not worth confirming."""
_DOUBTFUL = 0.7
_SHARE = 0.015
"""A flag earns its place by giving this much of the gain..."""
_NOISE_SHARE = 0.08
"""...and this much of the noise, or else by a gain that is small but beyond doubt."""


def winner(beliefs: Beliefs, min_gain: float) -> Rows | None:
    """The best configuration that has run, less the flags that do not earn their place."""
    if not len(beliefs.ranked):
        return None
    leaders = beliefs.ranked[np.argsort(_score(beliefs, beliefs.ranked, min_gain))]
    allowed = itertools.islice(filter(beliefs.grid.allows, leaders), 3)
    rows = np.array([beliefs.grid.baseline, *(simplify(beliefs, row, min_gain, _SAFE) for row in allowed)])
    row: Rows = rows[_score(beliefs, rows, min_gain).argmin()]
    gain, doubt = beliefs.excess(beliefs.grid.baseline[None], row)
    worthwhile = gain[0] >= math.log1p(min_gain) / 2 and gain[0] > _PROMISING * doubt[0]
    return row if worthwhile and beliefs.grid.changes(row) else None


def next_heat(beliefs: Beliefs, min_gain: float, rng: np.random.Generator) -> tuple[Rows, list[str]] | None:
    """The favourite, then the favourite less its doubtful flags, then its rivals; with the flags left out."""
    grid, history = beliefs.grid, beliefs.history
    launched = np.concatenate([history.judged, history.pending])

    def wanted(row: Rows, times: int) -> bool:
        count = int((launched == row).all(axis=1).sum())
        unusable = count == 0 and row.tobytes() in history.tried
        return count < times and not unusable and bool(grid.changes(row)) and _open(beliefs, row)

    row = favourite(beliefs, min_gain, rng)
    if wanted(row, 1):
        return row, []
    columns, rows = grid.resets(row)
    worth, doubt = beliefs.excess(rows, row)
    order = np.argsort(worth / doubt)
    doubtful = order[: np.count_nonzero(worth < _DOUBTFUL * doubt)]
    # Flags that came in together cannot be told apart, but one launch can clear them all.
    for dropped in [columns[doubtful], *columns[order[worth[order] < 2 * doubt[order]], None]]:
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


def favourite(beliefs: Beliefs, min_gain: float, rng: np.random.Generator) -> Rows:
    """The small configuration that the model expects most of, whether or not it has run."""
    grid = beliefs.grid
    row = beliefs.ranked[0]
    for _ in range(4):
        rows = np.concatenate([row[None], grid.neighbours(row[None], rng)[0]])
        scores = np.where(_safe(beliefs, rows, 0.7), _score(beliefs, rows, min_gain), np.inf)
        better = (rows[i] for i in np.argsort(scores) if scores[i] < scores[0])
        step = next((other for other in better if _open(beliefs, other)), None)
        if step is None:
            break
        row = step
    return simplify(beliefs, row, min_gain, 0.5)


def simplify(beliefs: Beliefs, row: Rows, min_gain: float, safety: float) -> Rows:
    """Resets flags one at a time, so that of two that stand in for each other, one stays."""
    charge = _charge(beliefs, min_gain)
    while beliefs.grid.changes(row):
        _, rows = beliefs.grid.resets(row)
        worth, doubt = beliefs.excess(rows, row)
        earned = (worth >= charge) | (worth > np.maximum(2 * doubt, math.log1p(min_gain) / 2))
        droppable = ~earned & _safe(beliefs, rows, safety)
        smaller = next((rows[i] for i in np.argsort(worth) if droppable[i] and _open(beliefs, rows[i])), None)
        if smaller is None:
            break
        row = smaller
    return row


def effects(beliefs: Beliefs, row: Rows) -> tuple[Effect, ...]:
    """Largest first."""
    grid = beliefs.grid
    columns, rows = grid.resets(row)
    worth, doubt = beliefs.excess(rows, row)
    return tuple(
        Effect(
            grid.dimensions[columns[i]].name,
            Ratio(
                math.exp(worth[i]),
                (math.exp(worth[i] - 1.96 * doubt[i]), math.exp(worth[i] + 1.96 * doubt[i])),
            ),
            measured=rows[i].tobytes() in beliefs.ran and row.tobytes() in beliefs.ran,
            alternatives=_alternatives(beliefs, row, rows[i], worth[i]) if worth[i] > 2 * doubt[i] else {},
        )
        for i in np.argsort(-worth)
    )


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


def _charge(beliefs: Beliefs, min_gain: float) -> float:
    """The log cost that a flag must save to be worth a line of the preset."""
    return max(_SHARE * beliefs.best_gain, _NOISE_SHARE * beliefs.scatter, math.log1p(min_gain) / 10, 1e-5)


def _safe(beliefs: Beliefs, rows: Rows, chance: float) -> Mask:
    return (beliefs.runs(rows) >= chance) | np.array([row.tobytes() in beliefs.ran for row in rows])


def _score(beliefs: Beliefs, rows: Rows, min_gain: float) -> Floats:
    cost = beliefs.warp.undo(beliefs.cost.mean(rows).mean(axis=0))
    return cost + _charge(beliefs, min_gain) * beliefs.grid.changes(rows)


def _open(beliefs: Beliefs, row: Rows) -> bool:
    return row.tobytes() not in beliefs.failed and beliefs.grid.allows(row)
