"""A copy of ./install, with stand-ins for pip, nvidia-smi, sbatch and the builds of torch."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BUILDS = {
    "cpu": ("2.13.0+cpu", None),
    "cu12": ("2.10.0", "12.8"),
    "cu13": ("2.14.1", "13.0"),
    "old": ("2.4.0", "12.1"),
}
TORCH = """
import os
from types import SimpleNamespace
__version__ = {version!r}
version = SimpleNamespace(cuda={cuda!r}, hip=None)
sees = bool(version.cuda) and int(version.cuda[:2]) <= int(os.environ.get("NEWEST_CUDA", 0))
cuda = SimpleNamespace(is_available=lambda: sees, init=lambda: exit("Error 802: system not yet initialized"))
"""
PIP = """
import os, pathlib, shutil, sys, sysconfig
site, words = pathlib.Path(sysconfig.get_path("purelib")), [w for w in sys.argv[1:] if w != "--quiet"]
with open("pip.log", "a") as log:
    print(*words, file=log)
builds = {"torch==2.13.0+cpu": "cpu", "torch>=2.8.0,<2.11": "cu12", "torch>=2.11": "cu13"}
if words[0] == "list":
    print("numpy==2.0" + "\\ntorch==2\\nnvidia-nccl-cu13==2" * (site / "torch").exists())
elif words[0] == "uninstall":
    shutil.rmtree(site / "torch")
elif words[-1] in builds:
    shutil.copytree(f"builds/{builds[words[-1]]}/torch", site / "torch")
elif words[-1].startswith("transformer-engine"):
    (site / "transformer_engine").mkdir()
    (site / "transformer_engine" / "pytorch.py").write_text(os.environ.get("TE_SOURCE", ""))
    sys.exit(os.environ.get("TE_BUILD_ERROR"))
"""
PYTHON = f"""
[ "$2" = venv ] || PYTHONPATH=${{THEIRS:-}} exec {sys.executable} -S "$@"
{sys.executable} -m venv --without-pip .venv
printf '#!/bin/sh\\nexec .venv/bin/python stand_in_pip.py "$@"\\n' > .venv/bin/pip
chmod +x .venv/bin/pip
"""


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": str(folder / "bin")}
        (folder / "bin").mkdir()
        for name in ("dirname", "tr", "sed", "head", "tail", "grep", "rm", "chmod"):
            (folder / "bin" / name).symlink_to(shutil.which(name))
        for name in ("install", "pyproject.toml"):
            shutil.copy(ROOT / name, folder)
        for build, (version, cuda) in BUILDS.items():
            (package := folder / "builds" / build / "torch").mkdir(parents=True)
            (package / "__init__.py").write_text(TORCH.format(version=version, cuda=cuda))
        (folder / "stand_in_pip.py").write_text(PIP)
        self.program("python3", PYTHON)
        self.program("uname", '[ "$1" = -s ] && echo Linux || echo x86_64')

    def program(self, name, script):
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def driver(self, branch):
        self.program("nvidia-smi", f"echo {branch}.65.06; echo {branch}.65.06")
        self.env["NEWEST_CUDA"] = "13" if branch >= 580 else "12"

    def install(self, *words, code=0, **env):
        """What it printed on stderr. `pip` then has pip's commands."""
        (self.folder / "pip.log").write_text("")
        done = subprocess.run(
            [self.folder / "install", *words], env=self.env | env, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == code, done.stderr
        self.pip = (self.folder / "pip.log").read_text().splitlines()
        return done.stderr

    @property
    def build(self):
        command = [self.folder / ".venv/bin/python", "-c", "import torch; print(torch.__version__)"]
        version = subprocess.check_output(command, env={}, text=True).strip()
        return next(name for name, (known, _) in BUILDS.items() if known == version)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(("branch", "build"), [(535, "cu12"), (575, "cu12"), (580, "cu13")])
def test_torch_is_chosen_by_the_driver_and_fetched_once(machine, branch, build):
    machine.driver(branch)
    machine.install()
    assert machine.build == build
    machine.install("test")
    assert machine.pip == ["install --editable .[test]"]


@pytest.mark.parametrize(
    ("sbatch", "smi", "build"),
    [
        (None, None, "cpu"),
        (None, "echo No devices were found; exit 6", "cpu"),
        ("echo slurm 24.05.1", None, "cu12"),
        ("echo slurm 24.05.1", "exit 9", "cu12"),
        ("echo Could not establish a configuration source; exit 1", None, "cpu"),
    ],
)
def test_without_a_gpu_only_a_login_node_gets_cuda(machine, sbatch, smi, build):
    for name, script in {"sbatch": sbatch, "nvidia-smi": smi}.items():
        if script:
            machine.program(name, script)
    machine.install()
    assert machine.build == build


def test_an_unsuitable_torch_is_replaced_with_all_that_came_with_it(machine):
    machine.install()
    machine.driver(580)
    machine.install()
    assert machine.build == "cu13"
    machine.driver(570)
    machine.install()
    assert machine.build == "cu12"
    assert "uninstall --yes torch nvidia-nccl-cu13" in machine.pip


@pytest.mark.parametrize(
    ("theirs", "newest_cuda", "build"),
    [
        ("cu12", 12, "cu12"),
        ("cpu", 12, "cu12"),
        ("old", 12, "cu12"),
        ("cu13", 12, "cu12"),
        ("cu13", 13, "cu13"),
    ],
)
def test_the_users_own_torch_is_used_if_it_works_and_never_changed(machine, theirs, newest_cuda, build):
    machine.driver(570)  # in NVIDIA's containers it runs CUDA 13 too
    machine.install(THEIRS=str(machine.folder / "builds" / theirs), NEWEST_CUDA=str(newest_cuda))
    assert machine.build == build
    assert (machine.pip == ["install --editable ."]) == (theirs == build)
    assert not [command for command in machine.pip if command.startswith("uninstall")]


def test_the_override_beats_the_driver_and_what_is_installed(machine):
    machine.driver(580)
    for build in ("cu12", "cpu", "cu13"):
        machine.install(TORCH_BUILD=build)
        assert machine.build == build


def test_a_broken_or_ancient_driver_stops_it_before_any_download(machine):
    machine.program("nvidia-smi", "echo Driver/library version mismatch; exit 18")
    assert "nvidia-smi failed: Driver/library version mismatch" in machine.install(code=1)
    machine.driver(470)
    assert "driver 470 is too old" in machine.install(code=1)
    assert not machine.pip


def test_it_fails_if_torch_does_not_see_the_gpu_in_the_end(machine):
    machine.driver(580)
    message = machine.install(code=1, NEWEST_CUDA="0")
    assert "Error 802" in message
    assert "sees a GPU under driver 580, but torch (cu13) does not" in message


def test_transformer_engine_is_built_against_the_installed_torch(machine):
    machine.driver(570)
    machine.install("te", "test,postgres")
    assert "install --editable .[test,postgres]" in machine.pip
    assert machine.pip[-1] == "install --no-build-isolation transformer-engine[pytorch]>=2"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"TORCH_BUILD": "cpu"}, "needs a CUDA build of torch"),
        ({"TE_BUILD_ERROR": "cudnn.h: No such file"}, "did not build"),
        ({"TE_SOURCE": "raise ImportError('undefined symbol')"}, "does not load"),
    ],
)
def test_a_transformer_engine_that_cannot_work_is_an_error(machine, env, message):
    machine.driver(570)
    assert message in machine.install("te", code=1, **env)


def test_a_mistyped_word_installs_nothing(machine):
    assert machine.install("tests", code=2).startswith("Usage:")
    assert machine.install(code=2, TORCH_BUILD="cuda").startswith("Usage:")
    assert not (machine.folder / ".venv").exists()
