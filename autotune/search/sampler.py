"""The exploration as an Optuna sampler."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.search_space import intersection_search_space
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from autotune.records.config import Dimension, Domain
from autotune.records.probe import Outcome, Probe
from autotune.search import explore, history
from autotune.search.beliefs import Beliefs
from autotune.search.grid import Grid

_MOST_VALUES = 1000
_OUTCOMES: dict[TrialState, Outcome] = {
    TrialState.COMPLETE: "ok",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "crashed",
    TrialState.RUNNING: "running",
}


class FlagSampler(BaseSampler):
    """For a few noisy trials over discrete parameters, most of which do nothing.

    It learns from failed trials, keeps away from running ones and repeats none while any is untried. In a
    plain Optuna study the first completed trial is the baseline, so enqueue your defaults. Continuous
    parameters are drawn at random.
    """

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed % 2**64

    def propose(
        self, beliefs: Beliefs, number: int, left: int = 100, total: int = 100
    ) -> explore.Proposal | None:
        """The configuration for the trial of this number. A resumed study draws the same one."""
        return explore.propose(beliefs, np.random.default_rng([self._seed, number]), left, total)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        self._raise_for_several_objectives(study)
        space = intersection_search_space(study.get_trials(deepcopy=False))
        return {name: distribution for name, distribution in space.items() if len(_values(distribution)) > 1}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        values = {name: _values(distribution) for name, distribution in search_space.items()}
        trials = [
            t for t in study.get_trials(deepcopy=False) if t.state in _OUTCOMES and t.number != trial.number
        ]

        def indices(other: FrozenTrial) -> dict[str, str]:
            known = {name: value for name, value in other.params.items() if value in values.get(name, ())}
            return {name: str(values[name].index(value)) for name, value in known.items()}

        baseline = indices(next(t for t in trials if t.state == TrialState.COMPLETE))
        dimensions = [
            Dimension(
                name,
                tuple(map(str, range(len(values[name])))),
                baseline.get(name, "0"),
                ordered=not isinstance(distribution, CategoricalDistribution),
            )
            for name, distribution in search_space.items()
        ]
        probes = []
        for other, cost in zip(trials, _costs(study, trials), strict=True):
            flags = {name: index for name, index in indices(other).items() if index != baseline.get(name)}
            probes.append(Probe(other.number, "explore", dict(flags), _OUTCOMES[other.state], cost))
        grid = Grid(Domain(tuple(dimensions)))
        proposal = self.propose(Beliefs(grid, history.read(grid, probes)), trial.number)
        if proposal is None:
            return {}
        return {name: values[name][index] for name, index in zip(values, proposal.row, strict=True)}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        seed = np.random.SeedSequence([self._seed, trial.number, *param_name.encode()]).generate_state(1)[0]
        return RandomSampler(int(seed)).sample_independent(study, trial, param_name, param_distribution)

    @staticmethod
    def _raise_for_several_objectives(study: Study) -> None:
        if len(study.directions) > 1:
            raise ValueError("FlagSampler handles one objective only.")


def _values(distribution: BaseDistribution) -> Sequence[Any]:
    """Empty for a continuous parameter, or one that is nearly so."""
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices
    if isinstance(distribution, IntDistribution | FloatDistribution) and distribution.step:
        count = round((distribution.high - distribution.low) / distribution.step) + 1
        if count <= _MOST_VALUES:
            return [min(distribution.low + i * distribution.step, distribution.high) for i in range(count)]
    return ()


def _costs(study: Study, trials: Sequence[FrozenTrial]) -> list[float | None]:
    """Trial values as positive costs. Values that cannot be times or rates are taken as logarithms."""
    sign = 1 if study.direction == StudyDirection.MINIMIZE else -1
    values = [t.value if t.value is not None and math.isfinite(t.value) else None for t in trials]
    known = [value for value in values if value is not None]
    if all(value > 0 for value in known):
        return [None if value is None else value**sign for value in values]
    scale = max(map(abs, known)) or 1.0
    return [None if value is None else math.exp(sign * value / scale) for value in values]
