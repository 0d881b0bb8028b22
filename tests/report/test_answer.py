"""What the terminal and the reports open with, and what they say of the small copy."""

import html
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.studies import made_up_study
from support.studies_on_disk import write

from autotune.records.config import Settings
from autotune.records.events import Guarding
from autotune.records.preset import Preset, Ratio
from autotune.records.small_copy import SmallCopy
from autotune.report import answer, charts, guard_notes, words
from autotune.report.findings import Findings
from autotune.report.parts import part_rows

SETTINGS = Settings(
    env={"CONF": "a b", "MY_API_KEY": "hunter2pass"},
    unset=("NCCL_ALGO",),
    args=("--bucket", "5"),
    python={"gc_threshold": 9000},
    remove_args=("--recompute",),
    files={"ds.json": {"zero.overlap": True}, "train.py": {"FUSED": True}},
)


@pytest.fixture
def told(said, tmp_path):
    """Stores a study, and returns the text of its status, its page and its Markdown."""

    def tell(setup, probes, preset):
        write(tmp_path / "my run", replace(setup, cwd=str(Path.cwd())), probes, preset)
        page = said("report", "my run", "-o", "-").partition("<body>")[2]
        short = said("report", "my run", "--format", "markdown")
        return said("status", "my run"), html.unescape(re.sub("<[^>]*>", "", page)), short

    return tell


def test_each_opens_with_one_gain_the_settings_and_the_next_command(told):
    setup, probes, preset = made_up_study(explored=0)
    setup = replace(setup, request=replace(setup.request, command=("sh", "a.sh")), digests={"a.sh": ""})
    evidence = replace(preset.evidence, summary="The preset cuts step time by 5.8% (4.6% to 7.1%).")
    typed = ["export CONF='a b'", "unset NCCL_ALGO", "--bucket 5", "--recompute", "zero.overlap: true"]
    typed += ["FUSED = True", "gc.set_threshold(9000)"]
    for text in told(setup, probes, replace(preset, settings=SETTINGS, evidence=evidence)):
        order = ["4.6% to 7.1%", *(f"\n{line}\n" for line in typed)]
        order += ["autotune patch 'my run' a.sh ds.json train.py", "Search cost"]
        places = [text.index(part) for part in order]
        assert places == sorted(places) and "5.8%" in text[: places[0]]
        assert "1.062" not in text and "hunter2pass" not in text


def test_an_unconfirmed_candidate_is_called_so_and_is_not_offered_to_patch(told):
    setup, probes, preset = made_up_study("unconfirmed", explored=0)
    for text in told(setup, probes, replace(preset, settings=SETTINGS)):
        assert text.index("NOT confirmed") < text.index("export CONF") and "autotune patch" not in text


@settings(max_examples=25)
@given(st.text("a '\"$`\\\n#;*=é"))
def test_a_shell_reads_the_blocks_variables_as_they_are(value):
    script = "\n".join([*answer.block(Preset(Settings({"CONF": value}))), 'printf %s "$CONF"'])
    assert subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout.decode() == value


@pytest.mark.parametrize(
    ("ratio", "objective", "text"),
    [
        (Ratio(2, (1.25, 4)), "step-time", ("50.0% less step time", "20.0% to 75.0%")),
        (Ratio(2, (1.25, 4)), "throughput", ("100.0% more throughput", "25.0% to 300.0%")),
        (Ratio(0.8, (0.5, 1.25)), "memory", ("25.0% more peak memory", "\N{MINUS SIGN}20.0% to 100.0%")),
        (Ratio(0.8), "throughput", ("20.0% less throughput", "")),
    ],
)
def test_a_gain_and_its_interval_point_the_same_way(ratio, objective, text):
    assert words.gain_text(ratio, objective) == text


def test_probes_of_the_copy_are_named_and_compared_with_its_own_baseline(told):
    setup, probes, preset = made_up_study(explored=2)
    for number, flags, cost in ((2, {}, 0.2), (3, {"ON_COPY": "1"}, 0.15)):
        probes[number] = replace(probes[number], phase="screen", flags=flags, cost=cost, step_time_s=cost)
    setup = replace(setup, small_copy=SmallCopy("4 of 80 layers", Settings()))
    status, page, short = told(setup, probes, preset)
    assert all("2 probes ran on a small copy of the job: 4 of 80 layers" in t for t in (status, page, short))
    assert re.search(r"2 screen +ok +200.0 ms +the copy's baseline\n +3 screen .* -25.0% +ON_COPY=1", status)

    findings = Findings(setup, probes, preset)
    hollow = [(m.kind, m.title) for m in charts.progress(findings).marks if "hollow" in m.kind]
    assert hollow == [
        ("baseline hollow", "Probe 2 (on the small copy): +0.0%\nbaseline"),
        ("other hollow", "Probe 3 (on the small copy): \N{MINUS SIGN}25.0%\nON_COPY=1"),
    ]
    so_far = Findings(replace(setup, state="running"), probes[:4], None)
    assert re.fullmatch(r"(1\.99|2\.00)\d s \(baseline\)", dict(so_far.figures())["Step time"])


def test_a_part_has_one_colour_in_every_report_and_shares_it_with_no_other():
    def colours(*names):
        setup, probes, preset = made_up_study(explored=0)
        evidence = replace(preset.evidence, parts={name: (9 - n, 1) for n, name in enumerate(names)})
        rows = part_rows(Findings(setup, probes, replace(preset, evidence=evidence)))
        return {row.name: row.colour for row in rows}

    names = ("data", "gemm", "rest", "fwd", "bwd", "opt", "comm", "wait")
    assert colours(*names) == colours(*reversed(names))
    assert len(set(colours(*names).values())) == len(names)
    assert colours("gemm", "fwd").items() <= colours("host", "fwd", "gemm").items()


def test_a_warning_names_a_folder_once():
    here = [f"out/checkpoint-{n}/{name}" for n in (10, 20) for name in "abcdef"] + ["log", "tmp", "tmp/a"]
    changed = [*(str(Path.cwd() / name) for name in here), "/data/ckpt/run/1/a", "/data/ckpt/run/2/a"]
    notes = guard_notes.notes(Guarding(changed=changed, skipped=["s3://b/run/1", "s3://b/run/2", "wandb"]))
    named = notes["changed"].partition("deletes ")[2].partition(". ")[0].split(", ")
    assert sorted(named) == ["files in /data/ckpt/run", "files in out", "log", "tmp"]
    assert notes["skipped"].endswith("writes to files in s3://b/run, wandb.")
