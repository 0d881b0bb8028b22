"""The environment of a Ray that autotune starts, and that of a probe under any Ray."""

import json
import site
import socket
from collections.abc import Mapping
from pathlib import Path

OBJECT_STORE_BYTES = 100 * 2**20
"""Only log lines pass through it. Ray would take 30% of the memory."""
_UNDO = "RAY_AUTOTUNE_UNDO"
_SET_FOR_WORKERS = ("OMP_NUM_THREADS", "PYTHONBREAKPOINT", "SPT_NOENV")


def for_own_ray(inherited: Mapping[str, str], home: Path) -> dict[str, str]:
    """Settings that keep Ray off the internet and out of the probes' way. `home` is an empty folder."""
    # Even with statistics off, a head asks the cloud's metadata address unless it finds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    hidden = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}
    return hidden | {
        _UNDO: json.dumps({name: inherited.get(name) for name in hidden}),
        "RAY_TMPDIR": inherited.get("RAY_TMPDIR", "/tmp"),  # a site's TMPDIR may be too long for sockets
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",  # it would report that statistics are off
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_memory_monitor_refresh_ms": "0",  # a probe that runs out of memory is not a lost node
        "RAY_worker_niceness": "0",
    }


def for_probes(worker: Mapping[str, str], node: Mapping[str, str], job: Mapping[str, str]) -> dict[str, str]:
    """A worker's environment without Ray's additions. `node` is its raylet's, `job` its `runtime_env`'s."""
    restored: dict[str, str | None] = {
        name: node.get(name)
        for name in worker
        if name not in job and (name in _SET_FOR_WORKERS or name.endswith("_VISIBLE_DEVICES"))
    }
    preload = worker.get("LD_PRELOAD", "")
    if not preload or preload.endswith("/ray/core/libjemalloc.so"):
        restored["LD_PRELOAD"] = None
    env = {**worker, **restored, **json.loads(worker.get(_UNDO, "{}"))}
    return {name: value for name, value in env.items() if value is not None and not name.startswith("RAY_")}


def answers(address: str) -> bool:
    """Whether a head listens there. Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError):
        return False
    return True
