"""A study of each released format opens whole. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

from autotune.commands.so_far import conclusion_so_far
from autotune.presets.load import load_preset
from autotune.presets.save import preset_json
from autotune.records.config import Settings
from autotune.records.preset import Evidence, Preset
from autotune.report.page import render_html
from autotune.study.store import Study

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


def test_a_study_of_format_1_opens_reports_exports_and_extends(cli, tmp_path):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    before = Study.open(tmp_path / "study").probes
    assert [probe.outcome for probe in before].count("oom") == 2 and len(before) == 12
    assert (before[9].phase, before[9].flags, before[9].steps_s) == ("confirm", {"FLAG_A": "1"}, (0.95,) * 6)
    assert before[9].losses == (8.5, 7.5, 6.5, 5.5, 4.5, 3.5)
    assert json.loads(cli("status", "study", "--json").stdout)["verdict"] == "improved"
    assert "FLAG_A" in cli("report", "study", "--format", "markdown").stdout
    assert "export FLAG_A=" in cli("export", "study", "--format", "sh").stdout

    assert "cuts step time" in cli("resume", "study", "--probes", 24).stdout
    after = Study.open(tmp_path / "study").probes
    assert after[:12] == before and len(after) > 12


@pytest.mark.slow
def test_a_study_of_format_2_opens_and_extends_until_its_config_file_changes(cli, tmp_path):
    shutil.copytree(FIXTURE.with_name("format-2"), tmp_path, dirs_exist_ok=True)
    before = Study.open(tmp_path / "study").probes
    assert (len(before), before[15].flags) == (16, {"bucket": "500", "recompute": None})
    settings = Settings(remove_args=("--recompute",), files={"ds.json": {"zero.bucket": 500}})
    assert load_preset(tmp_path / "study").settings == settings

    assert "cuts step time by 2" in cli("resume", "study", "--probes", 24).stdout
    after = Study.open(tmp_path / "study").probes
    assert after[:16] == before and len(after) > 16
    assert load_preset(tmp_path / "study").settings == settings
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ds.json", "job.sh", "space.yaml", "study"]

    job = ("--", "sh", "job.sh", "ds.json", "--recompute")
    assert cli("run", "study", *job).stdout.startswith("took 900 ms")
    assert "cuts step time by 2" in cli("verify", "study", "--probes", 7, *job).stdout
    (tmp_path / "ds.json").write_text('{"zero": {"bucket": 500, "stage": 2}}')
    assert "ds.json, whose keys it searches, has changed" in cli("resume", "study", code=2).stderr
    patched = json.loads(cli("verify", "study", "--json", "--probes", 5, *job[:-1]).stdout)
    assert patched["put_back"] == {"ds.json:zero.bucket": "50", "--recompute": "true"}
    assert (patched["speedup"], patched["original_step_time_s"]) == pytest.approx((4 / 3, 0.9), rel=0.01)


def test_a_study_of_format_3_opens_with_its_layout():
    study = Study.open(FIXTURE.with_name("format-3") / "study")
    setup, preset = study.setup, load_preset(study.folder)
    assert (setup.layout, setup.described.gpu) == ({"tp": "2", "mbs": "2"}, "H100")
    assert (preset.requires, preset.settings.env) == ({"ranks": 8, "global_batch": 64}, {"FLAG_FAST": "1"})
    assert conclusion_so_far(study).flags == preset.flags
    assert "3 were launched (1 failed)" in render_html(setup, study.probes, preset)


def test_a_new_preset_has_the_newest_format_and_no_empty_extras():
    document = json.loads(preset_json(Preset(Settings({"A": "1"}), evidence=Evidence())))
    assert document["format"] == 3
    assert list(document) == ["format", "env", "unset", "args", "python", "evidence"]
