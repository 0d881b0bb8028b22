"""Jobs whose flag looks faster and is not. Their printed times are seeded."""

import json
import logging
import shlex
import sys
from collections import deque

import pytest
from support.searches import outcomes_with, probes

import autotune
from autotune.executors.local import LocalExecutor
from autotune.records.preset import Ratio
from autotune.report.words import change
from autotune.study.store import Study

REGEX = r"took (\S+) s"
STEPS = """
import os, random, sys
from math import exp
on, luck = "FLAG" in os.environ, random.Random(os.environ["AUTOTUNE_PROBE"])
level = luck.gauss(1, 0.001)
for n in range(1, 1000):
    print(f"step {n} took {level * luck.gauss(1, 0.002) * eval(sys.argv[1]):.6f} s")
"""


@pytest.fixture
def tune(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "space.yaml").write_text("flags: {FLAG: [1]}")

    def run(command, probes=16, **options):
        return autotune.tune(command, study="study", spaces=["space.yaml"], probes=probes, **options)

    return run


@pytest.fixture
def paced(monkeypatch):
    """Has a job's lines arrive by a made-up clock. `pace` gives the gap before a line from its figure."""

    def install(pace):
        waiting, now, stopped = deque(), {}, set()
        real_poll, real_stop = LocalExecutor.poll, LocalExecutor.stop

        def poll(executor, timeout_s):
            waiting.extend([] if waiting else real_poll(executor, timeout_s))
            while waiting:
                event = waiting.popleft()
                if event.kind == "started":
                    now["at"] = event.data["at"] + 1
                    stopped.clear()
                elif event.kind == "sample":
                    if stopped:
                        continue
                    now["at"] = event.data["at"] = now["at"] + pace(event.data["seconds"])
                return [event]
            return []

        monkeypatch.setattr(LocalExecutor, "poll", poll)
        monkeypatch.setattr(LocalExecutor, "stop", lambda *args: stopped.add(real_stop(*args)))

    return install


def stepping(seconds):
    return [sys.executable, "-S", "-c", STEPS, seconds]


FADING = {
    "slower from step 50": "(0.97 if n < 50 else 1.02) if on else 1",
    "much slower from step 50": "(0.97 if n < 50 else 1.1) if on else 1",
    "slower only at the end": "(0.95 if n < 150 else 1.02) if on else 1",
    "gradual": "0.97 + n / 4000 if on else 1",
    "gradual, and not yet over": "0.95 + n / 8000 if on else 1",
    "a pause every 120 steps": "0.97 + 4.5 * (n % 120 == 0) if on else 1",
    "a batch that ramps up": "(lambda b: 0.05 + 1.1 * b if on else 0.1 + b)(min(1, 2 ** (n // 100) / 8))",
    "a batch that is still ramping": "(0.05 + 1.1 * n / 2000) if on else 0.1 + n / 2000",
    "slower from step 400": "(0.95 if n < 400 else 1.01) if on else 1",
    "a dearer evaluation": "(0.98 if on else 1) + (n % 300 == 0) * (30 if on else 10)",
    "a shorter warm-up": "1 + 0.08 * exp(-n / (3 if on else 40))",
}


@pytest.mark.parametrize("shape", FADING)
@pytest.mark.slow
def test_a_gain_that_does_not_last_is_never_confirmed(tune, tmp_path, shape):
    for budget in (9, 15):  # the second is the resume that an unconfirmed verdict advises
        found = tune(stepping(FADING[shape]), budget, step_regex=REGEX)
        assert found.verdict != "improved"
    assert outcomes_with(tmp_path, "FLAG") <= {"ok", "pruned"}, "a failure must not be what rules it out"
    assert found.verdict == "no_gain" or Study.open("study").setup.calibration.method.late_from


@pytest.mark.parametrize("shape", ["slower only at the end", "a pause every 120 steps"])
@pytest.mark.slow
def test_short_pairs_do_not_outvote_the_long_one(tune, paced, tmp_path, shape):
    paced(lambda printed: 0.012)
    assert tune(stepping(FADING[shape]), 11, step_regex=REGEX).verdict != "improved"
    assert min(len(probe.steps_s) for probe in probes(tmp_path)) < 120
    assert any(probe.flags and probe.step_time_s < 0.98 for probe in probes(tmp_path))


def test_a_gain_that_shrinks_and_stays_is_reported_as_it_stays(tune):
    found = tune(stepping("(0.9 if n < 50 else 0.97) if on else 1"), step_regex=REGEX)
    assert found.verdict == "improved" and found.evidence.speedup == pytest.approx(1 / 0.97, abs=0.005)
    assert "checked over 999 steps" in found.evidence.summary


@pytest.mark.slow
def test_a_gain_that_turns_into_a_loss_is_refuted_without_using_up_the_budget(tune, tmp_path):
    assert tune(stepping(FADING["a batch that ramps up"]), 24, step_regex=REGEX).verdict == "no_gain"
    assert len(probes(tmp_path)) <= 14


def test_one_recompilation_is_start_up_and_rules_out_no_gain(tune):
    found = tune(stepping("0.92 + 30 * (n == 15) if on else 1"), step_regex=REGEX)
    assert found.verdict == "improved" and found.evidence.speedup == pytest.approx(1 / 0.92, abs=0.005)


@pytest.mark.parametrize("prefix", ["[rank{rank}] epoch 0 batch {n}", "{rank}:", "step {n}"])
def test_ranks_that_print_separately_count_by_the_slowest(tune, tmp_path, prefix):
    script = STEPS.replace("    print(", "    for rank in (0, 1): print(").replace("step {n}", prefix)
    command = [sys.executable, "-S", "-c", script, "((0.7, 1.3) if on else (1, 1.2))[rank]"]
    assert tune(command, 8, step_regex=REGEX).verdict != "improved"
    times = {bool(probe.flags): probe.step_time_s for probe in probes(tmp_path)}
    assert times == {False: pytest.approx(1.2, abs=0.01), True: pytest.approx(1.3, abs=0.01)}


def test_a_lull_in_the_baselines_irregular_pauses_is_no_fading_gain(tune):
    pauses = "(1, 7, 12, 18, 23, 29, 34)"  # as Python's full collections came in a real job
    found = tune(stepping(f"1 if on else 1 + 24 * (n - 1 in {pauses})"), step_regex=REGEX, steps=40)
    assert found.verdict == "improved" and found.evidence.speedup == pytest.approx(4.8, abs=0.15)


WHOLE = """
import os, sys, time
for n in range(int(sys.argv[2])):
    print("working on", n)
    if "FLAG" in os.environ and n == 1:
        exec(sys.argv[1])
if "FLAG" in os.environ and not int(sys.argv[2]):
    exec(sys.argv[1])
time.sleep(1.5)
"""


@pytest.mark.parametrize(
    ("death", "lines", "outcome"),
    [
        ("raise RuntimeError('CUDA out of memory. Tried to allocate')", 5, "oom"),
        ("os.kill(os.getpid(), 11)", 50, "crashed"),
        ("os.kill(os.getpid(), 11)", 0, "crashed"),
        ("sys.exit('giving up')", 50, "crashed"),
    ],
)
@pytest.mark.slow
def test_a_death_behind_a_pipe_is_no_gain_by_the_wall_clock(tune, tmp_path, death, lines, outcome):
    job = shlex.join([sys.executable, "-c", WHOLE, death, str(lines)])
    assert tune(["bash", "-c", f"{job} 2>&1 | tee log"], 3).verdict != "improved"
    assert outcomes_with(tmp_path, "FLAG") == {outcome}


def test_a_quicker_and_quieter_command_that_reaches_its_end_counts(tune, tmp_path):
    tune(["sh", "-c", 'test "$FLAG" || { seq 50; sleep 1.5; }; echo done in 1.$AUTOTUNE_PROBE s'], 3)
    assert outcomes_with(tmp_path, "FLAG") == {"ok"}


def test_a_baseline_that_dies_behind_a_pipe_stops_the_study(tune):
    with pytest.raises(autotune.AutotuneError, match=r"baseline failed \(oom\)"):
        tune(["sh", "-c", "echo 'RuntimeError: CUDA out of memory. Tried' | cat"])


@pytest.mark.parametrize(("always", "outcome"), [("", "oom"), ("1", "ok")])
def test_a_failure_that_the_job_survives_counts_unless_the_baseline_prints_it(
    tune, tmp_path, always, outcome
):
    script = f'test "{always}$FLAG" && echo "CUDA out of memory, skipping"; yes took 1 s | head -9'
    tune(["sh", "-c", script], 3, step_regex=REGEX)
    assert outcomes_with(tmp_path, "FLAG") == {outcome}


@pytest.mark.slow
def test_a_rate_taken_for_seconds_is_warned_of_and_confirms_nothing(tune, paced, caplog):
    paced(lambda rate: 200 / rate)
    with caplog.at_level(logging.WARNING, "autotune"):
        found = tune(stepping("5000 if on else 10000"), 8, step_regex=REGEX, steps=20)
    assert (found.verdict, found.settings.env) == ("unconfirmed", {})
    assert "by the clock" in found.evidence.summary and "cannot be real seconds" in caplog.text


@pytest.mark.parametrize(
    ("group", "figures"), [("rate", "1100 if on else 1000"), ("ms", "1000 if on else 1100")]
)
def test_named_groups_are_rates_and_milliseconds(tune, tmp_path, group, figures):
    found = tune(stepping(figures), step_regex=rf"took (?P<{group}>\S+) s")
    assert found.verdict == "improved" and found.evidence.speedup == pytest.approx(1.1, abs=0.005)
    assert group == "rate" or probes(tmp_path)[0].step_time_s == pytest.approx(1.1, abs=0.005)


def test_check_does_not_believe_a_step_of_hours(cli):
    shown = cli("check", "--step-regex", REGEX, "--", *stepping("364000")).stdout
    assert "as printed, which cannot be" in shown and "(?P<rate>...)" in shown


@pytest.mark.parametrize(("crashes", "verdict"), [("0", "improved"), ("0|1", None)])
def test_one_crash_of_the_first_baseline_is_retried_and_two_end_the_study(tune, tmp_path, crashes, verdict):
    script = f'case $AUTOTUNE_PROBE in {crashes}) echo bad luck; exit 2; esac; exec "$@"'
    command = ["sh", "-c", script, "sh", *stepping("0.8 if on else 1")]
    if verdict:
        assert tune(command, step_regex=REGEX).verdict == verdict
    else:
        with pytest.raises(autotune.AutotuneError, match="baseline failed"):
            tune(command, step_regex=REGEX)
    assert probes(tmp_path)[0].reason == "exit code 2; its last line: bad luck"


def test_the_screen_explains_its_words_and_a_crash_and_flatters_nothing(search, cli):
    script = 'test "$BAD" && echo no such mode && exit 2; yes took 1 s | head -9'
    screen = search({"BAD": [1]}, ["sh", "-c", script], "--probes", 6, regex=REGEX).stderr
    for shown in (screen, cli("status", "study").stdout):
        assert "its last line: no such mode\n     Log: study/probes/000" in shown
        assert shown.count("(explore: ") == 1 and shown.index("(explore: ") < shown.index(" explore ")
    assert "best so far" not in screen


@pytest.mark.parametrize(
    ("interval", "says_something"), [((0.013, 140), False), ((0.9, 1.3), True), ((2, 9), True)]
)
def test_an_interval_that_says_nothing_is_not_shown(interval, says_something):
    from autotune.cli.closing import _change
    from autotune.presets import comments

    ratio = Ratio(1.3, interval)
    shown = [_change(ratio), change(ratio)[0], comments._change(ratio, "startup")]
    assert ["%" in text for text in shown] == [says_something] * 3


def test_a_gc_interval_longer_than_any_launch_is_not_called_measured(tune, tmp_path):
    (tmp_path / "space.yaml").write_text(json.dumps({"flags": {"python.gc_interval": [5000]}}))
    script = "import gc, autotune\nfor _ in range(20): autotune.step(); "
    script += "print('took', 99 + 9 * gc.isenabled(), 's')"
    evidence = tune([sys.executable, "-c", script], 10, step_regex=REGEX).evidence
    assert [effect.measured for effect in evidence.effects] == [False]
    assert any("every 5000 steps, and launches ran 20" in caveat for caveat in evidence.caveats)
