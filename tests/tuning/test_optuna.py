"""Optuna's samplers, enqueued trials and storage, through the command and `tune()`."""

import shutil

import optuna
import pytest
from support.searches import REGEX, job, preset, probes

import autotune

FLAGS = {"FLAG_A": [1], "FLAG_B": [1, 2], "FLAG_C": [1, 2]}
JOB = job(speed={"FLAG_A=1": 0.9})


def test_a_named_sampler_explores_and_the_confirmation_is_the_same(search, tmp_path):
    assert "Did you mean tpe" in search(FLAGS, JOB, "--sampler", "tpee", code=2).stderr
    search(FLAGS, JOB, "--probes", 20, "--sampler", "tpe")
    assert (preset(tmp_path)["verdict"], preset(tmp_path)["env"]["FLAG_A"]) == ("improved", "1")


def test_tune_takes_a_sampler_of_the_users_own_and_every_option_of_search(tmp_path):
    class Last(optuna.samplers.RandomSampler):
        def sample_independent(self, study, trial, name, distribution):
            return distribution.choices[-1]

    (tmp_path / "space.yaml").write_text(f"flags: {FLAGS}")
    options = {"study": tmp_path / "study", "spaces": [tmp_path / "space.yaml"], "step_regex": REGEX}
    autotune.tune(JOB, probes=3, sampler=Last(), timeout="1m", facts={"tp": 2}, caches="warm", **options)
    assert probes(tmp_path)[1].flags == {"FLAG_A": "1", "FLAG_B": "2", "FLAG_C": "2"}
    with pytest.raises(TypeError, match="Did you mean probes"):
        autotune.tune(JOB, probe=3)


def test_an_enqueued_trial_is_tried_if_it_fits_and_other_trials_are_skipped(search, cli, tmp_path):
    search(FLAGS, JOB, "--probes", 2)
    journal = optuna.storages.journal.JournalFileBackend(str(tmp_path / "study/journal.log"))
    study = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(journal))
    study.enqueue_trial({"FLAG_B": 7, "FLAG_C": "1"})
    study.enqueue_trial({"FLAG_A": "(unset)", "FLAG_B": 2})
    study.add_trial(optuna.trial.create_trial(value=1.0))
    cli("resume", "study", "--probes", 12)
    assert [probe.flags for probe in probes(tmp_path) if probe.phase == "prior"] == [{"FLAG_B": "2"}]


def test_a_study_whose_folder_is_gone_is_resumed_from_its_storage(search, cli, tmp_path):
    storage = f"sqlite:///{tmp_path}/team.db"
    search(FLAGS, JOB, "--probes", 3, "--storage", storage)
    before = probes(tmp_path)
    shutil.rmtree(tmp_path / "study")
    cli("resume", "study", "--probes", 16, "--storage", storage)
    assert probes(tmp_path)[: len(before)] == before and preset(tmp_path)["verdict"] == "improved"
