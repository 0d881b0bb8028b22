import errno
import json
import os
import subprocess
import sys
import time

import pytest
from support.studies_on_disk import SETUP, record

from autotune.errors import AutotuneError, InputError
from autotune.study import lock
from autotune.study.store import Study

HOLD = """
import sys
from pathlib import Path
from autotune.study.lock import StudyLock
StudyLock(Path(sys.argv[1], "study.lock")); print(flush=True); input()
"""


@pytest.fixture
def folder(tmp_path):
    with Study.acquire(tmp_path) as study:
        study.save(SETUP)
    return tmp_path


@pytest.fixture
def holder(folder):
    with subprocess.Popen(
        [sys.executable, "-c", HOLD, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        yield process
        process.kill()


@pytest.fixture(params=["flock reaches one host only", "no flock"])
def from_another_host(request, monkeypatch):
    """What this process sees if the holder is elsewhere, on a mount whose locks do not tell it so."""

    def flock(*_):
        if request.param == "no flock":
            raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(lock.fcntl, "flock", flock)
    monkeypatch.setattr(lock, "_kernel", lambda: "another")


def test_a_second_search_is_refused_and_a_killed_one_is_replaced_at_once(folder, holder, caplog):
    with pytest.raises(InputError, match=f"process {holder.pid} on .* is already running"):
        Study.acquire(folder)
    assert Study.open(folder).state == "running"
    holder.kill()
    holder.wait()
    assert Study.open(folder).state == "interrupted"
    Study.acquire(folder).close()
    assert "Waiting" not in caplog.text


def test_a_search_on_another_host_is_known_by_its_beat(folder, holder, from_another_host):
    assert Study.open(folder).state == "running"
    with pytest.raises(InputError, match="already running"):
        Study.acquire(folder)


def test_a_dead_search_on_another_host_is_replaced(folder, holder, from_another_host, monkeypatch, caplog):
    monkeypatch.setattr(lock, "BEAT_S", 0.05)
    holder.kill()
    holder.wait()
    os.utime(folder / "study.lock", (0, time.time() - lock.STALE_S - 1))
    assert Study.open(folder).state == "interrupted"
    with Study.acquire(folder) as study:
        record(study)
    assert f"process {holder.pid}" in caplog.text


def test_a_search_that_was_replaced_while_suspended_writes_nothing_more(folder):
    successor = json.dumps({"host": "n2", "pid": "7", "kernel": "another", "token": "x"})
    with Study.acquire(folder) as study:
        (folder / "study.lock").write_text(successor)
        with pytest.raises(AutotuneError, match=r"process 7 on n2\) has taken over"):
            record(study)
    assert (folder / "study.lock").read_text() == successor
    assert Study.open(folder).probes == []
