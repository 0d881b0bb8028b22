"""Whole searches on a seeded stand-in whose answer is known."""

import json
import logging
import shlex
import sys

import pytest
from support.searches import JOB, REGEX, fake_gpus, job, preset, probes

import autotune

FLAGS = {"FLAG_A": [1], "FLAG_B": [1, 2], "FLAG_C": ["on"]}


def test_a_gain_of_five_percent_is_confirmed_with_fresh_interleaved_launches(search, cli, tmp_path):
    oom = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
    done = search(FLAGS, job(speed={"FLAG_A=1": 0.95}, fail={"FLAG_B=2": oom}), "--probes", 24)

    found = preset(tmp_path)
    assert (found["verdict"], found["env"]) == ("improved", {"FLAG_A": "1"})
    low, high = found["evidence"]["interval"]
    assert 1.03 < low < 1 / 0.95 < high < 1.07
    assert "95% interval" in done.stdout and "autotune export study" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert "smallest gain" in done.stderr

    status = json.loads(cli("status", "study", "--json").stdout)
    assert (status["state"], status["verdict"]) == ("finished", "improved")
    assert len(status["probes"]) <= 24
    assert {p["outcome"] for p in status["probes"] if p["flags"].get("FLAG_B") == "2"} == {"oom"}
    confirming = [p for p in status["probes"] if p["phase"] == "confirm"]
    sides = "".join("c" if p["flags"] else "b" for p in confirming)
    assert sides.count("b") == sides.count("c") >= 2 and "bbb" not in sides and "ccc" not in sides
    with open(confirming[0]["log"]) as log:
        assert log.read().count("step_time=") == 30
    assert "FLAG_A" in (tmp_path / "study" / "report.html").read_text()


@pytest.mark.parametrize("seed", [1, 2])
def test_flags_that_do_nothing_claim_no_gain(search, tmp_path, seed):
    done = search(FLAGS, job(seed=seed), "--probes", 24, "--seed", seed)
    assert (preset(tmp_path)["verdict"], preset(tmp_path)["env"]) == ("no_gain", {})
    assert "Keep your defaults" in done.stdout


def test_too_few_probes_end_unconfirmed_with_the_command_that_settles_it(search, cli, tmp_path):
    done = search({"FLAG_A": [1]}, job(speed={"FLAG_A=1": 0.9}), "--probes", 3)
    assert (preset(tmp_path)["verdict"], preset(tmp_path)["env"]) == ("unconfirmed", {"FLAG_A": "1"})
    cli(*shlex.split(done.stdout.partition("To settle it: autotune ")[2].partition("\n")[0]))
    assert preset(tmp_path)["verdict"] == "improved"


def test_a_harmful_inherited_variable_is_removed(search, tmp_path):
    search(
        {"FLAG_A": [1]}, job(speed={"FLAG_A=9": 1.5, "FLAG_A=1": 1.2}), "--probes", 14, env={"FLAG_A": "9"}
    )
    found = preset(tmp_path)
    assert (found["verdict"], found["env"], found["unset"]) == ("improved", {}, ["FLAG_A"])


def test_values_reach_the_job_as_typed(search, tmp_path):
    space = '\ufeff# mine\r\nflags:\r\n  FLAG_A: [on, off, 010, 1e-3, True, "", "a b $(x) {args}"]\r\n'
    search(space, job(record="seen"), "--probes", 30, "--allow-writes", "seen")
    seen = {json.loads(line)["env"].get("FLAG_A") for line in (tmp_path / "seen").read_text().splitlines()}
    assert seen == {None, "on", "off", "010", "1e-3", "True", "", "a b $(x) {args}"}


def test_argument_flags_fill_their_place_in_a_shell_command(search, tmp_path):
    flags = {"attention": {"arg": "--attention {value}", "values": ["flash", "it's fused"]}}
    script = shlex.join(job(speed={"it's fused": 0.9})) + " {args} && true"
    search(flags, ["bash", "-c", script], "--probes", 14)
    assert preset(tmp_path)["args"] == ["--attention", "it's fused"]


def test_pauses_every_fifty_steps_are_paid_for(search, tmp_path):
    """FLAG_A makes most steps faster and the pauses much longer, so a median would choose it."""
    pauses = {"*": [50, 5.0], "FLAG_A=1": [50, 10.0]}
    search({"FLAG_A": [1]}, job(steps=5000, speed={"FLAG_A=1": 0.95}, pause=pauses), "--probes", 10)
    assert probes(tmp_path)[0].step_time_s == pytest.approx(1.1, abs=0.012)
    assert preset(tmp_path)["verdict"] == "no_gain"


def test_a_probe_that_has_clearly_lost_is_stopped_early(search, tmp_path):
    search({"FLAG_A": [1]}, job(sleep=0.04, speed={"FLAG_A=1": 2}, steps=70), "--probes", 4, "--steps", 70)
    lost = next(probe for probe in probes(tmp_path) if probe.flags)
    assert lost.outcome == "pruned" and len(lost.steps_s) < 70


def test_probe_args_are_used_to_explore_but_not_to_confirm(search, tmp_path):
    command = job(speed={"--cheap": 0.1, "FLAG_A=1": 0.9}, record="seen")
    search({"FLAG_A": [1]}, command, "--probes", 16, "--probe-args", "--cheap", "--allow-writes", "seen")
    cheap = [json.loads(line)["args"] == ["--cheap"] for line in (tmp_path / "seen").read_text().splitlines()]
    assert cheap == [probe.phase != "confirm" and probe.number != 1 for probe in probes(tmp_path)]
    assert preset(tmp_path)["evidence"]["speedup"] == pytest.approx(1 / 0.9, abs=0.015)


def test_the_memory_objective_will_not_trade_speed_away(search, tmp_path):
    flags = {"FLAG_A": {"values": [0, 1], "default": 0}, "FLAG_B": {"values": [0, 1], "default": 0}}
    command = job(hold_mb={"*": 20, "!FLAG_A=1": 30, "!FLAG_B=1": 60}, speed={"FLAG_B=1": 1.2})
    search(flags, command, "--probes", 18, "--objective", "memory")
    found = preset(tmp_path)
    assert (found["verdict"], found["env"]) == ("improved", {"FLAG_A": "1"})
    assert set(found["evidence"]["others"]) == {"step-time", "startup"}


@pytest.mark.parametrize("objective", ["startup", "job-time"])
def test_startup_objectives_give_each_probe_a_cold_cache_and_discard_the_first(search, tmp_path, objective):
    script = f'echo "$TORCHINDUCTOR_CACHE_DIR" >> caches; exec {shlex.join(job())}'
    steps = ["--job-steps", 7] * (objective == "job-time")
    options = ["--probes", 4, "--objective", objective, "--allow-writes", "caches", *steps]
    search({"FLAG_A": [1]}, ["sh", "-c", script], *options)
    first, *later = probes(tmp_path)
    assert first.cost is None
    assert len(set((tmp_path / "caches").read_text().split())) == 4
    for probe in later:
        assert probe.cost == pytest.approx(probe.startup_s + len(steps) // 2 * 7 * probe.step_time_s)


def test_a_command_without_steps_is_timed_whole(search, tmp_path):
    done = search({"FLAG_A": [1]}, ["sleep", "0.1"], "--probes", 2, regex=None)
    assert all(probe.step_time_s >= 0.1 for probe in probes(tmp_path))
    assert "whole command" in done.stdout and "hook did not report" in done.stderr


def test_a_log_format_is_used_where_there_is_no_hook(search, tmp_path):
    line = (
        "iteration $i/ 99 | consumed samples: 8 | elapsed time per iteration (ms): $ms | lm loss: 1.1E+01 |"
    )
    script = f'ms=$((500 - 50 * ${{FLAG_A:-0}})).0; for i in $(seq 20); do echo "3: {line}"; done'
    search({"FLAG_A": [1]}, ["bash", "-c", script], "--probes", 12, regex=None)
    assert probes(tmp_path)[0].step_time_s == pytest.approx(0.5)
    assert preset(tmp_path)["evidence"]["speedup"] == pytest.approx(500 / 450, rel=1e-4)


@pytest.mark.parametrize("budget", [["--time", "15s"], ["--gpu-hours", 15 * 4 / 3600]])
def test_budgets_of_time_cut_off_a_probe_that_would_exceed_them(search, tmp_path, budget):
    search({"FLAG_A": [1]}, job(hang_at=[*range(1, 99)]), *budget, env=fake_gpus(tmp_path, 0, 0, 0, 0))
    last = probes(tmp_path)[-1]
    assert last.gpus == 4 and (last.number, last.reason) == (1, "the budget ran out")


def test_warm_start_tries_an_earlier_preset_first(search, tmp_path):
    (tmp_path / "old.yaml").write_text("format: 1\nenv: {FLAG_B: '2', FLAG_C: 'on', GONE: '1'}\n")
    search(FLAGS, job(), "--probes", 12, "--warm-start", "old.yaml")
    first = next(probe for probe in probes(tmp_path) if probe.flags)
    assert (first.phase, first.flags) == ("prior", {"FLAG_B": "2", "FLAG_C": "on", "GONE": "1"})


def test_a_search_from_python(tmp_path, caplog):
    (tmp_path / "space.yaml").write_text("flags: {FLAG_A: [1]}")
    command = [sys.executable, JOB, '{"speed": {"FLAG_A=1": 0.9}}']
    with caplog.at_level(logging.INFO, "autotune"):
        found = autotune.tune(
            command, study=tmp_path / "study", spaces=[tmp_path / "space.yaml"], probes=12, step_regex=REGEX
        )
    assert (found.verdict, found.settings.env) == ("improved", {"FLAG_A": "1"})
    assert "probe 0" in caplog.text
    with pytest.raises(autotune.AutotuneError, match="takes a list"):
        autotune.tune("python train.py")
