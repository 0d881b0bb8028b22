"""This module holds the figures that each launch gives, its parts and its step, and the noise in them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from autotune.search.grid import Floats, Grid
from autotune.search.models.parts.regression import NoiseModel
from autotune.search.observations import Observations

_LUCK = 0.003  # the usual deviation of a whole launch,
_PART_NOISE = 0.004  # of a part beside the others, as a share of the part,
_TIMER_NOISE = 0.01  # of its timer,
_MISFIT = 0.02  # and of a part that has changed, as a share of the change
_DRIFT = 0.002
_DRIFT_PROBES = 40
_MOST_LAUNCHES = 48
_MOST_LAG = 5.0
_LEAST_SHARE = 0.02


def modelled_parts(grid: Grid, observed: Observations) -> list[str]:
    """Return the parts to model: those that the probes timed, if most of the flags declare one of them."""
    declaring = sum(not observed.shares.keys().isdisjoint(flag.acts_on) for flag in grid.dimensions)
    if 2 * declaring < len(grid.dimensions) or len(grid.dimensions) < 3:
        return []
    declared = {part for flag in grid.dimensions for part in flag.acts_on}
    parts = [part for part, shares in observed.shares.items() if part in declared or np.nanmax(shares) > 0.05]
    # Parts that add up to the step have one figure too many, so the last is left to be the rest.
    add_up = np.isclose(sum(observed.shares.values()), 1, rtol=0, atol=1e-5)
    is_one_over = len(parts) > 1 and parts[-1] == list(observed.shares)[-1]
    return parts[:-1] if is_one_over and 2 * add_up.sum() > len(add_up) else parts


class Figures:
    """The latest launches and the first baselines, which show the noise. The unit is the baseline's step."""

    def __init__(self, grid: Grid, observed: Observations, parts: Sequence[str]) -> None:
        count = len(observed.costs)
        kept = np.unique(np.r_[: min(count, 2), max(count - _MOST_LAUNCHES, 0) : count])
        self.parts, self.rows = parts, observed.rows[kept]
        self._slots, self._numbers = observed.slots[kept], observed.numbers[kept]
        self._launch_noise = observed.noise or 0.0
        steps = np.exp(observed.costs).clip(max=_MOST_LAG)
        read = (np.array([*(observed.shares[part] for part in self.parts), np.ones(count)]) * steps).T[kept]
        self._is_missing, self._is_baseline = np.isnan(read), grid.changes(self.rows) == 0
        plainest = read[np.lexsort([read[:, -1], grid.changes(self.rows)])]
        self.usual = np.array([next(iter(column[~np.isnan(column)]), 0.0) for column in plainest.T])
        """The figures of the launch that changes least and has them."""
        self.values = np.where(self._is_missing, self.usual, read)
        """A row for each launch, with its parts and then its step."""
        self.shares = _with_rest(self.usual)
        """The size of each part, and last that of the rest of the step."""

    @cached_property
    def directions(self) -> Floats:
        """How one unit of each kind of effect moves the figures.

        With K parts, the first K rows move a part and the step. The next moves the step alone, as the rest
        does. The last K move a part's timer alone.
        """
        unit = np.eye(len(self.usual))
        return np.concatenate([np.maximum(unit, unit[-1]), unit[:-1]])

    @cached_property
    def noise(self) -> NoiseModel:
        values, width = self.values, len(self.usual)
        changes = np.abs(values - self.usual).T[:-1, :, None]
        misfits = [changes * self.directions[: width - 1, None], changes * self.directions[width - 1]]
        plain = np.tile(_with_rest(values), 2).T[:-1, :, None] * self.directions[:, None]
        counts = [1, width, width - 1, 2 * width - 2]
        # Left to itself, the fit could take large noise for effects. So it starts from what repeats show.
        luck, of_part = np.maximum([_LUCK, _PART_NOISE], self._launch_noise)
        usual = np.repeat([luck, of_part, _TIMER_NOISE, _MISFIT], counts) ** 2
        if len(repeats := values[self._is_baseline & ~self._is_missing.any(axis=1)]) > 1:
            seen = (repeats[:, :-1] / repeats[:, -1:]).var(axis=0, ddof=1) / self.shares[:-1] ** 2
            usual[1 + width : 2 * width] = np.maximum(seen, max(np.median(seen), _TIMER_NOISE**2))
        drift = _DRIFT**2 * np.exp(-np.abs(self._numbers[:, None] - self._numbers) / _DRIFT_PROBES)
        known = np.kron(drift, np.ones((width, width))) * np.outer(values, values)
        known += np.kron(0.1**2 * (self._slots[:, None] == self._slots), np.eye(width))
        known += np.diag(np.where(self._is_missing, 1.0, 1e-4**2).ravel())
        groups = np.repeat([0, 0, 1, 2], counts)  # a noisy timer says nothing of the step's own noise
        return NoiseModel(np.concatenate([values[None], plain, *misfits]), usual, groups, known)

    def variances(self, of_kinds: Floats) -> Floats:
        """Return the variance of each of a baseline's figures, given that of each kind of `noise`."""
        shapes = np.concatenate([self.usual[None], np.tile(self.shares, 2)[:-1, None] * self.directions])
        return np.asarray(of_kinds[: len(shapes)] @ shapes**2)


def _with_rest(figures: Floats) -> Floats:
    rest = figures[..., -1:] - figures[..., :-1].sum(axis=-1, keepdims=True)
    return np.concatenate([figures[..., :-1], rest], axis=-1).clip(min=_LEAST_SHARE)
