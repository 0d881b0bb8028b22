"""Chooses the next configuration to explore: with our surrogate, or with an Optuna sampler.

Baselines, priors, the race and the confirmation are the planner's, and are the same for every sampler.
"""

import importlib.util
import math
import warnings
from collections.abc import Callable

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.search_space import IntersectionSearchSpace
from optuna.trial import FrozenTrial, TrialState

from autotune.errors import InputError, suggest
from autotune.records.config import Dimension
from autotune.search.grid import Rows
from autotune.search.models.base import Proposal, Surrogate

OURS = "autotune"
_SAMPLERS: dict[str, Callable[[], BaseSampler]] = {
    "tpe": lambda: TPESampler(constant_liar=True),  # so that it keeps away from running probes
    "gp": GPSampler,
    "random": RandomSampler,
}
SAMPLER_NAMES = (OURS, *_SAMPLERS)
_MOST_ASKS = 4

optuna.logging.set_verbosity(optuna.logging.WARNING)


def check_sampler(name: str) -> None:
    """Raise InputError unless `name` is a sampler that can run here."""
    if name not in SAMPLER_NAMES:
        raise InputError(f"There is no sampler {name!r}.{suggest(name, SAMPLER_NAMES)}")
    if name == "gp" and importlib.util.find_spec("torch") is None:
        raise InputError("The sampler gp needs PyTorch. Run `pip install torch`, or choose tpe.")


def propose(
    sampler: str | BaseSampler | None, surrogate: Surrogate, rng: np.random.Generator, left: int, total: int
) -> Proposal | None:
    """Return an allowed, untried configuration, as `Surrogate.propose` does.

    For an Optuna sampler, the probes are replayed into a new study in memory, which is then asked.
    """
    if sampler is None or sampler == OURS:
        return surrogate.propose(rng, left, total)
    if isinstance(sampler, str):
        check_sampler(sampler)
    grid, observed = surrogate.grid, surrogate.observed
    space = {dimension.name: _distribution(dimension) for dimension in grid.dimensions}
    # Samplers ignore failed trials and would return to them, so a failure is given a bad cost.
    bad = 1.1 * math.exp(observed.costs.max(initial=0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExperimentalWarning)
        sampler = _SAMPLERS[sampler]() if isinstance(sampler, str) else sampler
        _restart(sampler, rng)
        study = optuna.create_study(sampler=sampler)
        timed = zip(observed.rows, observed.costs, strict=True)
        study.add_trials(_trial(space, row, math.exp(cost)) for row, cost in timed)
        study.add_trials(_trial(space, row, bad) for row in observed.judged[observed.failed])
        study.add_trials(_trial(space, row, None) for row in observed.pending)
        for _ in range(_MOST_ASKS):
            params = study.ask(space).params
            asked = np.array([space[name].to_internal_repr(params[name]) for name in space], np.intp)
            row = grid.repair(asked, rng)
            if proposal := surrogate.first_new(row[None]):
                return proposal
            study.add_trial(_trial(space, asked, bad))  # steers it off the repeat, for this probe only
    nearby = rng.permutation(grid.neighbours(row[None], rng)[0])
    return surrogate.first_new(nearby) or surrogate.anything_new(rng)


def _distribution(dimension: Dimension) -> BaseDistribution:
    """Return a flag as a sampler sees it: its ranks if all its values have one, and otherwise its values."""
    if dimension.ordered and None not in dimension.values:
        return IntDistribution(0, len(dimension.values) - 1)
    return CategoricalDistribution(dimension.values)


def _trial(space: dict[str, BaseDistribution], row: Rows, cost: float | None) -> FrozenTrial:
    params = {name: space[name].to_external_repr(index) for name, index in zip(space, row, strict=True)}
    state = TrialState.RUNNING if cost is None else TrialState.COMPLETE
    return optuna.trial.create_trial(state=state, value=cost, params=params, distributions=space)


def _restart(sampler: BaseSampler, rng: np.random.Generator) -> None:
    """Seed a sampler and those inside it from `rng`, and clear the search space that it has cached.

    A resumed study would otherwise repeat its first draws. `BaseSampler.reseed_rng` takes no seed, so the
    generators are found by type. The cache would go stale when a flag leaves the domain.
    """
    for name, part in vars(sampler).items():
        if isinstance(part, BaseSampler):
            _restart(part, rng)
        elif isinstance(part, IntersectionSearchSpace):
            setattr(sampler, name, IntersectionSearchSpace())
        elif isinstance(state := getattr(part, "rng", part), np.random.RandomState):
            state.seed(rng.integers(2**32))
