"""One launch through a real supervisor."""

from autotune.measure.readings import Readings
from autotune.probe.supervisor_client import SupervisorClient
from autotune.records.config import Settings
from autotune.records.launch import ProbeSpec


class Launch:
    def __init__(self, folder, command, settings=None, env=None, **spec):
        self.readings = Readings()
        self.folder = folder / "probe"
        self.link = SupervisorClient(env)
        command = tuple(map(str, command))
        self.link.start(ProbeSpec(0, command, settings or Settings(), str(self.folder), str(folder), **spec))

    def finish(self):
        try:
            while not self.readings.over:
                events = self.link.poll(300)
                assert events, "the probe fell silent"
                for event in events:
                    self.readings.feed(event)
        finally:
            self.link.close()
        return self.readings

    @property
    def log(self):
        return (self.folder / "output.log").read_text()
