"""This module chooses the launch on whose figures the draws disagree most.

Two draws that blame different values for one change disagree only about a launch that has one value without
the other, so such launches are what gets chosen. What a launch would tell of the size of a harm counts less.
"""

import numpy as np

from autotune.search.grid import Floats, Mask, Rows
from autotune.search.models.base import Proposal, Surrogate
from autotune.search.models.parts.belief import Belief

_STARTS = 2
_START_CHANGES = 0.3
_PARTNERS = (3, 13)  # each draw is set against those that are so far on, which other chains made
_LEAST_NOISE = 0.0025  # knowing an effect better than this share of the step is worth little,
_LARGE = 0.015  # and so is knowing how far it is beyond this
_QUIET = 0.003  # the deviation of a quiet machine's step
_HARM_DISCOUNT = 0.7
# The rest are in the units of information.
_CHANGE_COST = 0.09  # for each flag that a launch changes,
_UNTRIED_COST = 0.1  # more if the value has never run,
_FAR_COST = 0.7  # more if it is then also an end of a long ladder, which is where a job fails,
_UNADVISED_COST = 0.2  # more still at first if there are priors and none sets it,
_CROWDING = 0.2  # and for each running launch that has it
_LAUNCH_WORTH = 5.0  # what a failure loses
_GREED = 40.0  # what the baseline's step is worth, so that values which seem to help get their evidence
_MOST_STAKE = 1.3  # the most that the gain in hand is worth, so that a launch may risk it to learn
_UNCLAIMED = 400.0  # what the step is worth where a value has yet to run,
_MOST_UNCLAIMED = 2.0  # up to this for one value


def propose(
    surrogate: Surrogate, belief: Belief, noise: Floats, ran: Mask, rng: np.random.Generator
) -> Proposal | None:
    """Return an untried configuration. `noise` has each figure's variance; `ran` marks values that ran."""
    grid, observed, patterns, on_step = surrogate.grid, surrogate.observed, belief.patterns, belief.on_step
    effects = np.concatenate([belief.effects[..., :-1], on_step[..., None]], axis=2).clip(-_LARGE, _LARGE)
    # A noisy machine hides the usual effects but not a large one, so its launches must try as many values.
    seen = effects / np.sqrt(2 * (noise / max(1, noise[-1] / _QUIET**2) + _LEAST_NOISE**2))
    both = np.stack([seen, seen * (on_step > 0)[..., None]], axis=1).astype(np.float32)
    apart = np.concatenate([both - np.roll(both, shift, axis=2) for shift in _PARTNERS], axis=2)
    centre = patterns.present(observed.rows).mean(axis=0)
    losses = _GREED / max(1, _GREED * surrogate.best_gain / _MOST_STAKE) * belief.expected
    is_end = np.isin(np.arange(len(ran)), [grid.offsets, grid.offsets + grid.sizes - 1])
    is_far = is_end & (np.abs(grid.rungs) > 2)
    costs = _CHANGE_COST + (_UNTRIED_COST + _FAR_COST * is_far) * ~ran
    costs += _CROWDING * grid.changed_values(observed.pending).sum(axis=0)
    costs += _UNADVISED_COST * grid.coverage * surrogate.reluctance
    # A preset holds only what has run, so a value or a pair that seems to help is worth its first launch.
    has_run, alone = grid.changed_values(observed.rows).any(axis=0), patterns.alone @ belief.expected
    best = np.repeat(np.minimum.reduceat(alone * has_run, grid.offsets), grid.sizes)
    costs -= _as_information((best - alone) * ~has_run)
    losses -= _as_information(-belief.expected * patterns.thresholds * (centre == 0))

    def worth(rows: Rows) -> Floats:
        present = patterns.present(rows)
        gaps = np.tensordot((present - centre).astype(np.float32), apart, 1)
        in_all, on_harm = np.log1p(gaps**2).sum(axis=(2, 3)).T / apart.shape[2]
        value = in_all - _HARM_DISCOUNT * on_harm - present @ losses - grid.changed_values(rows) @ costs
        value += _LAUNCH_WORTH * np.log(surrogate.run_probability(rows) + 1e-9)
        return np.where([row.tobytes() in observed.tried for row in rows], -np.inf, value)

    starts = grid.mutate(np.tile(grid.baseline, (_STARTS, 1)), np.array(_START_CHANGES), rng)
    ends = grid.stack(grid.climb(grid.repair(row, rng), worth, rng, surrogate.leaps) for row in starts)
    return surrogate.first_new(ends[np.argsort(-worth(ends))]) or surrogate.anything_new(rng)


def _as_information(savings: Floats) -> Floats:
    return np.asarray((_UNCLAIMED * savings).clip(0, _MOST_UNCLAIMED))
