"""The how-to pages' own scripts and commands, on a stand-in trainer and stub launchers."""

import json
import os
import re
import shutil
import subprocess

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


class Reader:
    def __init__(self, home):
        self.folder = home / "job"
        self.folder.mkdir()
        (home / "bin").mkdir()
        for name, body in STUBS.items():
            self.save(home / "bin" / name, f"#!/bin/bash\n{body}\n")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
        self.env |= {"PATH": f"{home}/bin:{os.environ['PATH']}", "XDG_CACHE_HOME": str(home / "cache")}
        for name in ("sft.py", "run_recipe.py", "train.py"):
            shutil.copy(ROOT / "tests/support/how_to_job.py", self.folder / name)

    def save(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def run(self, *commands, code=0):
        """A stand-in's launches cost no GPU-hours, so a number of probes takes the place of that budget."""
        script = re.sub(r"--gpu-hours \d+", "--probes 9", "".join(commands))
        done = subprocess.run(
            ["bash", "-exc", script],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    def step_ms(self, command):
        return float(re.search(r"time ([\d.]+)ms", self.run(command))[1])


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


def test_a_trl_job_behind_a_script(reader):
    reader.save("run.sh", *blocks("how-to-trl.md", "bash"))
    reader.save("sft.yaml", "per_device_train_batch_size: 1\n")
    reader.run("mkdir scratch; touch scratch/mine")
    assert "in a run of 20,000 steps" in " ".join(reader.run(*blocks("how-to-trl.md", "sh")).split())
    assert (reader.folder / "scratch/mine").exists() and not (reader.folder / "logs").exists()
    assert reader.step_ms("./run.sh") == pytest.approx(450, rel=0.01)


def test_bridge_under_slurm_and_pyxis(reader):
    reader.save("train.sbatch", *blocks("how-to-slurm.md", "bash"))
    assert "Put back" in reader.run(*blocks("how-to-slurm.md", "sh"))
    assert reader.step_ms("bash train.sbatch") == pytest.approx(450, rel=0.01)


def test_a_hand_written_loop_and_then_its_gate_in_ci(reader):
    reader.save("space.yaml", *blocks("how-to-loop.md", "yaml"))
    reader.run(*blocks("how-to-loop.md", "sh"))
    assert reader.step_ms("python train.py") == pytest.approx(450, rel=0.01)

    keep, gate, team = blocks("how-to-ci.md", "sh")
    reader.run(keep, gate, team)
    assert json.loads((reader.folder / "verified.json").read_text())["status"] == "confirmed"
    reader.save("slow", "")
    reader.run(gate, code=4)
