"""The owner's end of a supervisor."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path

from autotune.errors import AutotuneError
from autotune.probe.processes import kill_strays
from autotune.records.launch import Event, ProbeSpec


class SupervisorClient:
    """Runs one probe at a time, and calls `on_event` from a thread. Probes inherit `env`."""

    def __init__(self, on_event: Callable[[Event], None], env: Mapping[str, str] | None = None) -> None:
        if sys.platform != "linux":
            raise AutotuneError("Probes run on Linux only. Commands that launch nothing work here.")
        self._on_event = on_event
        self._env = dict(os.environ if env is None else env)
        self._lock = threading.Lock()
        self._running: tuple[int, int] | None = None
        self._spawn()

    @property
    def alive(self) -> bool:
        return self._alive

    def start(self, spec: ProbeSpec, node: int = 0) -> None:
        with self._lock:
            if not self._alive:
                self._socket.close()
                self._spawn()
            self._running = (spec.number, node)
        self._send({"spec": asdict(spec), "env": self._env, "cwd": os.getcwd()})

    def stop(self) -> None:
        self._send({})

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        self._reader.join(timeout=6)  # past that, the supervisor carries on cleaning up without us
        self._socket.close()

    def _spawn(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-m", "autotune.probe.supervisor", str(theirs.fileno())],
                cwd=Path(__file__).parents[2],  # `-m` must find us there, and none of the user's modules
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # so that it outlives a signal to our whole group
            )
        self._alive = True
        self._reader = threading.Thread(target=self._read, args=(process,), daemon=True)
        self._reader.start()

    def _send(self, order: dict[str, object]) -> None:
        with contextlib.suppress(OSError):  # the reader reports a dead supervisor
            self._socket.sendall(json.dumps(order).encode() + b"\n")

    def _read(self, process: "subprocess.Popen[bytes]") -> None:
        probe_dir = None
        with contextlib.suppress(OSError, ValueError), self._socket.makefile("rb") as lines:
            for kind, data in map(json.loads, lines):
                if running := self._running:
                    if kind == "started":
                        probe_dir = data["probe_dir"]
                    elif kind in ("exit", "lost"):
                        self._running = probe_dir = None
                    self._on_event(Event(*running, kind, data))
        code = process.wait()
        if probe_dir:
            kill_strays(probe_dir)
        with self._lock:
            running, self._running, self._alive = self._running, None, False
        if running:
            self._on_event(Event(*running, "lost", {"reason": f"its supervisor died with code {code}"}))
