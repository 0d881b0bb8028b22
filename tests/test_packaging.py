"""What users install is the wheel, not this folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_has_every_file_and_plans_the_main_job_from_another_folder(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for package in ("autotune", "search_spaces"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {path.relative_to(source) for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    assert {path for path in expected if not (site / path).exists()} == set()

    command = [sys.executable, site / "bin" / "autotune", "search", "--model", "llama2-70b", "--dry-run"]
    env = os.environ | {"PYTHONPATH": str(site)}
    plan = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=True).stdout
    assert "python.gc_interval" in plan


def test_the_public_api_is_small_and_importable():
    import autotune

    functions = ["apply", "export", "load_preset", "load_probes", "savings", "step", "tune", "verify"]
    assert sorted(autotune.__all__) == ["AutotuneError", "Preset", *functions]
    assert all(callable(getattr(autotune, name)) for name in autotune.__all__)
