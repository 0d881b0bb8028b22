"""The tutorial's commands, as its page gives them. Its planted sleep is several times any noise."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/tutorial.md").read_text()


def blocks(language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", PAGE)


def test_the_page_shows_the_real_space():
    assert blocks("yaml") == [(ROOT / "examples/tutorial/space.yaml").read_text()]


@pytest.mark.slow
def test_its_commands_give_the_job_loader_workers(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    done = subprocess.run(
        ["bash", "-exc", "".join(blocks("sh"))],
        cwd=tmp_path,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout[-8000:]
    assert re.search(r"--dataloader_num_workers [24] ", (tmp_path / "my-job/train.sh").read_text())
