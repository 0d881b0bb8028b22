"""One launch through a real supervisor."""

import queue

from autotune.measure.readings import Readings
from autotune.probe.supervisor_client import SupervisorClient
from autotune.records.config import Settings
from autotune.records.launch import ProbeSpec


class Launch:
    def __init__(self, folder, command, settings=None, env=None, **spec):
        self.events = queue.SimpleQueue()
        self.readings = Readings()
        self.folder = folder / "probe"
        self.link = SupervisorClient(self.events.put, env)
        command = tuple(map(str, command))
        self.link.start(ProbeSpec(0, command, settings or Settings(), str(self.folder), str(folder), **spec))

    def finish(self):
        try:
            while not self.readings.over:
                self.readings.feed(self.events.get(timeout=300))
        finally:
            self.link.close()
        return self.readings

    @property
    def log(self):
        return (self.folder / "output.log").read_text()
