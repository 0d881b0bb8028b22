import shutil
from pathlib import Path

import pytest


@pytest.fixture
def released(tmp_path):
    """A finished study in `study`, and an unrelated `preset.yaml`."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1", tmp_path, dirs_exist_ok=True)
