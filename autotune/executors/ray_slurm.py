"""One task a node of a Slurm job step: together they are a Ray cluster, and the first runs the search.

    python -m autotune.executors.ray_slurm HEAD_HOST PORT SEARCH-ARGUMENTS...

`ray symmetric-run` does not pass signals on, hides a failed start behind exit code 0, and ends by killing
every Ray process of the node by name. So nodes are started through Ray's private modules, and pyproject.toml
allows only the range of releases whose two ends are tested.

The end of the first task's input stops the search. A signal through srun would reach every process of the
step, and some trainers answer SIGUSR1 by saving a checkpoint and requeueing the job.
"""

import contextlib
import ipaddress
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from autotune.executors.ray_environment import OBJECT_STORE_BYTES, answers, for_own_ray
from autotune.probe import processes
from autotune.versions import installed, is_older

_JOIN_S = 300.0
"""Nodes start minutes apart when each must first unpack a container image."""
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_JOBID", "SLURM_CONF", "SLURM_SUBMIT_DIR", "SLURM_TMPDIR")
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
"""pyxis and enroot's hook for PyTorch derive these from Slurm's."""
_FIRST_WITH_TOKENS = "2.52"


class Task:
    def __init__(self, host: str, port: int, scratch: Path) -> None:
        self._scratch = scratch
        self._host, self._port = host, port
        self._address = f"{host}:{port}"
        self._is_head = os.environ["SLURM_PROCID"] == "0"
        self._nodes = int(os.environ["SLURM_NTASKS"])
        self._name = os.environ["SLURMD_NODENAME"]
        self._search: subprocess.Popen[bytes] | None = None
        self._signal = 0
        # They describe this step, and would tell a probe's launcher that it is one rank of many.
        for name in list(os.environ):
            of_step = name.startswith(("SLURM_", "PMI_", "PMIX_")) and name not in _JOB_VARIABLES
            if of_step or name in _RANK_VARIABLES:
                del os.environ[name]
        self._inherited = dict(os.environ)

    def run(self, arguments: Sequence[str]) -> int:
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        os.environ.update(for_own_ray(self._inherited, self._scratch))
        try:
            return self._lead(arguments) if self._is_head else self._follow()
        finally:
            processes.signal_descendants(signal.SIGKILL)

    def _lead(self, arguments: Sequence[str]) -> int:
        threading.Thread(target=self._await_warning, daemon=True).start()
        joined = self._start_ray()
        if not self._wait_for(lambda: joined() >= self._nodes) and not self._signal:
            print(f"Only {joined()} of {self._nodes} nodes have joined so far.", file=sys.stderr)
        if self._signal:
            return 128 + self._signal
        self._search = subprocess.Popen(
            [sys.executable, "-m", "autotune", "search", *arguments],
            env=self._inherited | {"RAY_ADDRESS": self._address},
            stdin=subprocess.DEVNULL,
        )
        code = self._search.wait()
        return code if code >= 0 else 128 - code

    def _follow(self) -> int:
        """Always 0: the step's exit code is the greatest of its tasks', and must be the search's."""
        if self._wait_for(lambda: answers(self._address)):
            self._start_ray()
            misses = 0
            while misses < 3:  # not even a signal ends a worker whose probe the tuner has yet to stop
                time.sleep(0.5)
                misses = 0 if answers(self._address) else misses + 1
        elif not self._signal:
            print(f"{self._name} found no Ray head at {self._address}.", file=sys.stderr)
        return 0

    def _start_ray(self) -> Callable[[], int]:
        """Returns a count of the nodes that have joined."""
        # Ray reads its settings on import. Its nodes are started as `ray.cluster_utils` starts them.
        from ray._private.node import Node
        from ray._private.parameter import RayParams
        from ray._private.services import get_node_ip_address

        head_ip = socket.gethostbyname(self._host)
        place: dict[str, Any]
        if not self._is_head:
            place = {"gcs_address": f"{head_ip}:{self._port}"}
            ip = get_node_ip_address(place["gcs_address"])
        else:
            place = {"gcs_server_port": self._port, "include_dashboard": False, "no_monitor": True}
            # Debian gives a machine's own name a loopback address, which no other node can reach.
            ip = get_node_ip_address() if ipaddress.ip_address(head_ip).is_loopback else head_ip
        options = RayParams(
            node_ip_address=ip,
            node_name=self._name,
            num_cpus=len(os.sched_getaffinity(0)),
            object_store_memory=OBJECT_STORE_BYTES,
            # Ray's own choice of names is a race between nodes that share a /tmp.
            raylet_socket_name=str(self._scratch / "raylet"),
            plasma_store_socket_name=str(self._scratch / "store"),
            min_worker_port=0,
            max_worker_port=0,
            **place,
        )
        node = Node(options, head=self._is_head, shutdown_at_exit=False, spawn_reaper=True)
        return lambda: len(node.get_gcs_client().get_all_node_info())

    def _wait_for(self, condition: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + _JOIN_S
        while not condition():
            if self._signal or time.monotonic() > deadline:
                return False
            time.sleep(0.5)
        return True

    def _await_warning(self) -> None:
        os.read(0, 1)
        self._on_signal(signal.SIGUSR1)

    def _on_signal(self, number: int, *_: object) -> None:
        self._signal = number
        if self._search:
            with contextlib.suppress(ProcessLookupError):
                self._search.send_signal(number)


if __name__ == "__main__":
    if is_older(found := installed("ray"), _FIRST_WITH_TOKENS):  # an image may bring its own
        sys.exit(
            f"Ray {found} ignores the cluster's token, so anyone who can reach the nodes could run code as "
            f"you. Install autotune with its dependencies for {sys.executable}, which brings a newer Ray."
        )
    with tempfile.TemporaryDirectory(prefix="autotune-ray-", dir="/tmp") as folder:  # short, for sockets
        sys.exit(Task(sys.argv[1], int(sys.argv[2]), Path(folder)).run(sys.argv[3:]))
