"""Interrupting, continuing, extending and changing a study."""

import json
import shutil
import signal
import sys

import pytest
from support import searches
from support.searches import job, preset, probes

FLAGS = {"FLAG_A": [1], "FLAG_B": [1]}
SPEED = {"FLAG_A=1": 0.95}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_search_keeps_its_probes_and_continues(cli, tmp_path, number):
    args = searches.arguments(tmp_path, FLAGS, job(speed=SPEED, hang_at=[4]), "--probes", 16)
    tuner = searches.start(tmp_path, args)
    log = tmp_path / "study" / "probes" / "0004" / "output.log"
    try:
        searches.wait_for(lambda: log.exists() and "hanging" in log.read_text())
        assert json.loads(cli("status", "study", "--json").stdout)["state"] == "running"
        assert "study" in cli(*args, code=2).stderr
    finally:
        tuner.send_signal(number)
        tuner.communicate()
    assert tuner.returncode == (-number if number == signal.SIGKILL else 128 + number)
    before = probes(tmp_path)
    assert [probe.outcome for probe in before] == ["ok"] * 4 + ["interrupted"]
    assert json.loads(cli("status", "study", "--json").stdout)["state"] == "interrupted"

    cli(*args) if number == signal.SIGINT else cli("resume", "study")
    after = probes(tmp_path)
    assert after[:4] == before[:4] and len(after) <= 17
    assert preset(tmp_path)["env"] == {"FLAG_A": "1"}


def test_a_finished_study_launches_nothing_until_its_budget_grows(search, cli, tmp_path):
    first = search(FLAGS, job(speed=SPEED), "--probes", 12)
    before = probes(tmp_path)
    assert search(FLAGS, job(speed=SPEED), "--probes", 12).stdout == first.stdout
    assert probes(tmp_path) == before

    shutil.move(tmp_path / "study", tmp_path / "moved")
    (tmp_path / "space.yaml").unlink()
    cli("resume", "moved", "--probes", 24)
    shutil.move(tmp_path / "moved", tmp_path / "study")
    added = probes(tmp_path)[len(before) :]
    fresh = [probe for probe in added if probe.phase == "confirm"]
    assert len(before) + len(added) <= 24 and {probe.round for probe in added} == {1}
    assert preset(tmp_path)["evidence"]["pairs"] == len(fresh) // 2 >= 2
    assert (tmp_path / "study" / "preset-round-0.yaml").exists()


def test_a_changed_study_is_refused_with_the_difference(search, cli, tmp_path):
    search(FLAGS, job(), "--probes", 2)
    assert "the command was" in search(FLAGS, job(seed=5), code=2).stderr
    assert "--objective was" in search(FLAGS, job(), "--objective", "memory", code=2).stderr
    assert "inherited FLAG_A was unset" in search(FLAGS, job(), env={"FLAG_A": "1"}, code=2).stderr
    assert "device was cpu" in search(FLAGS, job(), env=searches.fake_gpus(tmp_path, 0), code=2).stderr
    assert "FLAG_C" in search(FLAGS | {"FLAG_C": [1]}, job(), code=2).stderr
    assert "FLAG_C" in cli("resume", "study", code=2).stderr
    assert len(probes(tmp_path)) == 2
    search("# only a comment is new\nflags: {FLAG_A: [1], FLAG_B: [1]}", job(), "--probes", 3)
    assert len(probes(tmp_path)) == 3


def test_a_stack_that_changes_inside_the_job_is_refused(search, tmp_path):
    """The stand-in's own `torch` module is what the hook finds, as a container's would be."""
    (tmp_path / "train.py").write_text(
        "import sys, types, autotune\n"
        "cuda = types.SimpleNamespace(is_initialized=lambda: False)\n"
        "sys.modules['torch'] = types.SimpleNamespace(__version__=open('version').read(), cuda=cuda)\n"
        "for _ in range(9): autotune.step()\n"
    )
    (tmp_path / "version").write_text("2.7.1")
    search(FLAGS, [sys.executable, "train.py"], "--probes", 2, regex=None)
    (tmp_path / "version").write_text("2.13.0")
    done = search(FLAGS, [sys.executable, "train.py"], "--probes", 9, regex=None, code=2)
    assert "torch was 2.7.1 and is now 2.13.0" in done.stderr
    assert [probe.outcome for probe in probes(tmp_path)][2:] == ["interrupted"]


def test_hosts_and_job_ids_are_no_part_of_a_study(search, tmp_path):
    def run(host, job_id, count):
        command = [*job(), "--master-addr", host, f"--rdzv_id={host}", "--log-dir", f"logs/{job_id}"]
        search(FLAGS, command, "--probes", count, env={"SLURM_JOB_ID": job_id})

    run("node-1", "4711", 2)
    run("node-9", "4800", 3)
    assert len(probes(tmp_path)) == 3


def test_an_extension_too_small_to_confirm_keeps_the_result(search, cli, tmp_path):
    search({"FLAG_A": [1]}, job(speed=SPEED), "--probes", 8)
    before = preset(tmp_path)
    assert before["verdict"] == "improved"
    assert "result stands" in cli("resume", "study", "--probes", 9).stderr
    assert preset(tmp_path) == before
    search({"FLAG_A": [1]}, job(speed=SPEED), "--min-gain", "20%")
    assert preset(tmp_path)["verdict"] == "no_gain"
