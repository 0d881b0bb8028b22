import pytest

_JOB = """
import gc, json, os, sys

state = {"args": sys.argv[1:], "env": dict(os.environ), "threshold": gc.get_threshold()[0]}
if step := getattr(sys, "autotune_step", None):
    full = []
    gc.callbacks.append(lambda phase, info: phase == "start" and info["generation"] == 2 and full.append(at))
    for at in range(1, 11):
        step()
    state["collections"] = full
print(json.dumps(state | {"automatic": gc.isenabled(), "frozen": gc.get_freeze_count() > 0}))
"""


@pytest.fixture
def job(tmp_path):
    """A job of ten steps, which prints its arguments, its environment and what its collector did."""
    path = tmp_path / "job.py"
    path.write_text(_JOB)
    return str(path)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache dir"))
