"""This module finds the untried configuration with the highest expected improvement."""

from collections.abc import Callable

import numpy as np

from autotune.search.grid import Floats, Rows, combine_moves
from autotune.search.models.base import Proposal, Surrogate, expected_improvement
from autotune.search.models.gp.posterior import Posterior

_OPENING = 5  # the configurations to time before the surrogate chooses; with priors, two will do
_BUNDLE = 0.6  # the share of the flags that an opening bundle changes
_EARLY_BUNDLE = 0.2  # the same while priors still run: many slots open at once, and most changes do harm
_INFLATION = ((0.0, 0.5), (1.1, 2.2))  # maps probes left per value to a factor on the overconfident deviation
_PENALTY_WEIGHT = ((0.18, 0.36), (2.5, 0.0))  # maps the budget's share left to a factor on the penalty
_CHANCE_POWER = 0.4  # the power of the run probability: the best configurations often border on failures
_LEAST_CHANCE = 0.08  # a lower run probability scores 0, as the variance of what never runs never shrinks
_NOVELTY = 0.35
_RECENT = 15
_CLIMBS = 2
_STARTS = 2


def propose(
    surrogate: Surrogate, cost: Posterior, slope: float, rng: np.random.Generator, left: float, total: float
) -> Proposal | None:
    """Do as `Surrogate.propose`. `slope` is the log cost for each unit of the posterior's transformed one."""
    grid, observed = surrogate.grid, surrogate.observed
    opening = 2 if grid.advised.any() else _OPENING
    if np.count_nonzero(grid.changes(observed.rows)) < opening or not len(surrogate.ranked):
        return surrogate.first_new(_bundles(surrogate, rng)) or surrogate.anything_new(rng)
    acquisition = _acquisition(surrogate, cost, slope, rng, left, total)
    leaders = surrogate.ranked[:4]
    if grid.is_small:
        rows = grid.everything()
        values = acquisition(rows)
    else:
        parents = leaders[rng.integers(len(leaders), size=60)]
        rows = grid.mutate(parents, rng.uniform(0.05, 0.5, (len(parents), 1)) * grid.promise.clip(max=1), rng)
        rows = np.concatenate([rows, grid.neighbours(leaders[:1], rng)[0]])
        values = acquisition(rows)
        for _ in range(_CLIMBS):
            starts = _allowed_best(surrogate, rows, values, _STARTS)
            if not len(starts):
                break
            around = grid.neighbours(rows[starts], rng)
            scores = acquisition(around.reshape(-1, len(grid.sizes))).reshape(around.shape[:2])
            merged = np.concatenate(
                [
                    combine_moves(rows[s], values[s], *near)
                    for s, *near in zip(starts, around, scores, strict=True)
                ]
            )
            rows = np.concatenate([rows, *around, merged])
            values = np.concatenate([values, *scores, acquisition(merged)])
    for index in _allowed_best(surrogate, rows, values, 1):
        return Proposal(rows[index], float(values[index]) * slope)
    return surrogate.anything_new(rng)


def _acquisition(
    surrogate: Surrogate, cost: Posterior, slope: float, rng: np.random.Generator, left: float, total: float
) -> Callable[[Rows], Floats]:
    """Return a function that scores rows by expected improvement and run probability, or -1 if tried."""
    grid, observed, leader = surrogate.grid, surrogate.observed, surrogate.ranked[0]
    inflation = float(np.interp(left / grid.alternatives, *_INFLATION))
    # Early on, flags that seem idle keep changing, which is how one that is not gets noticed. Later they are
    # penalised, so that the leaders have shed them by the end. With no priors and fewer probes than values
    # to try, that would shed flags that help too, so it comes later and more gently.
    informed = (
        1.0 if grid.advised.any() else float(np.clip((len(observed.costs) / grid.alternatives) ** 2, 0.4, 1))
    )
    weight = informed * float(np.interp(left / total / informed, *_PENALTY_WEIGHT))
    y_weight = weight / slope
    log_bonus = max(1 - weight, 0) * _novelty_bonus(surrogate, rng) - surrogate.reluctance
    log_bonus -= np.repeat(log_bonus[leader + grid.offsets], grid.sizes)
    rivals = np.concatenate([surrogate.ranked[:12], observed.pending])
    means = cost.mean(rivals)
    best = (means - means[:, :1] + y_weight * surrogate.sparsity_penalty(rivals)).min(axis=1, keepdims=True)

    def acquisition(rows: Rows) -> Floats:
        mean, variance = cost.contrast(rows, leader)
        # One more probe cannot remove variance that is small beside the noise.
        spread = inflation * variance / np.sqrt(variance + cost.noise[:, 0])
        lead = best - mean - y_weight * surrogate.sparsity_penalty(rows)
        gain = expected_improvement(lead, spread).mean(axis=0).clip(min=0)
        chance = surrogate.run_probability(rows)
        value = gain * (chance > _LEAST_CHANCE) * chance**_CHANCE_POWER
        value *= np.exp(log_bonus[rows + grid.offsets].sum(axis=1))
        return np.where([row.tobytes() in observed.tried for row in rows], -1.0, value)

    return acquisition


def _novelty_bonus(surrogate: Surrogate, rng: np.random.Generator) -> Floats:
    """Return, for each value, a slight log preference if recent probes have seldom had it."""
    grid, recent = surrogate.grid, surrogate.observed.judged[-_RECENT:]
    share = np.bincount((recent + grid.offsets).ravel(), minlength=grid.sizes.sum()) / len(recent)
    preference = rng.normal(0, 0.2, len(share)) - share
    return np.asarray(_NOVELTY * preference * np.repeat(grid.promise.clip(max=1), grid.sizes))


def _allowed_best(surrogate: Surrogate, rows: Rows, values: Floats, count: int) -> Rows:
    found: dict[bytes, int] = {}
    for index in np.argsort(-values, kind="stable"):
        if len(found) == count or values[index] < 0:
            break
        if rows[index].tobytes() not in found and surrogate.grid.allows(rows[index]):
            found[rows[index].tobytes()] = int(index)
    return np.array(list(found.values()), dtype=np.intp)


def _bundles(surrogate: Surrogate, rng: np.random.Generator) -> Rows:
    """Return rows that change many flags, those least like the tried ones first. Failures shrink them."""
    grid, observed = surrogate.grid, surrogate.observed
    share = _EARLY_BUNDLE if grid.advised.any() and len(observed.pending) else _BUNDLE
    share *= np.sqrt((len(observed.costs) + 1) / (len(observed.judged) + 1))
    rows = grid.mutate(np.tile(grid.baseline, (40, 1)), (share * grid.promise).clip(max=0.8), rng)
    known = np.concatenate([grid.baseline[None], observed.judged, observed.pending])[-60:]
    alike = ((rows[:, None] == known) * grid.promise).sum(axis=2) / grid.promise.sum()
    repeated = ((rows[:, None] == known) & (known != grid.baseline)).sum(axis=(1, 2))
    risk = -_CHANCE_POWER * np.log(surrogate.run_probability(rows) + 1e-9)
    order = np.argsort(repeated / (grid.changes(rows) + 0.1) + alike.max(axis=1) + risk, kind="stable")
    return grid.stack([grid.repair(rows[index], rng) for index in order[:3]])
