"""Verifying jobs that have their preset. Each setting of the stand-in is worth 1 / 0.9."""

import json
import math
import random
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.searches import JOB, REGEX, contents
from typer.testing import CliRunner

import autotune
from autotune.cli.app import app
from autotune.config_files.documents import ConfigFile
from autotune.errors import InputError
from autotune.evidence.slowdown import is_slower, slowdown
from autotune.hook.put_back import replaced
from autotune.patch.patch import patch
from autotune.presets.load import load_preset
from autotune.records.config import Settings
from autotune.records.preset import Preset
from autotune.tuning.verifying.before import values_backed_up
from autotune.tuning.verifying.job import Job, PutBack
from autotune.tuning.verifying.lines import AlreadyThere, lines_of

RUN = "python train.py --config config.yaml"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (job := tmp_path / "job").mkdir()
    monkeypatch.chdir(job)
    shutil.copy(JOB.with_name("tunable_job.py"), "train.py")
    Path("config.yaml").write_text("lr: 1\n")
    return job


def script(text):
    Path("run.sh").write_text(f"#!/bin/bash\nset -eu\n{text}\n")
    Path("run.sh").chmod(0o755)


def verify(preset, command=("./run.sh",), **options):
    Path("preset.yaml").write_text(json.dumps({"format": 3, "env": {}} | preset))
    return autotune.verify("preset.yaml", command, step_regex=REGEX, probes=5, **options)


def settings_gained(verification):
    assert verification.status == "confirmed"
    return round(math.log(verification.measured.evidence.speedup, 1 / 0.9), 1)


def command(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    return done.exit_code, done.stdout


@pytest.mark.slow
def test_a_study_gates_its_patched_job(folder, monkeypatch):
    script(f'{RUN} --workers 0 "$@"')
    Path("trl.py").write_text("def __getattr__(name):\n    return {'__version__': '1.20'}.get(name, '')\n")
    Path("train.py").write_text("import trl\n" + Path("train.py").read_text())
    flags = {
        "both": {"arg": "--workers {value}", "values": [4]},
        "batch": {"file": "train.py", "key": "BATCH", "values": [8]},
    }
    priors = [{"name": "all", "set": {"both": 4, "batch": 8}}]
    Path("space.yaml").write_text(json.dumps({"flags": flags, "priors": priors}))
    found = autotune.tune(["./run.sh"], study="study", spaces=["space.yaml"], step_regex=REGEX, probes=11)
    assert found.before == {"--workers": "0", "train.py:BATCH": "2"} == load_preset("study").before
    assert command("patch", "study", "run.sh", "train.py", "--write")[0] == 0
    for name in ("slow", "deaf"):
        shutil.copytree(folder, folder.with_name(name))
        (folder.with_name(name) / name).write_text("1.08")

    upgraded = folder.with_name("slow") / "trl.py"
    upgraded.write_text(upgraded.read_text().replace("1.20", "1.21.0"))

    patched = contents(folder)
    code, shown = command("verify", "study", "--json", "--probes", 5)
    data = json.loads(shown)
    assert (code, data["verdict"], data["is_slower"], data["put_back"]) == (
        0,
        "improved",
        False,
        found.before,
    )
    assert data["interval"][0] < 1 / 0.81 < data["interval"][1] and contents(folder) == patched
    assert [data["step_time_s"], data["original_step_time_s"]] == pytest.approx([0.729, 0.729], rel=0.01)

    monkeypatch.chdir(folder.parent)
    code, shown = command("verify", "slow/study", "gone", "deaf/study", "--probes", 5)
    slow, gone, deaf = (" ".join(line.split()) for line in shown.splitlines()[-3:])
    assert re.match(r"slow/study job is slower 1[89]\.\d% \[", slow) and (" +8." in slow or " +7.9" in slow)
    assert slow.endswith("trl") and "trl was 1.20 and is now 1.21.0" in shown
    assert (code, gone) == (2, "gone could not run - -") and deaf.startswith("deaf/study no longer gains")


@pytest.mark.slow
def test_what_a_script_and_a_config_file_hold_is_put_back_and_the_rest_is_added():
    """Malloc's variable must be gone before Python starts, and the job lacks FLAG_A."""
    script(f"export MALLOC_TOP_PAD_=4096\n{RUN}")
    Path("config.yaml").write_text("lr: 1\nworkers: 4\nfused: true\n")
    preset = {"python": {"gc_threshold": 9000}}
    Path("gc.yaml").write_text(json.dumps({"format": 3, "env": {}} | preset))
    assert command("patch", "gc.yaml", "run.sh", "--write")[0] == 0
    preset |= {"env": {"MALLOC_TOP_PAD_": 4096, "FLAG_A": 1}, "before": {"--workers": 1}}
    preset |= {
        "args": ["--workers", 4],
        "remove_args": ["--recompute"],
        "files": {"config.yaml": {"+fused": True}},
    }
    done = verify(preset)
    assert settings_gained(done) == 6
    assert set(done.measured.flags) - set(done.put_back) == {"FLAG_A"}


@pytest.mark.slow
def test_what_the_jobs_own_code_sets_or_a_script_acts_on_is_put_back():
    script("export WORKERS=4\npython -m train --workers ${WORKERS:-0}")
    own = "import gc, os\ngc.set_threshold(9000)\nos.environ['FLAG_A'] = '1'\n"
    Path("train.py").write_text(own + Path("train.py").read_text())
    preset = {
        "env": {"FLAG_A": 1, "WORKERS": 4},
        "python": {"gc_threshold": 9000},
        "remove_args": ["--recompute"],
    }
    assert settings_gained(verify(preset)) == 4
    with pytest.raises(InputError, match=r"edited copy of .*run.sh"):  # the shell would read the real script
        verify(preset, allow_writes=["."])
    assert "export WORKERS=4" in Path("run.sh").read_text()


@pytest.mark.slow
def test_a_job_that_applies_the_preset_itself_is_kept_from_it():
    Path("train.py").write_text(
        "import autotune\nautotune.apply('preset.yaml')\n" + Path("train.py").read_text()
    )
    preset = {"env": {"FLAG_A": 1}, "python": {"gc_threshold": 9000}}
    assert settings_gained(verify(preset, [sys.executable, "train.py"])) == 2


@pytest.mark.slow
def test_a_baseline_that_keeps_a_setting_gives_no_verdict():
    script(RUN)
    own = "import sys\nsys.argv += ['--workers', '4']\n"
    Path("train.py").write_text(own + Path("train.py").read_text())
    with pytest.raises(InputError, match="--workers as the preset does, and it cannot be put back"):
        verify({"args": ["--workers", 4]})


@pytest.mark.slow
def test_no_gain_is_said_only_if_the_baseline_is_seen_to_lack_each_setting():
    Path("train.py").write_text(Path("train.py").read_text().replace('workers.startswith("4")', "True"))
    script('python train.py "$@"')
    data = verify({"args": ["--workers", 4]}, min_gain="5%").as_data()
    assert (data["status"], data["exit_code"], data["unseen"]) == ("could_not_tell", 3, ["--workers"])
    assert data["interval"][1] < 1.02 and "both sides had them" in data["caveats"][-1]
    script('python train.py --workers 0 "$@"')
    data = verify({"args": ["--workers", 4]}, min_gain="5%").as_data()
    assert (data["status"], data["unseen"]) == ("no_gain", []) and "both sides" in data["caveats"][-1]


@pytest.mark.slow
def test_a_baseline_that_does_other_work_gives_no_verdict():
    work = "autotune.step(work=64 if workers.startswith('4') else 16)"
    Path("train.py").write_text(Path("train.py").read_text().replace("autotune.step()", work))
    script(f"{RUN} --workers 4")
    with pytest.raises(InputError, match=r"does other work: with them, a step does 64.* baseline's 16"):
        verify({"args": ["--workers", 4], "before": {"--workers": 1}})


def test_a_key_whose_earlier_value_is_not_known_is_refused_before_any_launch():
    script(f"touch ran; {RUN}")
    Path("preset.yaml").write_text("format: 3\nenv: {}\nfiles: {config.yaml: {lr: 1}}\n")
    code, shown = command("verify", "preset.yaml", "--json", "--allow-writes", "ran", "--", "./run.sh")
    data = json.loads(shown)
    assert (code, data["verdict"], data["status"]) == (2, None, "could_not_run")
    assert 'before: {"config.yaml:lr": VALUE}' in data["error"] and not Path("ran").exists()


def test_the_copies_that_patch_kept_give_the_earlier_values_of_a_hand_written_preset():
    script(f"export A=0 B=$HOME\n{RUN} --workers 2 --n $N")
    files = {"config.yaml": {"lr": 3}, "train.py": {"BATCH": 8}}
    preset = Preset(
        Settings({"A": "1", "B": "1", "C": "1"}, args=("--workers", "4", "--n", "1"), files=files)
    )
    Path("config.yaml.bak").write_text("lr: 7\n")
    patch(preset, list(map(Path, ("run.sh", *files)))).write()
    before = {"A": "0", "--workers": "2", "config.yaml:lr": "1", "train.py:BATCH": "2"}
    assert values_backed_up(preset, ["./run.sh"]) == before


def taken_out(settings, before=None, env=None, argv=(), facts=None):
    job, edits = Job(["./run.sh"], ".", env or {}, ["train.py", *argv], facts or {}, True), PutBack()
    lines = lines_of(Preset(settings, before=before or {})).values()
    return edits if any([line.take_out(job, edits) for line in lines]) else None  # noqa: C419


@pytest.mark.parametrize(
    ("args", "before", "has", "gets"),
    [
        ("--a_b 4", "0", "--a-b=4 x", "--a-b=0 x"),
        ("--n 4", None, "--n 0 --n 4 x.yaml", "--n 0 x.yaml"),
        ("--n 4", "0", "--n 4 --n 2", None),
        ("--n 4", "0", "--n 40", None),
        ("--fast", None, "--fast x.yaml", "x.yaml"),
        ("--fast", None, "--fast false", None),
        ("--fast true", "false", "--fast --n 1", "--fast false --n 1"),
        ("--fast false", "true", "--fast False", "--fast true"),
        ("--betas 1 2", "3 4", "--betas 1 2 --n 1", "--betas 3 4 --n 1"),
        ("+a.b=1", "2", "++a.b=1 c=1", "++a.b=2 c=1"),
        ("--set a.b=1", None, "--set c=1 --set a.b=1", "--set c=1"),
    ],
)
def test_an_argument_is_put_back_in_any_spelling(args, before, has, gets):
    settings = Settings(args=tuple(args.split()))
    (name,), argv = lines_of(Preset(settings)), has.split()
    edits = taken_out(settings, {name: before}, argv=argv)
    assert name in ("--a_b", "--n", "--fast", "--betas", "a.b")
    assert gets == (edits and " ".join(replaced(argv, *edits.words[0])))


def test_the_allocators_other_options_stay():
    name = "PYTORCH_CUDA_ALLOC_CONF"
    has = "expandable_segments:True,max_split_size_mb:64,backend:native"
    tuned = Settings({name: "max_split_size_mb:64,expandable_segments:True"})
    edits = taken_out(tuned, {name: "max_split_size_mb:64"}, {name: has})
    assert edits.variables == {name: (has, "max_split_size_mb:64,backend:native")}


@pytest.mark.parametrize(
    ("has", "before", "gets"),
    [
        ("N=4\nrun --n $N", "2", "N=2\nrun --n $N"),
        ("N='4' MAX_N=4 M=4; run ${N} N=40", "2", "N=2 MAX_N=4 M=4; run ${N} N=40"),
        ("run --n ${N:-4}", "2", "run --n ${N:-4}"),
        ("N=4\nrun --n $N", None, "before"),
        ("run --n ${N:-4}", None, "before"),
    ],
)
def test_a_variable_that_a_script_uses_is_put_back_there_or_refused(has, before, gets):
    script(has)
    if gets == "before":
        with pytest.raises(InputError, match="what it was before"):
            taken_out(Settings({"N": "4"}))
    else:
        edits = taken_out(Settings({"N": "4"}), {"N": before})
        assert (edits.edited(has), edits.env, edits.variables) == (gets, {"N": before}, {})


def test_what_the_ranks_report_shows_a_setting_that_came_by_another_route():
    workers, interval = Settings(python={"loader_workers": 4}), Settings(python={"gc_interval": 50})
    assert taken_out(workers, {"python.loader_workers": "0"}, facts={"loader_workers": "4"}).python == {
        "loader_workers": 0
    }
    edits = taken_out(interval, argv=["--manual-gc", "--manual-gc-interval", "50", "--n", "1"])
    assert [old for old, _ in edits.words] == [("--manual-gc",), ("--manual-gc-interval", "50")]
    with pytest.raises(InputError, match="its own code sets it"):
        taken_out(interval, {"python.gc_interval": None}, facts={"gc_enabled": "false"})
    fused = Settings(args=("--optim", "adamw_torch_fused"))
    edits = taken_out(fused, {"--optim": "adamw_torch"}, facts={"optimizer": "adamw_torch_fused"})
    assert edits.words == [([], ["--optim", "adamw_torch"])]
    with pytest.raises(AlreadyThere):
        taken_out(Settings({"NCCL_SOCKET_IFNAME": "ib0"}), env={"NCCL_SOCKET_IFNAME": "ib0"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "z:\n  k: 1  # ours\n  a: 2\n"),
        ("a.yaml", "z: {a: 2, k: 1}\n"),
        ("a.json", '{"z": {"k": 1,\n "a": 2}}'),
        ("a.toml", "[z]\na = 2\nk = 1\n"),
    ],
)
def test_a_key_is_taken_out_of_a_config_file(name, text):
    Path(name).write_text(text)
    (config := ConfigFile(Path(name))).set("~z.k", None)
    assert config.get("z") == {"a": 2}


@pytest.mark.parametrize("noise", [0.002, 0.02, 0.15])
def test_noise_raises_no_alarm_and_the_interval_holds_the_truth(noise):
    luck = random.Random(noise)

    def day(level, counts):
        def launch(usual):
            return usual * math.exp(luck.gauss(0, noise)) * (1.4 if luck.random() < 0.03 else 1)

        return [
            [launch(level * side) for _ in range(count)] for side, count in zip((1, 2), counts, strict=True)
        ]

    days = [(day(1, (3, 6)), day(1, (4, 5))) for _ in range(400)]
    assert sum(is_slower(*both, 0.02) for both in days) <= 4
    assert sum(low < 1 < high for low, high in (slowdown(*both).interval for both in days)) >= 0.93 * 400
    planted = 1.06 + 8 * noise
    assert sum(is_slower(day(1, (3, 6)), day(planted, (4, 5)), 0.02) for _ in range(100)) >= 50
