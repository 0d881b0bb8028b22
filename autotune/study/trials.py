"""This module stores probes as the trials of an Optuna study."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState
from pydantic import TypeAdapter

from autotune.records.config import Config, Dimension
from autotune.records.probe import Probe

UNSET = "(unset)"
_MARKS = {"phase", "slot", "probe"}  # a trial with two of these attributes is ours, even if one is damaged
_PROBE = TypeAdapter(Probe)

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Trials:
    """A trial's `probe` attribute is the record. The rest of the trial is for Optuna's own tools."""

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
        """Return the trials that are probes, by probe number. Those that others added are skipped."""
        own: list[FrozenTrial] = []
        for trial in self._all():
            if len(_MARKS & trial.user_attrs.keys()) < 2 or "fixed_params" in trial.system_attrs:
                continue
            number = trial.user_attrs["probe"]["number"]
            if number > len(own):
                raise ValueError(f"probe {len(own)} is missing")
            if number == len(own):  # a lower number is someone's copy of a probe
                own.append(trial)
        return own

    def enqueued(self) -> list[Config]:
        """Return the parameters that others gave to `optuna.Study.enqueue_trial`, as text."""
        fixed = filter(None, (trial.system_attrs.get("fixed_params") for trial in self._all()))
        return [{k: None if v in (None, UNSET) else str(v) for k, v in params.items()} for params in fixed]

    def attributes(self) -> dict[str, Any]:
        return {} if self._study_id is None else self._storage.get_study_user_attrs(self._study_id)

    def set_attribute(self, key: str, value: object) -> None:
        self._storage.set_study_user_attr(self.create(), key, value)

    def name_metric(self, name: str) -> None:
        """Tell Optuna's tools what a trial's value is."""
        self.create()
        study = optuna.load_study(study_name=self._name, storage=self._storage)
        if study.metric_names != [name]:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ExperimentalWarning)
                study.set_metric_names([name])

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
        self._storage.set_trial_user_attr(trial_id, "outcome", probe.outcome)
        if probe.reason:
            self._storage.set_trial_user_attr(trial_id, "reason", probe.reason)
        states: Mapping[str, TrialState] = {"ok": TrialState.COMPLETE, "pruned": TrialState.PRUNED}
        if probe.cost is None or probe.outcome not in states:
            self._storage.set_trial_state_values(trial_id, TrialState.FAIL)
        elif probe.phase == "screen":  # Optuna would take the small copy's cost for the job's best
            self._storage.set_trial_state_values(trial_id, TrialState.PRUNED)
        else:
            self._storage.set_trial_state_values(trial_id, states[probe.outcome], [probe.cost])

    def _all(self) -> list[FrozenTrial]:
        return [] if self._study_id is None else self._storage.get_all_trials(self._study_id, deepcopy=False)

    def _remember(self, trial_id: int, trial: FrozenTrial) -> None:
        self._trial_ids.append(trial_id)
        self._distributions = trial.distributions | self._distributions


def probe_of(trial: FrozenTrial) -> Probe:
    return _PROBE.validate_python(trial.user_attrs.get("probe"))


def _label(value: str | None) -> str:
    return UNSET if value is None else value
