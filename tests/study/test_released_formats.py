"""A study of each released format opens whole. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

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
