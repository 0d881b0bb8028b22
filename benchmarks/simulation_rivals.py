"""The tuners to compare with. Each runs its first configurations as given, and crowns its fastest probe."""

import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import optuna

from autotune.records.config import Config, Domain

Measure = Callable[[Config], float | None]
SAMPLERS = {"tpe": optuna.samplers.TPESampler, "gp": optuna.samplers.GPSampler}


def tune(name: str, domain: Domain, measure: Measure, budget: int, seed: int) -> list[Config]:
    """The tuner's answer after each probe."""
    seen: list[float] = []
    answers: list[Config] = []

    def loss(config: Config) -> float:
        """A crash counts as the worst time so far, since these tuners learn nothing from a failed trial."""
        cost = measure(config)
        value = math.log(cost) if cost else max(seen) + 0.01
        answers.append(config if value < min(seen, default=math.inf) else answers[-1])
        if cost:
            seen.append(value)
        return value

    first = [{}, *(prior.config for prior in domain.priors)]
    if name == "one-at-a-time":
        return _one_at_a_time(domain, loss, first, budget)
    (_smac if name == "smac" else _optuna)(name, domain, loss, first, budget, seed)
    return answers[:budget]


def _indices(domain: Domain, config: Config) -> dict[str, int]:
    return {d.name: d.values.index(config.get(d.name, d.baseline)) for d in domain.dimensions}


def _config(domain: Domain, indices: dict[str, int]) -> Config:
    return {d.name: value for d in domain.dimensions if (value := d.values[indices[d.name]]) != d.baseline}


def _optuna(
    name: str,
    domain: Domain,
    loss: Callable[[Config], float],
    first: Sequence[Config],
    budget: int,
    seed: int,
) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=SAMPLERS[name](seed=seed))
    for config in first:
        study.enqueue_trial(_indices(domain, config))
    for _ in range(budget):
        trial = study.ask()
        for d in domain.dimensions:
            if d.ordered:
                trial.suggest_int(d.name, 0, len(d.values) - 1)
            else:
                trial.suggest_categorical(d.name, range(len(d.values)))
        study.tell(trial, loss(_config(domain, trial.params)))


def _smac(
    name: str,
    domain: Domain,
    loss: Callable[[Config], float],
    first: Sequence[Config],
    budget: int,
    seed: int,
) -> None:
    from ConfigSpace import Categorical, Configuration, ConfigurationSpace, Integer
    from smac import HyperparameterOptimizationFacade as Facade
    from smac import Scenario

    space = ConfigurationSpace(seed=seed)
    for d in domain.dimensions:
        last = len(d.values) - 1
        space.add(Integer(d.name, (0, last)) if d.ordered else Categorical(d.name, list(range(last + 1))))
    for config in first[:1]:
        loss(config)  # its initial design comes before the given ones, and a crash needs a time to exceed
    given = [Configuration(space, _indices(domain, config)) for config in first[1:]]
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(space, name, Path(folder), deterministic=True, n_trials=budget - 1, seed=seed)
        Facade(
            scenario,
            lambda config, seed=0: loss(_config(domain, dict(config))),
            initial_design=Facade.get_initial_design(scenario, n_configs=6, additional_configs=given),
            logging_level=40,
        ).optimize()


def _one_at_a_time(
    domain: Domain, loss: Callable[[Config], float], first: Sequence[Config], budget: int
) -> list[Config]:
    """From the best of the first configurations, tries each value in turn and keeps what gains 1%."""
    best, lowest, answers = first[0], math.inf, []

    def attempt(config: Config) -> None:
        nonlocal best, lowest
        if len(answers) < budget:
            if (value := loss(config)) < lowest - 0.01:
                best, lowest = config, value
            answers.append(best)

    for config in first:
        attempt(config)
    while len(answers) < budget:
        for d in domain.dimensions:
            for index in set(range(len(d.values))) - {_indices(domain, best)[d.name]}:
                attempt(_config(domain, _indices(domain, best) | {d.name: index}))
    return answers
