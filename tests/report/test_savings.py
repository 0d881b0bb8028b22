"""The made-up study's baseline takes 2 s a step on 8 GPUs, and its preset is 1.062 times as fast."""

import json
from dataclasses import replace

import pytest
from support.studies import made_up_study
from support.studies_on_disk import write

import autotune
from autotune.errors import InputError
from autotune.records.preset import Ratio
from autotune.records.study import TimingPlan
from autotune.report.findings import Findings
from autotune.report.savings import balance, savings_of
from autotune.study.store import Study

BY_HAND = [90_000 * 2 * (1 - 1 / speedup) * 8 / 3600 for speedup in (1.062, 1.048, 1.076)]


def findings(kind="improved", evidence=None, gpus=8, stack=None, objective="step-time", **fields):
    setup, probes, preset = made_up_study(kind)
    request = replace(setup.request, job_steps=90_000, gpu_price=2.5, objective=objective)
    calibration = replace(setup.calibration, stack=replace(setup.machine, **stack or {}), **fields)
    evidence = preset and replace(preset.evidence, objective=objective, **evidence or {})
    return Findings(
        replace(setup, request=request, calibration=calibration),
        [replace(probe, gpus=gpus) for probe in probes],
        preset and replace(preset, evidence=evidence),
    )


def figures(amount):
    return pytest.approx([amount.estimate, *amount.interval], rel=0.003)


def test_gpu_hours_and_money_follow_from_the_gain_and_its_interval():
    saved = savings_of(findings())
    assert figures(saved.gpu_hours) == BY_HAND
    assert figures(saved.money) == [2.5 * hours for hours in BY_HAND]
    assert saved.search_gpu_hours == pytest.approx(34 * 90 * 8 / 3600)


def test_only_the_gpus_that_the_job_uses_count_and_a_cpu_job_saves_only_time():
    assert figures(savings_of(findings(stack={"ranks": 2})).gpu_hours) == [hours / 4 for hours in BY_HAND]
    on_cpu = savings_of(findings(gpus=0))
    assert (on_cpu.gpu_hours, on_cpu.money) == (None, None)
    assert figures(on_cpu.hours) == [hours / 8 for hours in BY_HAND]


def test_a_slower_start_is_taken_off_and_a_job_time_is_not_multiplied_by_its_steps():
    slower = findings(evidence={"others": {"startup": Ratio(48 / 948, (0.04, 0.06))}})
    assert figures(savings_of(slower).gpu_hours) == [hours - 900 * 8 / 3600 for hours in BY_HAND]
    whole = savings_of(findings(objective="job-time"))
    assert figures(whole.gpu_hours) == [hours / 90_000 for hours in BY_HAND]


@pytest.mark.parametrize(
    ("study", "reason"),
    [
        *(({"kind": kind}, "no gain is confirmed") for kind in ("unconfirmed", "no_gain", "running")),
        ({"objective": "memory"}, "the study is of peak memory"),
        ({"objective": "startup"}, "the study is of start-up time"),
        ({"method": TimingPlan("wall", 1)}, "the job showed no steps"),
    ],
)
def test_nothing_is_claimed_without_a_confirmed_gain_in_the_time_of_a_step(study, reason):
    found = findings(**study)
    assert savings_of(found) is None
    assert dict(balance(found))["Saves"] == f"not counted, since {reason}"


def test_a_proxy_saves_nothing_and_wins_nothing_back():
    found = findings(evidence={"payback_hours": 14})
    assert "won back in 14.0 h" in dict(balance(found))["Search cost"]
    found.setup = replace(found.setup, workload=replace(found.setup.workload, proxy=True))
    assert savings_of(found) is None and "won back" not in dict(balance(found))["Search cost"]


def test_printed_times_that_cannot_be_seconds_are_doubted():
    setup, probes, preset = made_up_study()
    setup = replace(setup, request=replace(setup.request, job_steps=1000))
    quick = [replace(probe, pace_s=0.002, duration_s=1) for probe in probes]
    assert "clock" not in dict(balance(Findings(setup, probes, preset)))["Saves"]
    assert "which the clock denies" in dict(balance(Findings(setup, quick, preset)))["Saves"]


def test_a_finished_study_is_given_its_length_and_price_and_list_totals_them(said, tmp_path):
    for name, kind in (("a", "improved"), ("b", "improved"), ("c", "improved"), ("d", "unconfirmed")):
        setup, probes, preset = made_up_study(kind, explored=0)
        write(tmp_path / name, setup, [p if p.flags else replace(p, cost=2) for p in probes], preset)
    assert "autotune report a --job-steps N" in said("status", "a")
    assert autotune.savings("a") is None
    assert figures(autotune.savings("a", job_steps=90_000).gpu_hours) == BY_HAND

    said("report", "a", "--job-steps", 90_000, "-o", "short.md")
    said("report", "a", "--gpu-price", 2)
    said("report", "b", "--job-steps", 180_000)
    said("report", "d", "--job-steps", 90_000, "--gpu-price", 2)
    line = "23.4 GPU-hours (95% interval 18.3 to 28.3) in a run of 90,000 steps on 8 GPUs"
    page, short = ((tmp_path / name).read_text() for name in ("a/report.html", "short.md"))
    assert line in page and line in short and line in said("status", "a")
    saved = json.loads(said("status", "a", "--json"))["savings"]
    assert saved["money"]["estimate"] == pytest.approx(2 * BY_HAND[0], rel=0.003)

    rows = json.loads(said("list", "--json"))
    assert rows[0]["savings"] == saved and [bool(row["savings"]) for row in rows] == [
        True,
        True,
        False,
        False,
    ]
    shown = said("list")
    assert "cost 8 GPU-hours" in shown and "saves 70.1 GPU-hours (95% interval 55 to 84.8)" in shown
    assert "The 1 with a price: worth 46.7 " in shown and "Not counted: 1 confirmed gain" in shown
    assert "That is worth 701 " in said("list", "--gpu-price", 10)


def test_a_running_study_has_its_report_and_is_left_as_it_is(said, tmp_path):
    write(tmp_path / "study", *made_up_study("running", explored=0))
    with Study.acquire(tmp_path / "study"):
        assert "Still searching" in said("report", "study", "--job-steps", 5, "--format", "markdown")
    assert Study.open(tmp_path / "study").setup.request.job_steps is None


def test_bad_lengths_and_prices_are_refused(tmp_path):
    setup, probes, preset = made_up_study(explored=0)
    write(
        tmp_path / "s", replace(setup, request=replace(setup.request, objective="job-time")), probes, preset
    )
    for bad in (0, -1, 10**400, float("nan"), "2.50"):
        for option in ("job_steps", "gpu_price"):
            with pytest.raises(InputError, match="must be a positive number"):
                autotune.savings(tmp_path / "s", **{option: bad})
    with pytest.raises(InputError, match="a job of 1,000 steps, so --job-steps cannot change"):
        autotune.savings(tmp_path / "s", job_steps=7)
