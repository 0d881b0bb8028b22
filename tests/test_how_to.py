"""The how-to pages' own scripts and commands, on a stand-in trainer and stub launchers."""

import glob
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support.manual import ROOT, blocks

pytestmark = pytest.mark.slow

STUBS = {
    "accelerate": 'shift 3; exec python "$@"',
    "torchrun": 'shift 2; exec python "$@"',
    # As under Pyxis, the image's value of a variable wins unless --container-env names it.
    "srun": """image=NCCL_NVLS_ENABLE=2
while [[ $1 == -* ]]; do [[ $1 == --container-env=*NCCL_NVLS_ENABLE* ]] && image=; shift; done
exec env $image "$@"
""",
    "sbatch": 'if [[ $* == *--wrap* ]]; then bash -c "${!#}"; else bash -c "$(cat)" >&2 && echo 1; fi',
}


def save(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)


def bash(line):
    done = subprocess.run(["bash", "-ec", line], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def step_ms(command):
    return float(re.search(r"time ([\d.]+)ms", bash(command))[1])


@pytest.fixture
def follow(said, tmp_path, tmp_path_factory, monkeypatch):
    """Runs a page's commands, autotune's in this process, and returns what they print."""
    stubs = tmp_path_factory.mktemp("stubs")
    for name, body in STUBS.items():
        save(stubs / name, f"#!/bin/bash\n{body}\n")
    for name in ("sft.py", "run_recipe.py", "train.py"):
        shutil.copy(ROOT / "tests/support/how_to_job.py", tmp_path / name)
    monkeypatch.setenv("PATH", str(stubs), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(stubs / "cache"))

    def run(line):
        # A stand-in's launches cost next to no GPU-hours, so the fewest probes that will do are its budget.
        line = re.sub(r"--gpu-hours \d+", "--probes 7", line)
        line = line.replace("autotune verify", "autotune verify --probes 5")
        if not line.startswith("autotune "):
            return bash(line)
        line, _, file = line.partition(" > ")
        words = (glob.glob(word) if "*" in word else [word] for word in shlex.split(line)[1:])
        shown = said(*(word for found in words for word in found))
        if file:
            save(file, shown)
        return shown

    return lambda page: "".join(map(run, "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()))


def test_a_trl_job_behind_a_script(follow):
    save("run.sh", *blocks("how-to-trl.md", "bash"))
    save("sft.yaml", "per_device_train_batch_size: 1\n")
    bash("mkdir scratch; touch scratch/mine")
    assert "in a run of 20,000 steps" in follow("how-to-trl.md")
    assert Path("scratch/mine").exists() and not Path("logs").exists()
    assert step_ms("./run.sh") == pytest.approx(450, rel=0.01)


def test_bridge_under_slurm_and_pyxis(follow):
    save("train.sbatch", *blocks("how-to-slurm.md", "bash"))
    assert "Put back" in follow("how-to-slurm.md")
    assert step_ms("bash train.sbatch") == pytest.approx(450, rel=0.01)


def test_a_hand_written_loop_and_then_its_gate_in_ci(follow):
    save("space.yaml", *blocks("how-to-loop.md", "yaml"))
    follow("how-to-loop.md")
    assert step_ms("python train.py") == pytest.approx(450, rel=0.01)
    follow("how-to-ci.md")
    assert json.loads(Path("verified.json").read_text())["status"] == "confirmed"
