"""The Gibbs sampler against the posterior that listing every set of columns gives."""

import itertools

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from autotune.search.models.parts import regression
from autotune.search.models.parts.regression import EffectPrior, NoiseModel, Regression

LAUNCHES, COLUMNS = 5, 6


@pytest.mark.parametrize("seed", range(3))
def test_the_draws_have_the_exact_inclusions_and_means(seed, monkeypatch):
    monkeypatch.setattr(regression, "_ODDS_WEIGHT", 1e9)
    rng = np.random.default_rng(seed)
    design = rng.integers(0, 2, (LAUNCHES, COLUMNS)).astype(float)
    design[:, 1] = design[:, 0]  # two values that always ran together
    values = 2 * design[:, 0] + rng.normal(0, 0.3, LAUNCHES)
    odds, means = rng.uniform(0.1, 1.5, COLUMNS), rng.normal(0, 0.5, COLUMNS)

    weights, moments = [], []
    sets = np.array(list(itertools.product([0, 1], repeat=COLUMNS)))
    for held in sets:
        covariance, centre = (design * held) @ design.T + 0.09 * np.eye(LAUNCHES), design @ (held * means)
        weights.append(np.prod(odds**held) * multivariate_normal(centre, covariance).pdf(values))
        moments.append(held * (means + design.T @ np.linalg.solve(covariance, values - centre)))

    one_slab, each = np.eye(5)[1][:, None], np.ones((5, COLUMNS))
    prior = EffectPrior(one_slab * odds, each * means, each, np.full(COLUMNS, -1), np.zeros(COLUMNS, int))
    noise = NoiseModel(np.zeros((1, LAUNCHES, 1)), np.ones(1), np.zeros(1, int), 0.09 * np.eye(LAUNCHES))
    draws, _ = regression.draw(Regression(design, values, prior, noise), 64, 40)
    assert (draws != 0).mean(axis=0) == pytest.approx(np.average(sets, axis=0, weights=weights), abs=0.05)
    assert draws.mean(axis=0) == pytest.approx(np.average(moments, axis=0, weights=weights), abs=0.1)
