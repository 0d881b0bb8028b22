"""This module draws from the posterior of a sparse linear regression, by Gibbs sampling.

A chain has a fixed number of slots, each of which is empty or holds one column of the design. A step empties
a slot and fills it again, with every coefficient integrated out. So one step can pass an effect from a value
to another that ran beside it, and the draws disagree until some launch has told the two apart.
"""

import pickle
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from autotune.search.grid import Floats, Rows

_SLOTS = (9, 18, 11, 2, 22)  # the most for each slab
_ODDS_WEIGHT = 3.0  # the effects that it takes to outweigh the prior odds of their family
_NOISE_WEIGHT = 1.0  # the launches that it takes to outweigh the usual size of a kind of noise
_HEAT = (6.0, 2.0, 1.0)  # the first sweeps take the noise to be larger, so that large effects settle first
_TRADE = np.array([0.008, 0.02, 0.06, 0, 0])[:, None]  # the odds that each slab gains from a sibling's saving
_OFFERED = 0.05  # a sweep offers every column with these odds, and a sample of the rest


class EffectPrior(NamedTuple):
    """A coefficient is zero, or comes from one of a few normals, its slabs. The last axis is the column."""

    odds: Floats  # (slabs, columns), as are the next two
    means: Floats
    deviations: Floats
    siblings: Rows  # a column is likelier if another with its number is negative; -1 is no number
    families: Rows  # the columns of one family learn together how far their odds were wrong


@dataclass(frozen=True)
class NoiseModel:
    """The figures of a launch are disturbed by independent kinds of noise, whose sizes are learnt."""

    shapes: Floats  # (kinds, launches, figures): what one unit of each kind does
    usual: Floats  # the variance of each kind at unit scale
    groups: Rows  # kinds of one group share a scale, which is learnt too
    known: Floats  # the covariance of all else, between any two figures of any two launches

    def whitener(self, variances: Floats) -> Floats:
        _, launches, figures = self.shapes.shape
        covariance, own = self.known.copy(), np.arange(launches)
        blocks = np.einsum("k,kia,kib->iab", variances, self.shapes, self.shapes)
        covariance.reshape(launches, figures, launches, figures)[own, :, own] += blocks
        return np.asarray(lapack.dtrtri(np.linalg.cholesky(covariance), lower=1)[0])


@dataclass(frozen=True, eq=False)
class Regression:
    """Regressions compare by content, since the planner poses the same one several times."""

    design: Floats  # a row for each figure of each launch, and a column for each coefficient
    values: Floats
    prior: EffectPrior
    noise: NoiseModel

    @cached_property
    def _content(self) -> bytes:
        return pickle.dumps((self.design, self.values, self.prior, self.noise))

    def __hash__(self) -> int:
        return hash(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Regression) and self._content == other._content


@lru_cache(maxsize=4)
def draw(regression: Regression, chains: int, sweeps: int) -> tuple[Floats, Floats]:
    """Return `chains` times `sweeps` draws of the coefficients, and the variance of each kind of noise.

    The chains share the odds and the noise, which are set between sweeps by what they have found on average.
    """
    values, prior, noise = regression.values, regression.prior, regression.noise
    rng, empty = np.random.default_rng(len(values)), len(prior.families)
    slabs = np.repeat(np.arange(len(_SLOTS)), np.minimum(_SLOTS, np.count_nonzero(prior.odds, axis=1)))
    # An empty slot holds a last column, of zeros.
    design, means = (np.pad(table, ((0, 0), (0, 1))) for table in (regression.design, prior.means))
    deviations = np.pad(prior.deviations, ((0, 0), (0, 1)), constant_values=1)
    held, odds, variances = np.full((chains, len(slabs)), empty), prior.odds, noise.usual
    draws, support = np.zeros((len(_HEAT) + sweeps, chains, empty + 1)), np.ones(empty + 1)
    for sweep, drawn in enumerate(draws):
        whitener = noise.whitener(variances * _HEAT[min(sweep, len(_HEAT) - 1)])
        chance = np.minimum(np.append(odds.sum(axis=0), 1) * support / _OFFERED, 1)
        chance[held] = 1
        offered = np.flatnonzero(rng.random(empty + 1) < chance)
        columns = _Columns(whitener @ design[:, offered], means[:, offered], deviations[:, offered], slabs)
        log_odds = np.log(np.c_[odds, np.ones(len(odds))][:, offered] / chance[offered] + 1e-300)
        state = _Chains(columns, whitener @ values, np.searchsorted(offered, held)).swept(log_odds, rng)
        held = offered[state.held]
        np.add.at(drawn, (np.arange(chains)[:, None], held), state.draw(rng))
        odds = _learnt_odds(prior, drawn[:, :empty])
        inverse, pulls = whitener.T @ state.unexplained() @ whitener, state.residual() @ whitener
        variances = _learnt_noise(noise, variances, inverse, pulls)
        precision = np.einsum("ij,ij->j", design, inverse @ design)
        evidence, width = _evidence(precision, pulls @ design, means[1] / deviations[1], deviations[1])
        support = (np.exp(evidence.clip(max=20)) / np.sqrt(width)).mean(axis=0).clip(min=0.5)
    return draws[len(_HEAT) :, :, :empty].reshape(-1, empty), variances


def _evidence(precision: Floats, pull: Floats, lean: Floats, deviation: Floats) -> tuple[Floats, Floats]:
    """Return the exponent and the squared divisor of the Bayes factor for adding each column."""
    width = 1 + np.abs(precision) * deviation**2
    return ((pull * deviation + lean) ** 2 / width - lean**2) / 2, width


class _Columns(NamedTuple):
    """What a sweep offers, in units of the noise. The last column is that of an empty slot."""

    white: Floats
    means: Floats
    deviations: Floats
    slabs: Rows  # of each slot


class _Chains:
    """The posterior of the held columns' coefficients, in units of their prior deviations, in each chain."""

    def __init__(self, columns: _Columns, values: Floats, held: Rows) -> None:
        self._columns, self._values, self.held = columns, values, held
        self._scales = columns.deviations[columns.slabs, held]
        self._active = columns.white.T[held] * self._scales[..., None]
        self._covariance = np.linalg.inv(self._active @ _turned(self._active) + np.eye(held.shape[1]))
        leans = columns.means[columns.slabs, held] / self._scales
        self._mean = _times(self._covariance, self._active @ values + leans)

    def residual(self) -> Floats:
        return self._values - _times(_turned(self._active), self._mean)

    def unexplained(self) -> Floats:
        """Return the inverse covariance of the values, on average over the chains."""
        active = self._active.reshape(-1, len(self._values))
        explained = active.T @ (self._covariance @ self._active).reshape(active.shape)
        return np.asarray(np.eye(len(explained)) - explained / len(self.held))

    def draw(self, rng: np.random.Generator) -> Floats:
        """Return a coefficient for each slot of each chain."""
        apart = _times(np.linalg.cholesky(self._covariance), rng.standard_normal(self._mean.shape))
        return np.asarray((self._mean + apart) * self._scales)

    def swept(self, log_odds: Floats, rng: np.random.Generator) -> "_Chains":
        """Return the chains after each slot has been emptied and filled once, in a random order."""
        white, means, deviations, slabs = self._columns
        held, covariance, mean = self.held.copy(), self._covariance.copy(), self._mean.copy()
        chains, gram, leans = np.arange(len(held)), white.T @ white, means / deviations
        overlap = gram[held] * self._scales[..., None]
        # What the launches say of each column beside the held ones: the precision, and its pull.
        precision = gram.diagonal() - np.einsum("clp,clp->cp", overlap, covariance @ overlap)
        pull = self.residual() @ white

        def update(shared: Floats, weight: Floats, amount: Floats) -> None:
            reach = (shared[:, None] @ overlap)[:, 0]
            covariance[...] += (shared * weight[:, None])[:, :, None] @ shared[:, None]
            mean[...] -= shared * amount[:, None]
            pull[...] += reach * amount[:, None]
            precision[...] -= reach * reach * weight[:, None]

        for slot, coins in zip(rng.permutation(len(slabs)), rng.random(mean.T.shape), strict=True):
            slab, shared = slabs[slot], covariance[:, slot].copy()
            update(shared, -1 / shared[:, slot], mean[:, slot] / shared[:, slot])
            evidence, width = _evidence(precision, pull, leans[slab], deviations[slab])
            evidence += log_odds[slab]
            # No two slots of a slab hold one column, and the more are empty the likelier this one stays so.
            held[:, slot] = len(gram) - 1
            alike = held[:, slabs == slab]
            evidence[chains[:, None], alike] = -np.inf
            evidence[:, -1] = np.log((alike == len(gram) - 1).sum(axis=1))
            evidence -= evidence.max(axis=1, keepdims=True)
            running = (np.exp(np.maximum(evidence, -60)) / np.sqrt(width)).cumsum(axis=1)
            held[:, slot] = chosen = (running >= (coins * running[:, -1])[:, None]).argmax(axis=1)
            scale, weight = deviations[slab, chosen], 1 / width[chains, chosen]
            shared = _times(covariance, overlap[chains, :, chosen] * scale[:, None])
            shared[:, slot], overlap[:, slot] = -1, gram[chosen] * scale[:, None]
            update(shared, weight, (pull[chains, chosen] * scale + leans[slab, chosen]) * weight)
        return _Chains(self._columns, self._values, held)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def _turned(matrices: Floats) -> Floats:
    return matrices.swapaxes(1, 2)


def _learnt_odds(prior: EffectPrior, drawn: Floats) -> Floats:
    found, saves = (drawn != 0).mean(axis=0), (drawn < 0).mean(axis=0) * (prior.siblings >= 0)
    chances = (prior.odds / (1 + prior.odds)).sum(axis=0)
    seen, expected = (np.bincount(prior.families, each) for each in (found, chances))
    by_family = ((_ODDS_WEIGHT + seen) / (_ODDS_WEIGHT + expected))[prior.families]
    beside_saving = np.bincount(prior.siblings + 1, saves)[prior.siblings + 1] - saves
    return np.asarray(prior.odds * by_family + _TRADE * beside_saving.clip(max=1))


def _learnt_noise(noise: NoiseModel, variances: Floats, inverse: Floats, pulls: Floats) -> Floats:
    """Return the variances after a step of MacKay's rule, which sets the noise seen against that expected."""
    _, launches, figures = noise.shapes.shape
    blocks = inverse.reshape(launches, figures, launches, figures)[
        np.arange(launches), :, np.arange(launches)
    ]
    by_launch = noise.shapes.transpose(1, 0, 2)
    freedom = variances * np.einsum("ika,ika->k", by_launch @ blocks, by_launch)
    squares = variances**2 * ((by_launch @ pulls.T.reshape(launches, figures, -1)) ** 2).mean(axis=2).sum(
        axis=0
    )
    weights = _NOISE_WEIGHT + freedom
    # A group's scale is a geometric mean, so that one very noisy timer does not discredit the rest.
    logs, shown = np.log((squares / noise.usual + 0.1) / (freedom + 0.1)), freedom / weights
    scales = np.exp(np.bincount(noise.groups, shown * logs) / (0.1 + np.bincount(noise.groups, shown)))
    return np.asarray((_NOISE_WEIGHT * scales[noise.groups] * noise.usual + squares) / weights)
