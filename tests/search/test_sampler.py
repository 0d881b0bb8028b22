import optuna
import pytest

from autotune.search.sampler import FlagSampler


@pytest.mark.parametrize(("direction", "sign", "offset"), [("minimize", 1, 20), ("maximize", -1, 0)])
def test_it_solves_a_plain_optuna_study(direction, sign, offset):
    def objective(trial):
        for index in range(6):
            trial.suggest_categorical(f"idle{index}", [False, True])
        size, mode = trial.suggest_int("size", 0, 16, step=2), trial.suggest_categorical("mode", list("abc"))
        if mode == "b":
            raise MemoryError
        return sign * (offset + abs(size - 12) / 2 - 3 * (mode == "c"))

    study = optuna.create_study(direction=direction, sampler=FlagSampler(1))
    study.enqueue_trial({"size": 2, "mode": "a"})
    study.optimize(objective, n_trials=25, catch=[MemoryError])
    assert (study.best_params["size"], study.best_params["mode"]) == (12, "c")
    assert len({tuple(trial.params.items()) for trial in study.trials}) == 25
    assert sum(trial.params["mode"] == "b" for trial in study.trials) <= 6


def test_continuous_parameters_and_an_exhausted_space_fall_back_to_chance():
    def objective(trial):
        return trial.suggest_float("x", 0, 1) + trial.suggest_int("n", 0, 1)

    study = optuna.create_study(sampler=FlagSampler())
    study.optimize(objective, n_trials=6)
    assert len({trial.params["x"] for trial in study.trials}) == 6
