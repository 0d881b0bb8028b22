"""The owner's end of a supervisor."""

import contextlib
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from autotune.errors import AutotuneError
from autotune.records.launch import Event, ProbeSpec


class SupervisorClient:
    """Runs one probe at a time. Probes inherit `env`."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        if sys.platform != "linux":
            raise AutotuneError("Probes run on Linux only. Commands that launch nothing work here.")
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._env = dict(os.environ if env is None else env)
        self._lock = threading.Lock()
        self._running: tuple[int, int] | None = None
        self._spawn()

    def start(self, spec: ProbeSpec, node: int = 0) -> None:
        with self._lock:
            if not self._alive:
                self._socket.close()
                self._spawn()
            self._running = (spec.number, node)
        self._send({"spec": asdict(spec), "env": self._env, "cwd": os.getcwd()})

    def stop(self) -> None:
        self._send({})

    def poll(self, timeout_s: float | None = None) -> list[Event]:
        """Return the events so far, waiting at most `timeout_s` for the first."""
        try:
            return [
                self._events.get(timeout=timeout_s),
                *(self._events.get() for _ in range(self._events.qsize())),
            ]
        except queue.Empty:
            return []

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
        with contextlib.suppress(OSError, ValueError), self._socket.makefile("rb") as lines:
            for kind, data in map(json.loads, lines):
                if running := self._running:
                    if kind in ("exit", "lost"):
                        self._running = None
                    self._events.put(Event(*running, kind, data))
        code = process.wait()
        with self._lock:
            running, self._running, self._alive = self._running, None, False
        if running:
            self._events.put(Event(*running, "lost", {"reason": f"its supervisor died with code {code}"}))
