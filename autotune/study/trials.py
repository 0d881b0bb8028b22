"""Probes as the trials of an Optuna study."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import datetime

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from pydantic import TypeAdapter

from autotune.records.config import Dimension
from autotune.records.probe import Probe

UNSET = "(unset)"
_PROBE = TypeAdapter(Probe)

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Trials:
    """A trial's `probe` attribute is the record. Its params, value and state are for Optuna's own tools."""

    def __init__(self, storage: BaseStorage, name: str) -> None:
        self._storage = storage
        self._name = name
        self._study_id: int | None = None
        self._trial_ids: list[int] = []
        self._distributions: dict[str, BaseDistribution] = {}
        try:
            self._study_id = storage.get_study_id_from_name(name)
        except KeyError:
            return
        for trial in self.frozen():
            self._remember(trial._trial_id, trial)

    def create(self) -> int:
        if self._study_id is None:
            self._study_id = self._storage.create_new_study([StudyDirection.MINIMIZE], self._name)
        return self._study_id

    def frozen(self) -> list[FrozenTrial]:
        return [] if self._study_id is None else self._storage.get_all_trials(self._study_id, deepcopy=False)

    def draft(self, probe: Probe, dimensions: Sequence[Dimension]) -> FrozenTrial:
        params: dict[str, str] = {}
        distributions: dict[str, BaseDistribution] = {}
        for dimension in dimensions:
            # Optuna forbids changing a parameter's choices, so the first ones stay.
            distribution = self._distributions.get(dimension.name) or CategoricalDistribution(
                [_label(value) for value in dimension.values]
            )
            value = _label(probe.flags.get(dimension.name, dimension.baseline))
            if isinstance(distribution, CategoricalDistribution) and value in distribution.choices:
                params[dimension.name] = value
                distributions[dimension.name] = distribution
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=params,
            distributions=distributions,
            user_attrs={"phase": probe.phase, "slot": probe.slot, "probe": dataclasses.asdict(probe)},
        )
        trial.datetime_start = datetime.now()
        return trial

    def add(self, trial: FrozenTrial) -> None:
        self._remember(self._storage.create_new_trial(self.create(), trial), trial)

    def finish(self, probe: Probe) -> None:
        trial_id = self._trial_ids[probe.number]
        # The record goes first: a trial whose state is final can no longer be written to.
        self._storage.set_trial_user_attr(trial_id, "probe", dataclasses.asdict(probe))
        states: Mapping[str, TrialState] = {"ok": TrialState.COMPLETE, "pruned": TrialState.PRUNED}
        if probe.cost is None or probe.outcome not in states:
            self._storage.set_trial_state_values(trial_id, TrialState.FAIL)
        else:
            self._storage.set_trial_state_values(trial_id, states[probe.outcome], [probe.cost])

    def _remember(self, trial_id: int, trial: FrozenTrial) -> None:
        self._trial_ids.append(trial_id)
        self._distributions = trial.distributions | self._distributions


def probe_of(trial: FrozenTrial) -> Probe:
    return _PROBE.validate_python(trial.user_attrs.get("probe"))


def _label(value: str | None) -> str:
    return UNSET if value is None else value
