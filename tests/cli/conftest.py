import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autotune.cli.app import app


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
def released(tmp_path):
    """A finished study in `study`, and an unrelated `preset.yaml`."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1", tmp_path, dirs_exist_ok=True)
