"""Which flags matter, and by how much: a Markov chain over the Gaussian process's hyperparameters.

One fitted set of weights is far too sure of itself after a few dozen probes. The chain draws several sets
instead, under a prior in which a flag has either no weight at all or a log-normal one.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from autotune.search.covariance import Covariance, Data
from autotune.search.grid import Floats

_WEIGHT = (math.log(0.2), 1.3)
"""Mean and deviation of the log weight of a flag that matters."""
_MATTERS = (2.0, 1.0)
"""The beta prior on the share of flags that matter. It is generous, since small effects add up."""
_SCALES = np.log([0.7, 0.4, 0.08, 0.003])
"""Prior medians of the variances: interactions, main effects, noise and drift."""
_SCALE_SPREADS = np.array([1.0, 1.2, 1.8, 2.0])
_BURN_IN = 4
_LEAST_VISITS = 20
_SWEEP_WORK = 120_000
"""With many flags and observations, a sweep after the first visits only a sample of the flags."""


@dataclass(frozen=True, eq=False)
class Draw:
    weights: Floats
    scales: Floats


@lru_cache(maxsize=32)
def run(data: Data, draws: int, after: Draw | None = None, seed: int = 0) -> tuple[Draw, ...]:
    """Goes on from `after`, which may have been drawn with fewer observations, or starts afresh."""
    rng = np.random.default_rng([len(data.values), seed])
    covariance, flags = Covariance(data), len(data.shape)
    visits = max(_LEAST_VISITS, _SWEEP_WORK // len(data.values) ** 2)
    drawn = [after or Draw(np.full(flags, min(math.exp(_WEIGHT[0]), 2 / flags)), np.exp(_SCALES))]
    slow: Floats = np.zeros(len(data.values))
    for sweep in range(draws if after else _BURN_IN + draws):
        visited = rng.permutation(flags)[: visits if after or sweep else flags]
        draw, slow = _sweep(covariance, drawn[-1], slow, visited.tolist(), rng)
        drawn.append(draw)
    return tuple(drawn[-draws:])


def _sweep(
    covariance: Covariance, start: Draw, slow: Floats, visited: list[int], rng: np.random.Generator
) -> tuple[Draw, Floats]:
    data, weights, scales = covariance.data, start.weights.copy(), start.scales
    flags = len(weights)
    distance, total = covariance.distance(weights), float(weights.sum())
    values = data.values - data.leans @ np.sqrt(weights)
    lower = covariance.factor(distance, total, scales, covariance.nuisance(scales, slow))
    slow = covariance.slow_launches(lower, values, slow, rng)
    nuisance = covariance.nuisance(scales, slow)
    current = covariance.likelihood(values, distance, total, scales, nuisance)

    for which in (2, 0, 1, 3):
        trial = scales.copy()
        trial[which] *= math.exp(0.8 * rng.standard_normal())
        before, after = (
            (math.log(s[which]) - _SCALES[which]) / _SCALE_SPREADS[which] for s in (scales, trial)
        )
        changed = covariance.nuisance(trial, slow) if which > 1 else nuisance
        proposed = covariance.likelihood(values, distance, total, trial, changed)
        if proposed - current + (before**2 - after**2) / 2 > -rng.exponential():
            scales, nuisance, current = trial, changed, proposed

    active = int(np.count_nonzero(weights))
    fresh = rng.lognormal(*_WEIGHT, flags).tolist()
    coins, thresholds = rng.random(flags).tolist(), rng.exponential(size=flags).tolist()
    for flag in visited:
        old = float(weights[flag])
        others = active - (old > 0)
        # The 2 makes up for a weight being switched on every time, but off only every other time.
        odds = math.log(data.promise[flag] * (others + _MATTERS[0]) / (flags - 1 - others + _MATTERS[1]) / 2)
        if old == 0:
            new, prior = fresh[flag], odds
        else:
            new, prior = (0.0, -odds) if coins[flag] < 0.5 else (fresh[flag], 0.0)
        moved = distance + (new - old) * covariance.by_flag[flag]
        shifted = values - (math.sqrt(new) - math.sqrt(old)) * data.leans[:, flag]
        proposed = covariance.likelihood(shifted, moved, total + new - old, scales, nuisance)
        if proposed - current + prior > -thresholds[flag]:
            weights[flag], distance, values, total, current = new, moved, shifted, total + new - old, proposed
            active = others + (new > 0)
    return Draw(weights, scales), slow
