import json
import re
import shutil
from importlib import metadata

import pytest
from support.searches import REGEX, job
from support.studies_on_disk import SETUP, record

import autotune
from autotune.errors import InputError
from autotune.study.store import Study

pytestmark = pytest.mark.usefixtures("released")


@pytest.fixture
def unfinished(tmp_path):
    with Study.acquire(tmp_path / "deep" / "er" / "josé's run") as study:
        study.save(SETUP)
        record(study)
        return study.folder.relative_to(tmp_path)


def test_list_finds_each_study_once_and_survives_a_damaged_one(said, tmp_path, unfinished):
    shutil.copytree(tmp_path / "study", tmp_path / "broken")
    (tmp_path / "broken" / "study.json").write_text("{")
    (tmp_path / "deep" / "study.json").write_text('{"of": "another program"}')
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    (tmp_path / "deep" / "latest").symlink_to(tmp_path / unfinished)
    rows = json.loads(said("list", "--json"))
    assert [(row["state"], row["verdict"], row["probes"]) for row in rows] == [
        ("unreadable", None, None),
        ("interrupted", None, 1),
        ("finished", "improved", 12),
    ]
    assert re.search(r"(?m)^study +improved +5\.1% \[5\.0, 5\.3\] +12 probes ", shown := said("list"))
    assert "broken/study.json is damaged" in shown
    assert [row["study"] for row in json.loads(said("list", "study", "--json"))] == ["study"]


def test_list_of_an_empty_or_missing_folder(said, tmp_path):
    (tmp_path / "empty").mkdir()
    assert said("list", "empty", "--json") == "[]\n" and "no studies" in said("list", "empty")
    with pytest.raises(InputError, match="nowhere is not a folder"):
        said("list", "nowhere")


def test_compare_marks_what_differs(said, tmp_path):
    shown = said("compare", "study", "preset.yaml")
    assert re.search(r"(?m)^ +verdict +improved +improved$", shown)
    assert re.search(r"(?m)^\* +gain +5\.1% less step time .* 5\.8% less ", shown) and "own baseline" in shown
    assert re.search(r"(?m)^\* +MALLOC_MMAP_THRESHOLD_ +- +unset$", shown)
    assert re.search(r"(?m)^\* +args +- +--attention-backend fused$", shown)
    assert not re.search(r"(?m)^\*  ", said("compare", "study", "study/preset.yaml"))


def test_compare_takes_an_unfinished_study_and_a_typed_preset_and_shows_no_secret(said, tmp_path, unfinished):
    (tmp_path / "own.yaml").write_text("format: 1\nenv: {FLAG_A: '[b]1', MY_API_KEY: hunter2hunter2}\n")
    shown = said("compare", unfinished, "own.yaml")
    assert re.search(r"none yet \(interrupted\) +not measured", shown)
    assert "[b]1" in shown and "MY_API_KEY" in shown and "hunter2" not in shown


def test_logs_prints_the_output_as_it_is_and_says_what_is_missing(said, tmp_path):
    log = tmp_path / "study" / "probes" / "0003" / "output.log"
    log.parent.mkdir(parents=True)
    log.write_text("[red]josé 50%\n")
    assert said("logs", "study", 3) == "[red]josé 50%\n"
    assert autotune.load_probes("study")[3].log == str(log)
    for number, message in ((12, "Its probes are 0 to 11"), (4, "probes/0004/output.log: No such file")):
        with pytest.raises(InputError, match=message):
            said("logs", "study", number)


def test_version(said):
    assert said("--version") == f"autotune {metadata.version('autotune-flags')}\n"


def test_python_exports_what_the_command_does(said):
    text = said("export", "study", "--format", "sh")
    assert autotune.export("study", "sh") == autotune.export(autotune.load_preset("study"), "sh") == text
    with pytest.raises(autotune.AutotuneError, match="Did you mean sbatch"):
        autotune.export("study", "sbach")


@pytest.mark.slow
def test_verify_shows_the_original_gain_beside_todays(said, tmp_path):
    command = job(speed={"FLAG_A=1": 0.8})
    shown = said("verify", "study", "--step-regex", REGEX, "--probes", 7, "--", *command)
    assert re.search(r"Gain +(19|20)\.\d% less step time .*\n  Originally +5\.1% less step time \(", shown)
    with pytest.raises(autotune.AutotuneError, match="--job-steps belongs with --objective job-time"):
        autotune.verify("study", command, job_steps=100)

    before = set(tmp_path.iterdir())
    result = autotune.verify("study", command, step_regex=REGEX, probes=7)
    assert result.measured.verdict == "improved" and set(tmp_path.iterdir()) == before
    assert result.measured.evidence.speedup == pytest.approx(1.25, rel=0.02)
    assert result.original.speedup == pytest.approx(1.054, abs=0.001)
    with pytest.raises(TypeError, match="no option 'spaces'"):
        autotune.verify("study", command, spaces=["gc"])
