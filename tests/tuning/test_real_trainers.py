"""Real trainers, unmodified. Their times are real, so nothing is asserted of which flag wins."""

import re
import sys
from pathlib import Path

import pytest
from support.scripted_launches import planner_of
from support.searches import outcomes_with, preset, probes

from autotune.study.store import Study
from autotune.tuning.session import Session

EXAMPLES = Path(__file__).parents[2] / "examples"
TORCHRUN = ["torchrun", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
HF_OPTIONS = ["--output_dir", "mine", "--per_device_train_batch_size", "1", "--save_steps", "1", "--use_cpu"]


@pytest.fixture
def screen(said, monkeypatch):
    """Launches the baseline of a finished study's small copy, and returns the setup and that probe."""

    def run():
        monkeypatch.setattr(Session, "planner", planner_of([["screen", {}]]))
        said("resume", "study", "--probes", 9)
        study = Study.open("study")
        assert study.probes[-1].phase == "screen", study.setup.no_copy
        return study.setup, study.probes[-1]

    return run


@pytest.mark.parametrize(
    ("command", "framework", "ranks"),
    [
        ([sys.executable, EXAMPLES / "hf-trainer/train.py", *HF_OPTIONS], "hf-trainer", 1),
        ([sys.executable, EXAMPLES / "lightning/train.py"], "lightning", 1),
        ([*TORCHRUN, "--nproc-per-node=2", EXAMPLES / "torchrun/train.py"], "none", 2),
    ],
    ids=["hf-trainer", "lightning", "torchrun"],
)
def test_a_third_party_trainer_is_tuned(search, screen, tmp_path, command, framework, ranks):
    count = 2 if framework == "hf-trainer" else 3
    search({"python.gc_freeze": [True]}, command, "--probes", count, "--steps", 5, regex=None)
    calibration, launches = Study.open(tmp_path / "study").setup.calibration, probes(tmp_path)
    assert (calibration.method.source, calibration.stack.facts["framework"], calibration.stack.ranks) == (
        "hook",
        framework,
        ranks,
    )
    assert outcomes_with(tmp_path, "python.gc_freeze") <= {"ok", "pruned"}
    assert any(probe.flags for probe in launches) and len(launches[0].losses) >= 4
    assert len({probe.losses[:4] for probe in launches}) == 1, "the seed is pinned"
    assert not (tmp_path / "mine").exists() and not list(tmp_path.rglob("*.safetensors"))
    if framework == "hf-trainer":
        setup, copy = screen()
        assert (setup.small_copy.description, copy.outcome) == ("2 of 6 layers", "ok")
        assert [seen.stack.facts["layers"] for seen in (calibration, setup.copy_calibration)] == ["6", "2"]
        assert copy.losses[0] != launches[0].losses[0]


def test_the_main_job_on_a_cpu_says_that_it_is_a_proxy(cli, screen, tmp_path):
    options = ["--study", "study", "--probes", 3, "--steps", 6, "--gpus-per-node", 0, "--trainer", "layers=4"]
    done = cli("search", "--model", "llama2-70b", *options)
    assert (
        "CPU proxy" in done.stderr
        and "CPU proxy" in done.stdout
        and "GPU flags are not searched" in done.stdout
    )
    assert preset(tmp_path)["workload"]["proxy"] is True
    assert all(probe.outcome in ("ok", "pruned") and probe.memory_bytes for probe in probes(tmp_path))
    assert "NCCL_MIN_CTAS" in Study.open(tmp_path / "study").setup.dropped
    setup, copy = screen()
    logs = ((tmp_path / "study" / probe.log).read_text() for probe in (probes(tmp_path)[0], copy))
    whole, small = (int(re.search(r"Training (\S+) parameters", log)[1].replace(",", "")) for log in logs)
    assert (setup.small_copy.layers, copy.outcome) == (2, "ok") and whole / 2 < small < whole


def test_a_job_that_leaks_with_gc_off_keeps_only_its_sound_flag(search, tmp_path):
    """The times are printed ones, and the collections and the memory are real."""
    (tmp_path / "train.py").write_text(
        "import gc, os, time, autotune\n"
        "while True:\n"
        "    cycle = [b'x' * 2**22]\n"
        "    cycle.append(cycle)\n"
        "    if gc.isenabled():\n"
        "        gc.collect()\n"
        "    time.sleep(0.01)\n"
        "    autotune.step()\n"
        "    print(f\"step_time={(100 if gc.isenabled() else 80) - 5 * ('FLAG_GOOD' in os.environ)}\")\n"
    )
    flags = {"python.gc_interval": [1000], "FLAG_GOOD": [1]}
    search(flags, [sys.executable, "train.py"], "--probes", 16, "--steps", 30)
    assert outcomes_with(tmp_path, "python.gc_interval") == {"oom"}
    found = preset(tmp_path)
    assert (found["verdict"], found["env"], found["python"]) == ("improved", {"FLAG_GOOD": "1"}, {})


@pytest.mark.gpu
def test_the_hook_times_a_gpu_job_with_events(cli, tmp_path):
    cli(
        "search",
        "--model",
        "llama2-7b",
        "--gpus-per-node",
        1,
        "--study",
        "study",
        "--probes",
        4,
        timeout=3000,
    )
    study = Study.open(tmp_path / "study")
    stack, first = study.setup.calibration.stack, study.probes[0]
    assert stack.device == "cuda" and stack.gpu and stack.cuda and stack.nccl and stack.capability
    assert first.outcome == "ok" and first.gpu_memory_bytes > 2**30 and first.allocator_retries is not None
    assert sum(first.steps_s) < first.duration_s and first.losses[:3] == pytest.approx(
        study.probes[1].losses[:3], 0.01
    )
    assert "PYTORCH_CUDA_ALLOC_CONF.expandable_segments" in study.setup.searched
