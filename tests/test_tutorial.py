"""The tutorial's commands, as its page gives them. Its planted sleep is several times any noise."""

import re
import subprocess

import pytest
from support.manual import ROOT, blocks


def test_the_page_shows_the_real_space():
    assert blocks("tutorial.md", "yaml") == [(ROOT / "examples/tutorial/space.yaml").read_text()]


@pytest.mark.slow
def test_its_commands_give_the_job_loader_workers(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    done = subprocess.run(
        ["bash", "-exc", "".join(blocks("tutorial.md", "sh"))],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout[-8000:]
    assert re.search(r"--workers [24] ", (tmp_path / "my-job/train.sh").read_text())
