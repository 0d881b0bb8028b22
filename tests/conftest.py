import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from autotune.cli.app import app

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = "1"  # spinning threads crawl when tests share the cores


def pytest_sessionstart():
    """Under PYTHONDONTWRITEBYTECODE, each process of each probe would compile the hook."""
    compileall.compile_dir(Path(__file__).parents[1] / "autotune", quiet=2)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for a process or a time-out, so one more worker keeps the cores busy."""
    return len(os.sched_getaffinity(0)) + 1


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test is slow if it starts the real command, a system program or a framework."""
    for item in items:
        if {"cli", "require"} & set(item.fixturenames) or {"frameworks", "gpu"} & set(item.keywords):
            item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def require():
    """Finds a program, given by name or path. Without it the test is skipped, or fails in CI."""

    def find(program):
        if path := shutil.which(program):
            return path
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")

    return find


@pytest.fixture
def said(tmp_path, monkeypatch):
    """Runs a command in this process, in the test's folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "110")

    def run(*args):
        done = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return run


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in the test's folder, and checks its exit code."""

    def run(*args, code=0, env=None, timeout=600):
        done = subprocess.run(
            [sys.executable, "-m", "autotune", *map(str, args)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return run
