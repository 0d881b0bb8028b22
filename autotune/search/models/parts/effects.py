"""This module lists the columns of the regression: what may move a launch's figures, and how likely it is."""

from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from autotune.search.grid import Floats, Rows
from autotune.search.models.parts.figures import Figures
from autotune.search.models.parts.patterns import Patterns
from autotune.search.models.parts.regression import EffectPrior

_SIZES, _SIZE_SHARES, _LEANS, _LAGS, _CARRIED = np.array(
    [
        [0.005, 0.013, 0.035, 0.25, 1],  # each slab's deviation, in baseline steps,
        [0.25, 0.48, 0.25, 0.02, 0],  # how common it is,
        [0, 0, 0.7, 0, 0],  # its mean in deviations, since most large changes to a working job do harm,
        [0.03, 0.1, 0.2, 0.4, 1],  # and its mean where it stands for a slow launch
        [0, 0, 0, 0, 1],  # the last is kept for what a small copy has shown
    ]
)[..., None]
_USUAL_SHARE = 0.15  # those sizes are for a part that is this share of the step
_MEMORY_LEAN = -0.8  # is added to those means for a step towards more memory
_ASTRAY = 0.2  # the share of effects that are not on a part that the flag declares
_LIKELY_PAIR = 0.005  # with lower odds a pair has none of those, since there are too many pairs
_HIDDEN = 0.05  # the odds of an effect that the step does not wait for, over those of one that it does
_LINK = 0.1  # the odds that the step does not follow a part in full
_SLOW = 0.03  # the odds that a launch is slow throughout,
_ODD = 0.01  # and that one of its parts changes for no known reason
_LEAST_SEEN = 0.08  # the share of the copy's draws that an effect must be in to be carried
_CARRY_SCATTER = 0.35  # how far an effect on the job may be from that on its copy, as a share of it


class Family(IntEnum):
    DECLARED = auto()
    ASTRAY = auto()
    HIDDEN = auto()
    PAIR = auto()
    CARRIED = auto()
    MISSED = auto()  # by the copy
    LINK = auto()
    SLOW = auto()
    ODD = auto()


@dataclass(frozen=True)
class Effects:
    """The possible effects of the flags. Each is that of one pattern in one of the figures' directions."""

    patterns: Patterns
    pattern: Rows
    direction: Rows
    prior: EffectPrior

    @staticmethod
    def of(patterns: Patterns, figures: Figures) -> "Effects":
        grid, parts = patterns.grid, figures.parts
        acts_on = [set(dimension.acts_on) for dimension in grid.dimensions]
        declared = np.array([[*(part in own for part in parts), not own <= set(parts)] for own in acts_on])
        declared |= ~declared.any(axis=1, keepdims=True)
        likely = patterns.flags @ declared
        is_single = patterns.flags.sum(axis=1, keepdims=True) == 1
        own = likely / likely.sum(axis=1, keepdims=True)
        may_stray = is_single | (patterns.odds[:, None] > _LIKELY_PAIR)
        astray = may_stray * ~likely * _ASTRAY / len(declared.T)
        odds = np.c_[
            own * (1 - astray.sum(axis=1, keepdims=True)) + astray, is_single * own[:, :-1] * _HIDDEN
        ]
        families = np.where(is_single, np.where(likely, Family.DECLARED, Family.ASTRAY), Family.PAIR)
        families = np.c_[families, np.full((len(odds), len(parts)), Family.HIDDEN)]
        pattern, direction = found = np.nonzero(odds)
        sizes = _SIZES * (np.tile(figures.shares, 2)[direction] / _USUAL_SHARE) ** 0.25
        by_value = np.where(grid.takes_memory, _MEMORY_LEAN, grid.prior_mean)
        advice = (by_value @ patterns.weights / patterns.weights.sum(axis=0))[pattern]
        is_own = np.isin(families[found], [Family.DECLARED, Family.ASTRAY])
        leans = _LEANS + advice * is_own  # a recipe is as good advice where `acts_on` is wrong
        siblings = np.where(is_own, pattern, -1)  # a value that shortens one part often lengthens another
        odds = _SIZE_SHARES * patterns.odds[pattern] * odds[found]
        return Effects(
            patterns, pattern, direction, EffectPrior(odds, leans * sizes, sizes, siblings, families[found])
        )

    def beside_copy(self, copy: "Effects", draws: Floats, trust: float) -> "Effects":
        """Return these effects, with what a copy's `draws` show as a prior that is right with chance `trust`.

        `copy` must have been put in the terms of this job. An effect that the copy lacks is less likely.
        """
        seen = (draws != 0).mean(axis=0)
        kept = np.flatnonzero(seen >= _LEAST_SEEN)
        means = draws[:, kept].mean(axis=0) / seen[kept]
        squares = (draws[:, kept] ** 2).mean(axis=0) / seen[kept]
        deviations = np.sqrt(squares - (1 - _CARRY_SCATTER**2) * means**2)
        odds = _CARRIED * trust * seen[kept] / (1 - trust * seen[kept])
        carried = _alike(Family.CARRIED, len(kept), 0, means, deviations)._replace(odds=odds)
        is_deep = self.patterns.flags @ [not d.is_screened for d in self.patterns.grid.dimensions]
        is_cleared = ~is_deep[self.pattern]
        own = self.prior._replace(
            odds=self.prior.odds * (1 - trust * is_cleared),
            families=np.where(is_cleared, Family.MISSED, self.prior.families),
        )
        return Effects(
            self.patterns.and_then(copy.patterns.only(copy.pattern[kept])),
            np.r_[self.pattern, len(self.patterns.odds) + np.arange(len(kept))],
            np.r_[self.direction, copy.direction[kept]],
            _joined(own, carried),
        )

    def columns(self, figures: Figures) -> tuple[Floats, EffectPrior]:
        """Return the design and its prior: these effects, the links, and what disturbs single launches."""
        count, width = figures.values.shape
        present, directions = self.patterns.present(figures.rows), figures.directions
        effects = present[:, None, self.pattern] * directions[self.direction].T
        links = linked(figures.values - figures.usual)[:, None] * np.eye(width)[:, -1:]
        lags = np.concatenate([figures.values[None], np.repeat(directions[:width, None], count, axis=1)])
        lone = np.einsum("kia,ij->iakj", lags, np.eye(count)).reshape(count, width, -1)
        prior = _joined(
            self.prior,
            _alike(Family.LINK, links.shape[2], _LINK, -0.5, 0.5),
            _alike(Family.SLOW, count, _SLOW, _LAGS, _LAGS / 2),
            _alike(Family.ODD, count * width, _ODD, 0, _SIZES),
        )
        return np.concatenate([effects, links, lone], axis=2).reshape(count * width, -1), prior


def linked(changes: Floats) -> Floats:
    """Return what the links multiply: the change in each part, and then the same where it is a saving."""
    return np.concatenate([changes[..., :-1], changes[..., :-1].clip(max=0)], axis=-1)


def _alike(
    family: Family, count: int, odds: float, mean: Floats | float, deviation: Floats | float
) -> EffectPrior:
    each = np.ones((len(_SIZES), count))
    return EffectPrior(
        each * odds * _SIZE_SHARES, each * mean, each * deviation, np.full(count, -1), np.full(count, family)
    )


def _joined(*priors: EffectPrior) -> EffectPrior:
    return EffectPrior(*(np.concatenate(field, axis=-1) for field in zip(*priors, strict=True)))
