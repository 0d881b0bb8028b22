"""This module picks one small configuration to confirm, and estimates the effect of each of its flags."""

import itertools
import math

import numpy as np
from scipy.special import stdtrit

from autotune.evidence.noise import slow_beyond, without_slow
from autotune.records.config import Config
from autotune.records.preset import Effect, Ratio
from autotune.search.grid import Floats, Rows
from autotune.search.models.base import Surrogate

_SAFE = 0.7  # the run probability that a configuration needs to be confirmed without having run
_LEAST_Z = ((15, 50), (0.7, 1.2))  # maps launches so far to the gain / stderr that earns a confirmation
_HANDFUL = 12  # with fewer launches the surrogate is unsure of everything, so a plain lead is confirmed
_WEAK_Z = 0.5  # a flag's effect is weak below this many standard errors
_SURE_Z = 2.0  # and sure above this many
_SLIGHT = ((0, 8), (0, 0.08))  # maps gain / noise to the share of the gain that may go with unsure flags


def winner(surrogate: Surrogate, min_gain: float) -> Rows | None:
    """Return the configuration to confirm, or None if none seems to gain."""
    grid, observed = surrogate.grid, surrogate.observed
    changed = surrogate.ranked[grid.changes(surrogate.ranked) > 0]
    if not len(changed):
        return None
    leader: Rows | None = next(
        (row for row in changed[np.argsort(_score(surrogate, changed))] if _eligible(surrogate, row)), None
    )
    if leader is None:
        return None
    row = favourite(surrogate)
    gain, stderr = surrogate.log_cost_difference(grid.baseline[None], row)
    threshold = np.interp(len(observed.costs), *_LEAST_Z) * stderr[0]
    if gain[0] >= math.log1p(min_gain) / 2 and gain[0] > threshold and grid.changes(row):
        return row
    lead = -min(observed.costs_of(leader))
    if len(observed.costs) < _HANDFUL and lead > max(math.log1p(min_gain), 2 * (observed.noise or 0)):
        return row if grid.changes(row) else leader
    return None


def next_race_launch(surrogate: Surrogate) -> tuple[Rows, list[str]] | None:
    """Return the race's next row and the flags that it leaves out, or None when the race is over.

    The favourite runs first, then the favourite without its weak flags, and then its rivals.
    """
    grid, observed = surrogate.grid, surrogate.observed
    launched = np.concatenate([observed.judged, observed.pending])

    def wanted(row: Rows, times: int) -> bool:
        count = int((launched == row).all(axis=1).sum())
        unusable = count == 0 and row.tobytes() in observed.tried
        return count < times and not unusable and bool(grid.changes(row)) and _eligible(surrogate, row)

    def without(smaller: Rows) -> tuple[Rows, list[str]]:
        return smaller, [grid.dimensions[column].name for column in np.flatnonzero(smaller != row)]

    row = favourite(surrogate)
    if wanted(row, 1):
        return row, []
    if not surrogate.combines:
        ahead = itertools.takewhile(grid.changes, surrogate.ranked[:3])  # of the baseline
        return next(((rival, []) for rival in ahead if wanted(rival, 2)), None)
    _, rows = grid.resets(row)
    effect, stderr = surrogate.log_cost_difference(rows, row)
    order = np.argsort(effect / stderr)
    weak = order[: np.count_nonzero(effect < _WEAK_Z * stderr)]
    # Flags that came in together cannot be told apart, but one launch can clear them all.
    lean = np.where((rows[weak] != row).any(axis=0), grid.baseline, row)
    for smaller in [lean, *rows[order[effect[order] < _SURE_Z * stderr[order]]]]:
        if wanted(smaller, 1) and surrogate.run_probability(smaller[None])[0] > 0.5:
            return without(smaller)
    if wanted(row, 2):
        return row, []
    for index in order:
        if wanted(rows[index], 1):
            return without(rows[index])
    return next(((rival, []) for rival in surrogate.ranked[:3] if wanted(rival, 2)), None)


def favourite(surrogate: Surrogate) -> Rows:
    """Return the best small configuration that can be put together from values that have run.

    It climbs, a flag or a few at a time, to the lowest predicted cost plus a penalty for each changed flag.
    So of two flags that replace each other, one stays. For a final choice, a launch that was clearly slower
    does not count as a run of its values, whichever of them the surrogate blames.
    """
    grid, rng = surrogate.grid, np.random.default_rng(0)
    if not surrogate.combines:
        return next((row for row in surrogate.ranked if _eligible(surrogate, row)), grid.baseline)
    doubted = surrogate.observed.slower if surrogate.thorough else frozenset()
    ran = grid.stack(
        [grid.baseline, *(row for row in surrogate.observed.rows if row.tobytes() not in doubted)]
    )
    has_run = np.zeros(grid.sizes.sum(), dtype=bool)
    has_run[ran + grid.offsets] = True

    excluded = surrogate.failed | surrogate.observed.slower

    def merit(rows: Rows) -> Floats:
        usable = has_run[rows + grid.offsets].all(axis=1) & (
            (surrogate.run_probability(rows) >= _SAFE) | [row.tobytes() in surrogate.ran for row in rows]
        )
        usable &= [row.tobytes() not in excluded for row in rows]
        doubt = surrogate.caution * surrogate.log_cost_difference(rows, surrogate.ranked[0])[1]
        return np.where(usable, -_score(surrogate, rows) - doubt, -np.inf)

    starts = [grid.baseline, *filter(grid.allows, surrogate.ranked[:2])]
    ends = grid.stack(grid.climb(start, merit, rng, surrogate.leaps) for start in starts)
    return _core(surrogate, np.asarray(ends[merit(ends).argmax()]))


def _core(surrogate: Surrogate, start: Rows) -> Rows:
    """Return only the flags that surely help if they give nearly all of the gain, and otherwise `start`."""
    row = start
    while surrogate.grid.changes(row):
        _, rows = surrogate.grid.resets(row)
        effect, stderr = surrogate.log_cost_difference(rows, row)
        unsure = (rows[i] for i in np.argsort(effect) if effect[i] < _SURE_Z * stderr[i])
        smaller = next((other for other in unsure if _eligible(surrogate, other)), None)
        if smaller is None:
            break
        row = smaller
    loss, _ = surrogate.log_cost_difference(row[None], start)
    share = np.interp(surrogate.best_gain / surrogate.scatter, *_SLIGHT)
    slight = loss[0] < min(share * surrogate.best_gain, surrogate.scatter)
    return row if slight and surrogate.run_probability(row[None])[0] >= _SAFE else start


def effects(surrogate: Surrogate, row: Rows) -> tuple[Effect, ...]:
    """Return the effect of each changed flag of the row, the largest first."""
    if not surrogate.combines:
        return ()
    columns, rows = surrogate.grid.resets(row)
    found = []
    for column, without, effect, stderr in zip(
        columns, rows, *surrogate.log_cost_difference(rows, row), strict=True
    ):
        measured = _measured(surrogate, row, without, effect, stderr)
        middle, half_width = measured or (effect, 1.96 * stderr)
        ratio = Ratio(math.exp(middle), (math.exp(middle - half_width), math.exp(middle + half_width)))
        alternatives = _alternatives(surrogate, row, without, effect) if effect > _SURE_Z * stderr else {}
        found.append(Effect(surrogate.grid.dimensions[column].name, ratio, bool(measured), alternatives))
    return tuple(sorted(found, key=lambda each: -each.ratio.estimate))


def _measured(
    surrogate: Surrogate, row: Rows, without: Rows, effect: float, stderr: float
) -> tuple[float, float] | None:
    """Return a flag's effect and its 95% half-width from launches with and without it, if there are any."""
    observed = surrogate.observed
    sides = [observed.costs_of(without), observed.costs_of(row)]
    if not (observed.noise and all(map(len, sides))):
        return None
    sides = [without_slow(costs, observed.slow_limit) for costs in sides]
    difference = float(np.mean(sides[0]) - np.mean(sides[1]))
    error = observed.noise * math.sqrt(sum(1 / len(costs) for costs in sides))
    # A lone launch that is far from what all the others predict was probably a slow one.
    if min(map(len, sides)) == 1 and abs(difference - effect) > slow_beyond(math.hypot(stderr, error)):
        return None
    return difference, min(float(stdtrit(observed.scatter.freedom, 0.975)) * error, 20.0)


def _alternatives(surrogate: Surrogate, row: Rows, without: Rows, effect: float) -> Config:
    """Return the flags outside the preset that win back nearly all that dropping one of its flags loses."""
    grid = surrogate.grid
    rows = grid.neighbours(without[None], np.random.default_rng(0))[0]
    rows = rows[((rows != without) & (row == grid.baseline)).any(axis=1)]
    loss, stderr = surrogate.log_cost_difference(rows, row)
    found: Config = {}
    for index in np.argsort(-loss):
        recovers = loss[index] < 0.3 * effect and loss[index] + stderr[index] < 0.6 * effect
        if recovers and _eligible(surrogate, rows[index]):
            found |= grid.decode(np.where(rows[index] != without, rows[index], grid.baseline))
    return found


def _score(surrogate: Surrogate, rows: Rows) -> Floats:
    return surrogate.predicted(rows) + surrogate.sparsity_penalty(rows)


def _eligible(surrogate: Surrogate, row: Rows) -> bool:
    return row.tobytes() not in surrogate.failed | surrogate.observed.slower and surrogate.grid.allows(row)
