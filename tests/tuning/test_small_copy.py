"""Launches of a small copy that a space describes, on the scripted stand-in. The launches are given."""

import json
from dataclasses import replace

import pytest
from support import searches
from support.scripted_launches import planner_of
from support.searches import job, probes
from support.tuner import stored_trials

from autotune.errors import InputError
from autotune.flags.bind import bind
from autotune.flags.load import load_space, restore_space, space_differences
from autotune.records.history import speedup
from autotune.study.store import Study
from autotune.tuning import probe_spec
from autotune.tuning import session as sessions
from autotune.tuning.session import Session

SPACE = """\
flags:
  FLAG_A: [1, 2, 3]
  FLAG_B: {values: [1], screened: false}
  depth: {arg: "--layers {value}", values: [80, 40]}
small_copy:
  args: --small --layers 4
  env: {FLAG_SMALL: 1}
  remove_args: [--resume]
"""
COPY, A1, A2, A3 = (["screen", flags] for flags in ({}, {"FLAG_A": "1"}, {"FLAG_A": "2"}, {"FLAG_A": "3"}))
REAL = ["explore", {"FLAG_A": "1"}]


@pytest.fixture
def launch(said, tmp_path, monkeypatch):
    def run(launches, *options, space=SPACE, **plan):
        monkeypatch.setattr(Session, "planner", planner_of(launches))
        command = [*job(**plan), "--resume"]
        said(*searches.arguments(tmp_path, space, command, "--probes", 20, *options))
        return Study.open(tmp_path / "study")

    return run


def test_the_copy_is_timed_and_judged_beside_its_own_baseline(launch, tmp_path):
    record = tmp_path / "record"
    record.touch()
    study = launch(
        [A1, A1, A2, REAL],  # the copy's baseline takes the first one's place
        *("--allow-writes", record),
        speed={"FLAG_SMALL=1": 0.1, "FLAG_A=1": 0.8, "--resume": 2},
        loss={"FLAG_A=2": 1, "--small": 3},
        pause={"!--small": [5, 4]},
        record=str(record),
    )
    _, copy, faster, strayed, real = launches = study.probes
    assert [probe.outcome for probe in launches] == ["ok", "ok", "ok", "diverged", "ok"]
    assert (copy.flags, strayed.flags) == ({}, {"FLAG_A": "2"})
    assert copy.cost == pytest.approx(0.1, rel=0.02) and real.cost == pytest.approx(2.4, rel=0.02)
    assert speedup(faster, launches, study.setup.request) == pytest.approx(1.25, rel=0.02)
    assert speedup(copy, launches, study.setup.request) is None
    assert (study.setup.calibration.method.period, study.setup.copy_calibration.method.period) == (5, None)
    assert [trial.value for trial in stored_trials(study.folder)] == [
        launches[0].cost,
        *[None] * 3,
        real.cost,
    ]
    written = [json.loads(line)["env"]["AUTOTUNE_PROBE"] for line in record.read_text().splitlines()]
    assert written == ["0", "4"], "the copy changes nothing that the real job can read"
    assert searches.preset(tmp_path)["evidence"]["probes"] == 5


@pytest.mark.parametrize(
    ("plan", "outcome"),
    [({"fail": {"--small": "no such option"}}, "crashed"), ({"quit": {"--small": [1, 0]}}, "invalid")],
)
def test_a_copy_that_fails_ends_only_the_screening(launch, said, monkeypatch, plan, outcome):
    study = launch([COPY, A1, REAL], **plan)
    assert [(p.phase, p.outcome) for p in study.probes[1:]] == [("screen", outcome), ("explore", "ok")]
    assert study.state == "finished" and "probe 1 of the copy failed" in study.setup.no_copy
    monkeypatch.setattr(Session, "planner", planner_of([COPY]))
    said("resume", "study", "--probes", 30)
    assert len(Study.open("study").probes) == 3


def test_a_copy_that_is_slow_to_start_is_stopped_at_half_of_the_jobs_time(launch, monkeypatch):
    monkeypatch.setattr(probe_spec, "_usual_s", lambda *_: 6.0)
    monkeypatch.setattr(probe_spec, "_LEAST_STARTUP_S", 1.0)
    study = launch([COPY, A1, REAL], hang={"--small": True})
    assert [(p.phase, p.outcome) for p in study.probes[1:]] == [("screen", "timeout"), ("explore", "ok")]
    assert "no step in 3 s, so it is not twice as cheap as the job" in study.setup.no_copy


def test_crashes_on_the_copy_do_not_cast_doubt_on_the_job_and_a_resumed_study_keeps_its_copy(
    launch, said, monkeypatch, tmp_path
):
    launch([COPY, A2, A3, A2, A3], fail={"FLAG_A=2": "broken", "FLAG_A=3": "broken"})
    for options, launches in ((["--probes", 30], [A1]), (["--probes", 40, "--no-screening"], [A1, REAL])):
        monkeypatch.setattr(Session, "planner", planner_of(launches))
        said("resume", "study", *options)
    assert [p.phase for p in probes(tmp_path)] == ["baseline", *["screen"] * 6, "explore"]
    assert (probes(tmp_path)[6].flags, probes(tmp_path)[6].outcome) == (A1[1], "ok")


def test_a_settled_layout_is_part_of_the_copy(launch, monkeypatch):
    layout, new_setup = {"FLAG_B": "1"}, sessions.new_setup
    monkeypatch.setattr(sessions, "new_setup", lambda *args: replace(new_setup(*args), layout=layout))
    study = launch(
        [["screen", layout], ["screen", layout | A2[1]]], speed={"FLAG_B=1": 0.5}, loss={"FLAG_A=2": 3}
    )
    _, copy, strayed = study.probes
    assert (copy.flags, copy.cost) == (layout, pytest.approx(0.5, rel=0.02))
    assert (strayed.flags, strayed.outcome) == (layout | A2[1], "diverged")


def test_a_flag_that_does_not_reach_the_copy_is_left_to_the_real_job(said, tmp_path, monkeypatch):
    monkeypatch.setattr(Session, "planner", planner_of([COPY, A1]))
    command = ["sh", "-c", '[ "$FLAG_SMALL" ] && unset FLAG_A; exec "$@"', "sh", *job(), "--resume"]
    said(*searches.arguments(tmp_path, SPACE, command, "--probes", 20))
    study = Study.open("study")
    assert study.probes[2].outcome == "not_applied" and "FLAG_A" in study.setup.searched


def test_the_dry_run_tells_of_the_copy_or_why_there_is_none(said, tmp_path):
    arguments = searches.arguments(tmp_path, SPACE, [*job(), "--resume"], "--dry-run")
    plan = json.loads(said(*arguments[:1], "--json", *arguments[1:]))
    assert plan["small_copy"]["description"] == "FLAG_SMALL=1, --small --layers 4, no --resume"
    assert [flag["screened"] for flag in plan["flags"]] == [True, False, False]
    assert "On the real job only: FLAG_B, depth" in said(*arguments)
    for option in ("--no-screening", "--probe-args=--short", "--objective=memory"):
        plan = json.loads(said(*arguments[:1], "--json", option, *arguments[1:]))
        assert plan["small_copy"] is None and option.lstrip("-").partition("=")[0] in plan["no_copy"]

    plan = json.loads(said("search", "--dry-run", "--json", "--stack", "8xh100", "--model", "llama3-8b"))
    screened = {flag["name"]: flag["screened"] for flag in plan["flags"]}
    assert plan["small_copy"]["layers"] == 8 and screened["NCCL_MIN_CTAS"]
    assert not screened["trainer.micro_batch"] and not screened["PYTORCH_CUDA_ALLOC_CONF.expandable_segments"]


def test_a_copy_sets_keys_of_a_config_file_with_the_files_types(said, tmp_path, monkeypatch):
    monkeypatch.setattr(Session, "planner", planner_of([COPY]))
    (tmp_path / "job.json").write_text('{"model": {"layers": 80}}')
    reading = "import json, sys; layers = json.load(open(sys.argv[1]))['model']['layers']"
    (tmp_path / "train.py").write_text(f"{reading}\nfor _ in range(9): print('step_time=%d' % layers)")
    space = "flags: {FLAG_A: [1]}\nsmall_copy: {files: {job.json: {model.layers: 4}}}"
    said(*searches.arguments(tmp_path, space, ["python", "train.py", "job.json"], "--probes", 9))
    assert [probe.cost for probe in probes(tmp_path)] == [80, 4]
    assert "80" in (tmp_path / "job.json").read_text()


@pytest.mark.parametrize(
    ("section", "error"),
    [
        ("--layers 4", "small_copy takes `option: value` entries"),
        ("{arg: --layers 4}", "no option arg. Did you mean"),
        ("{description: small}", "changes nothing"),
        ("{args: {layers: 4}}", "args takes the words to add"),
        ('{args: "--name \'x"}', "not a valid command line"),
        ("{env: [LAYERS=4]}", "env takes entries such as"),
        ("{env: {model.layers: 4}}", "not the name of a variable"),
        ("{files: {job.json: 4}}", "files takes entries such as"),
        ("{files: {absent.json: {layers: 4}}}", "cannot set layers of absent.json. There is no file"),
        ("{files: {job.json: {layers: few}}}", "layers is a number in job.json"),
        ("{remove_args: [--load saved]}", "cannot remove `--load saved`"),
    ],
)
def test_a_mistake_in_the_section_is_named_before_any_launch(tmp_path, monkeypatch, section, error):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.json").write_text('{"layers": 80}')
    (tmp_path / "space.yaml").write_text(f"flags: {{FLAG_A: [1]}}\nsmall_copy: {section}\n")
    with pytest.raises(InputError, match=error):
        bind(load_space(["space.yaml"]), ["python", "train.py", "job.json"])


def test_a_study_cannot_go_on_with_another_copy(tmp_path):
    (tmp_path / "space.yaml").write_text(SPACE)
    stored = restore_space(load_space([str(tmp_path / "space.yaml")]).stored())
    for text, differences in ((SPACE + "  description: four", 0), (SPACE.replace("layers 4", "layers 2"), 1)):
        (tmp_path / "space.yaml").write_text(text)
        assert len(space_differences(stored, load_space([str(tmp_path / "space.yaml")]))) == differences
