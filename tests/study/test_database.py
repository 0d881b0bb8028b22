import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import optuna
import psutil
import pytest
from support import sleeper
from support.studies_on_disk import SETUP, begin, record

from autotune.errors import AutotuneError, InputError
from autotune.masking import mask
from autotune.study.store import Study

PASSWORD = "hunter2-secret"


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            self._port = listener.getsockname()[1]
        self.url = f"postgresql://tuner:{PASSWORD}@127.0.0.1:{self._port}/postgres"
        (folder / "password").write_text(PASSWORD)
        self._run("initdb", "--no-sync", "--username=tuner", "--auth=scram-sha-256", "--pwfile=password")

    def start(self):
        self._run("pg_ctl", "start", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {self._port} -k ''")

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def trials(self, folder):
        storage = optuna.storages.RDBStorage(self.url.replace("postgresql", "postgresql+psycopg"))
        names = sorted(n for n in optuna.get_all_study_names(storage) if n.startswith(f"{folder.name}-"))
        studies = [optuna.load_study(study_name=name, storage=storage).trials for name in names]
        storage.engine.dispose()
        return [[(trial.state.name, trial.value) for trial in trials] for trials in studies]

    def _run(self, program, *args):
        subprocess.run(
            [self._programs / program, "-D", "data", *args],
            cwd=self._folder,
            user="nobody" if os.geteuid() == 0 else None,  # it refuses to run as root
            stdout=subprocess.DEVNULL,
            check=True,
        )


@pytest.fixture(scope="module")
def postgres(require):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    programs = Path(require(debian[-1] if debian else "pg_ctl")).resolve().parent
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        server = Postgres(programs, Path(folder))
        server.start()
        yield server
        server.stop()


def test_a_lost_database_loses_no_probe_and_catches_up(postgres, tmp_path):
    folder = tmp_path / "lost"
    with Study.acquire(folder, postgres.url) as study:
        study.save(SETUP)
        record(study, {"A": "1"})
        first, second = begin(study), begin(study)
        postgres.stop()
        try:
            with pytest.raises(AutotuneError, match="Cannot use the database") as caught:
                study.finish(replace(first, outcome="ok", cost=2.0))
            study.finish(replace(second, outcome="ok", cost=3.0))
            record(study, cost=4.0)
            assert [probe.cost for probe in Study.open(folder).probes] == [1.5, 2.0, 3.0, 4.0]
        finally:
            postgres.start()
    assert PASSWORD not in str(caught.value)
    Study.acquire(folder, postgres.url).close()
    assert postgres.trials(folder) == [[("COMPLETE", cost) for cost in (1.5, 2.0, 3.0, 4.0)]]


def test_a_database_that_restarts_during_a_probe_goes_unnoticed(postgres, tmp_path):
    with Study.acquire(tmp_path / "restart", postgres.url) as study:
        probe = begin(study)
        postgres.stop()
        postgres.start()
        study.finish(replace(probe, outcome="ok", cost=2.0))
    assert postgres.trials(tmp_path / "restart") == [[("COMPLETE", 2.0)]]


def test_a_stored_url_resumes_with_pgpassword(postgres, tmp_path, monkeypatch):
    folder = tmp_path / "masked"
    with Study.acquire(folder, postgres.url) as study:
        study.save(replace(SETUP, request=replace(SETUP.request, storage=mask(postgres.url))))
        begin(study)
    with pytest.raises(AutotuneError, match=r"no password supplied.*PGPASSWORD"):
        Study.acquire(folder)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    with Study.acquire(folder) as study:
        record(study)
    assert postgres.trials(folder) == [[("FAIL", None), ("COMPLETE", 1.5)]]
    assert not any(PASSWORD.encode() in path.read_bytes() for path in folder.iterdir())


def test_a_search_fills_the_database_and_shows_its_password_nowhere(postgres, tmp_path, cli):
    job = sleeper.search_arguments(tmp_path / "space.yaml")
    runs = [
        cli("search", "--study", "whole", "--storage", postgres.url, "--probes", 4, *job),
        cli("status", "whole"),
        cli("resume", "whole", "--probes", 14, env={"PGPASSWORD": PASSWORD}),
    ]
    probes = Study.open(tmp_path / "whole").probes
    assert len(probes) > 4
    assert postgres.trials(tmp_path / "whole") == [[("COMPLETE", probe.cost) for probe in probes]]
    texts = [run.stdout + run.stderr for run in runs]
    texts += [path.read_text() for path in (tmp_path / "whole").rglob("*") if path.is_file()]
    assert not [text for text in texts if PASSWORD in text]


def test_a_database_named_later_gets_every_trial_with_its_params(tmp_path):
    with Study.acquire(tmp_path) as study:
        study.save(SETUP)
        record(study, {"A": "1"})
        record(study, {"B": "y"})
    url = f"sqlite:///{tmp_path}/trials.db"
    Study.acquire(tmp_path, url).close()
    params = [trial.params for trial in optuna.load_study(study_name=None, storage=url).trials]
    assert params == [{"A": "1", "B": "x"}, {"A": "(unset)", "B": "y"}]


def test_a_copy_and_a_fresh_start_leave_the_originals_trials_alone(postgres, tmp_path):
    folder, copy = tmp_path / "original", tmp_path / "copy"
    with Study.acquire(folder, postgres.url) as study:
        study.save(SETUP)
        record(study)
    folder.rename(copy)
    with Study.acquire(folder) as study:  # without the database, which would restore the original
        study.save(SETUP)
    for place in (copy, folder):
        with Study.acquire(place, postgres.url) as study:
            record(study, cost=2.0)
    assert postgres.trials(folder) == [[("COMPLETE", 1.5)], [("COMPLETE", 2.0)]]
    assert postgres.trials(copy) == [[("COMPLETE", 1.5), ("COMPLETE", 2.0)]]


@pytest.mark.parametrize("url", ["journal.log", "postgress://me:hunter2@127.0.0.1/db", "postgresql://h:x/db"])
def test_a_wrong_url_is_refused_and_leaves_nothing(tmp_path, url):
    with pytest.raises(InputError, match="is not a database URL") as caught:
        Study.acquire(tmp_path / "study", url)
    assert "hunter2" not in str(caught.value)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(("kind", "warned"), [("nfs4", True), ("lustre", True), ("ext4", False)])
def test_sqlite_on_a_network_mount_is_warned_about(tmp_path, monkeypatch, caplog, kind, warned):
    mounts = {"/": "nfs", str(tmp_path): kind, f"{tmp_path}/trials": "nfs"}
    table = [SimpleNamespace(mountpoint=point, fstype=fstype) for point, fstype in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: table)
    with Study.acquire(tmp_path / "study", f"sqlite:///{tmp_path}/trials.db") as study:
        record(study)
    assert ("network file system" in caplog.text) == warned


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/trials.db"
    return request.getfixturevalue("postgres").url


def lose(folder, url, cost=1.5):
    """Run a study, delete its folder, and return what it held."""
    with Study.acquire(folder, url) as study:
        study.save(SETUP)
        record(study, {"A": "1"}, cost=cost)
        record(study, {"B": "y"}, outcome="oom", cost=None, reason="no room")
        begin(study)
        study.save(replace(SETUP, request=replace(SETUP.request, storage=mask(url)), dropped={"C": "dead"}))
    lost = Study.open(folder)
    held = lost.setup, lost.probes
    shutil.rmtree(folder)
    return held


def test_a_study_whose_folder_is_gone_goes_on_from_the_database(url, tmp_path):
    folder = tmp_path / "gone"
    setup, probes = lose(folder, url)
    with Study.acquire(folder, url) as study:
        assert (study.setup, study.probes) == (setup, probes)
        probes.append(record(study, cost=2.0))
    shutil.rmtree(folder)
    Study.restore(folder, url)
    assert (Study.open(folder).setup, Study.open(folder).probes) == (setup, probes)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in folder.iterdir())


def test_a_study_of_the_same_name_is_restored_only_when_it_is_named(url, tmp_path, request):
    name = f"twin-{request.node.callspec.id}"
    _, probes = lose(tmp_path / "one" / name, url)
    other = tmp_path / "two" / name
    with pytest.raises(InputError, match="has no study to restore") as caught:
        Study.restore(other, url)
    assert not other.exists() and PASSWORD not in str(caught.value)
    with Study.acquire(other, url) as study:
        assert (study.setup, study.probes) == (None, [])
    named = tmp_path / str(caught.value).rpartition(" ")[2].rstrip(".")
    Study.restore(named, url)
    assert Study.open(named).probes == probes


def test_of_two_studies_from_one_path_the_later_is_restored(url, tmp_path):
    folder = tmp_path / "reused"
    lose(folder, url)
    with Study.acquire(folder) as study:
        study.save(SETUP)
    _, probes = lose(folder, url, cost=7.0)
    Study.restore(folder, url)
    assert Study.open(folder).probes == probes and probes[0].cost == 7.0


def test_a_restore_that_was_cut_short_is_completed(url, tmp_path):
    folder = tmp_path / "cut"
    held = lose(folder, url)
    Study.restore(folder, url)
    (folder / "study.json").unlink()
    journal = folder / "journal.log"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:2]))
    Study.restore(folder, url)
    assert (Study.open(folder).setup, Study.open(folder).probes) == held


def test_a_search_stops_writing_to_a_study_that_was_restored_elsewhere(url, tmp_path):
    folder = tmp_path / "shared"
    with Study.acquire(folder, url) as first:
        first.save(SETUP)
        record(first)
        folder.rename(tmp_path / "on-another-machine")
        Study.restore(folder, url)
        with pytest.raises(AutotuneError, match="taken over this study"):
            first.save(replace(SETUP, state="failed"))
    shutil.rmtree(folder)
    Study.restore(folder, url)
    assert Study.open(folder).setup == SETUP


def test_a_trial_enqueued_in_the_database_is_offered_and_does_not_split_the_study(tmp_path):
    folder, url = tmp_path / "study", f"sqlite:///{tmp_path}/trials.db"
    lose(folder, url)
    optuna.load_study(study_name=None, storage=url).enqueue_trial({"A": "2"})
    with Study.acquire(folder, url) as study:
        assert (study.enqueued, record(study).number) == ([{"A": "2"}], 3)
    theirs = optuna.load_study(study_name=None, storage=url)
    assert [trial.user_attrs.get("outcome") for trial in theirs.trials] == [
        "ok",
        "oom",
        "interrupted",
        None,
        "ok",
    ]
    assert theirs.metric_names == ["step-time"]


def test_repeating_a_search_whose_folder_is_gone_keeps_its_probes(tmp_path, cli):
    job = sleeper.search_arguments(tmp_path / "space.yaml")
    options = ("--study", "study", "--storage", f"sqlite:///{tmp_path}/trials.db")
    cli("search", *options, "--probes", 3, *job)
    before = Study.open(tmp_path / "study").probes
    shutil.rmtree(tmp_path / "study")
    cli("search", *options, "--probes", 9, *job)
    after = Study.open(tmp_path / "study").probes
    assert after[: len(before)] == before and len(after) > len(before)
