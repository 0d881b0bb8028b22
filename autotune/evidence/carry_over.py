"""Whether a small copy pays, and whether what flags do to it is what they do to the real job.

The evidence is the configurations that have run on both. Each gives a change in the step and in each of its
parts. If the copy carries over, its change predicts the job's better than its changes elsewhere do: those of
other parts and other launches. No surrogate is asked.
"""

import math
import statistics
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from autotune.evidence.history import is_timed
from autotune.records.config import Config
from autotune.records.history import real_and_screens
from autotune.records.parts import HIDDEN_COMMUNICATION
from autotune.records.probe import Probe

MOST_COST = 0.5  # of a launch of the real job
_PRIOR_TRUST = 0.6
_LEAST_TRUST = 1 / 3
_MOST_PROOF = 10.0  # one launch multiplies the odds by no more, since two effects can be alike by chance
_SCALES = 2.0 ** np.linspace(-3, 3, 13)  # an effect on the job may be any of these times that on the copy,
_SCALE_SPREAD = 0.7  # with a log-normal prior of this deviation
_SCATTER = 0.3  # of a change that carries over, as a share of it
_ALIKE = 0.3  # the weight of the same part of other launches among those other changes
_STRAY = 0.3  # the share of changes that do not even so, such as those of flags that the copy leaves out
_LEAST_NOISE = (0.005, 0.0015)  # of a part and of the step, as shares of each
_LEAST_SHARE = 0.02


class CarryOver:
    """`probes` are those of the job and of its copy. Launches with just the `settled` flags are baselines."""

    def __init__(self, probes: Sequence[Probe], settled: Config | None = None) -> None:
        timed = [probe for probe in probes if is_timed(probe) and probe.phase != "confirm"]
        self._real, self._copy = real_and_screens(timed)
        self._settled = settled or {}
        numbered = {probe.number: probe for probe in self._real}
        self.twins = [(numbered[probe.twin], probe) for probe in self._copy if probe.twin in numbered]
        """Each launch of the job that the copy has repeated, and that repeat."""

    @cached_property
    def cost(self) -> float | None:
        """A launch of the copy as a share of one of the job. The first launch of each runs longer."""
        if not (self._real and self._copy):
            return None
        later = len(self._real) > 1 and len(self._copy) > 1
        sides = (side[1:] if later else side[:1] for side in (self._copy, self._real))
        copy, real = (statistics.median(probe.duration_s for probe in side) for side in sides)
        return copy / real

    @property
    def is_too_costly(self) -> bool:
        return self.cost is not None and self.cost > MOST_COST

    @property
    def trust(self) -> float:
        """The probability that the copy carries over."""
        odds = (
            _PRIOR_TRUST
            / (1 - _PRIOR_TRUST)
            * min(float(self._support.sum()), _MOST_PROOF ** len(self.twins))
        )
        return odds / (1 + odds)

    @property
    def disagrees(self) -> bool:
        return self.trust < _LEAST_TRUST

    @property
    def scale(self) -> float:
        """An effect on the job over that on the copy, if it carries over."""
        return math.exp(np.average(np.log(_SCALES), weights=self._support))

    @cached_property
    def _support(self) -> NDArray[np.float64]:
        """The Bayes factor for carrying over, split among the scales."""
        prior = np.exp(-((np.log(_SCALES) / _SCALE_SPREAD) ** 2) / 2)
        changes = [change for twins in self.twins for change in self._changes(*twins)]
        if not changes:
            return np.asarray(prior / prior.sum())
        names, real, copy, noise = map(np.array, zip(*changes, strict=True))
        is_alike = names[:, None] == names
        rivals = _ALIKE * is_alike / is_alike.sum(axis=1, keepdims=True) + (1 - _ALIKE) / len(names)
        expected = _SCALES[:, None, None] * copy
        variance = noise[:, None] ** 2 + (_SCATTER * expected) ** 2
        # This is the density of Student's t with four degrees of freedom, but for a constant.
        fit = (1 + (real[:, None] - expected) ** 2 / (4 * variance)) ** -2.5 / np.sqrt(variance)
        own = fit.diagonal(axis1=1, axis2=2)
        any_other = np.average((fit * rivals).sum(axis=2), axis=0, weights=prior)
        logs = np.log(_STRAY + (1 - _STRAY) * own / any_other).sum(axis=1)
        return np.asarray(np.exp(logs.clip(-30, 30)) * prior / prior.sum())

    def _changes(self, real: Probe, copy: Probe) -> list[tuple[str, float, float, float]]:
        """Return each figure's name, its change on the job, that which the copy implies, and their noise."""
        baselines, on_copy = self._baselines(real, self._real), self._baselines(copy, self._copy)
        if not (baselines and on_copy):
            return []
        launches = [_figures(probe) for probe in (real, baselines[0], copy, on_copy[0])]
        names = [name for name in launches[0] if all(name in figures for figures in launches)]
        table = np.array([[figures[name] for name in names] for figures in launches])
        table /= table[[1, 1, 3, 3], :1]
        shares = table[1::2].clip(min=_LEAST_SHARE)
        again = _figures(baselines[-1])
        apart = [again.get(name, launches[1][name]) for name in names] / np.array(launches[1][""]) - table[1]
        of_parts = max(
            math.sqrt(np.sum(apart[1:] ** 2) / (np.sum(shares[0, 1:] ** 2) or 1) / 2), _LEAST_NOISE[0]
        )
        noise = np.r_[max(abs(apart[0]), _LEAST_NOISE[1]), of_parts * shares[0, 1:]]
        seen, implied = table[0] - table[1], (table[2] - table[3]) * shares[0] / shares[1]
        return list(zip(names, seen, implied, 2 * noise, strict=True))

    def _baselines(self, probe: Probe, peers: Sequence[Probe]) -> list[Probe]:
        """Return the baselines beside a launch, the fastest first."""
        every = [peer for peer in peers if peer.flags == self._settled]
        return sorted([peer for peer in every if peer.slot == probe.slot] or every, key=lambda p: p.cost or 0)


def _figures(probe: Probe) -> dict[str, float]:
    """Return the seconds of the step, which has no name, and then of each part."""
    return {"": probe.cost or 0} | {k: s for k, s in probe.parts.items() if k != HIDDEN_COMMUNICATION}
