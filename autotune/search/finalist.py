"""From the model to one small configuration, and what each of its flags is worth."""

import math

import numpy as np

from autotune.records.config import Config
from autotune.records.preset import Effect, Ratio
from autotune.search.beliefs import Beliefs
from autotune.search.grid import Floats, Rows

_SURE = 0.5
"""A flag stays if its worth exceeds the charge by this many deviations."""
_SAFE = 0.9
_SHARE = 0.01


def winner(beliefs: Beliefs, min_gain: float) -> Rows | None:
    """The best configuration that has run, less the flags that do not earn their place."""
    if not len(beliefs.history.costs):
        return None
    rows = beliefs.grid.stack(simplify(beliefs, row, min_gain, _SAFE) for row in beliefs.ranked[:3])
    row = rows[_score(beliefs, rows, min_gain).argmin()]
    gain, doubt = beliefs.excess(beliefs.grid.baseline[None], row)
    worthwhile = gain[0] >= math.log1p(min_gain) / 2 and gain[0] > doubt[0]
    return row if worthwhile and beliefs.grid.changes(row) else None


def favourite(beliefs: Beliefs, min_gain: float, rng: np.random.Generator) -> Rows:
    """The small configuration that the model expects most of, whether or not it has run."""
    grid = beliefs.grid
    row = beliefs.ranked[0]
    for _ in range(4):
        rows = np.concatenate([row[None], grid.neighbours(row[None], rng)[0]])
        scores = np.where(beliefs.runs(rows) > 0.7, _score(beliefs, rows, min_gain), np.inf)
        better = (rows[i] for i in np.argsort(scores) if scores[i] < scores[0])
        step = next((other for other in better if _open(beliefs, other)), None)
        if step is None:
            break
        row = step
    return simplify(beliefs, row, min_gain, 0.5)


def simplify(beliefs: Beliefs, row: Rows, min_gain: float, safety: float) -> Rows:
    """Resets flags one at a time, so that of two that stand in for each other, one stays."""
    charge = _charge(beliefs, min_gain)
    ran = {other.tobytes() for other in beliefs.history.rows}
    while beliefs.grid.changes(row):
        _, rows = beliefs.grid.resets(row)
        worth, doubt = beliefs.excess(rows, row)
        safe = (beliefs.runs(rows) >= safety) | [other.tobytes() in ran for other in rows]
        idle = (rows[i] for i in np.argsort(worth) if safe[i] and worth[i] - _SURE * doubt[i] < charge)
        smaller = next((other for other in idle if _open(beliefs, other)), None)
        if smaller is None:
            break
        row = smaller
    return row


def effects(beliefs: Beliefs, row: Rows) -> tuple[Effect, ...]:
    """Largest first."""
    grid = beliefs.grid
    columns, rows = grid.resets(row)
    worth, doubt = beliefs.excess(rows, row)
    ran = {other.tobytes() for other in beliefs.history.rows}
    return tuple(
        Effect(
            grid.dimensions[columns[i]].name,
            Ratio(
                math.exp(worth[i]),
                (math.exp(worth[i] - 1.96 * doubt[i]), math.exp(worth[i] + 1.96 * doubt[i])),
            ),
            measured=rows[i].tobytes() in ran and row.tobytes() in ran,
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
    gain = -float(beliefs.warp.undo(beliefs.cost.mean(beliefs.ranked[:1]).mean(axis=0))[0])
    return max(min(_SHARE * gain, math.log1p(min_gain)), math.log1p(min_gain) / 10, 1e-5)


def _score(beliefs: Beliefs, rows: Rows, min_gain: float) -> Floats:
    cost = beliefs.warp.undo(beliefs.cost.mean(rows).mean(axis=0))
    return cost + _charge(beliefs, min_gain) * beliefs.grid.changes(rows)


def _open(beliefs: Beliefs, row: Rows) -> bool:
    history = beliefs.history
    return not (history.judged[history.failed] == row).all(axis=1).any() and beliefs.grid.allows(row)
