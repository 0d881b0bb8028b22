"""What a search can lower. To add an objective, add its name and its row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from autotune.records.probe import Probe

ObjectiveName = Literal["step-time", "startup", "memory", "job-time", "throughput"]
DEFAULT_JOB_STEPS = 1000


@dataclass(frozen=True)
class Objective:
    quantity: str
    """As a sentence names it."""
    changes: tuple[str, str]
    """The words for more and for less of it."""
    made_of: tuple[ObjectiveName, ...]
    """The measured quantities that it depends on. A flag must affect one of them to be searched."""
    of_job: Callable[[Probe, int], float | None]
    """A probe's cost, given the steps of the whole job."""
    per_work: bool = False
    """Whether it compares probes that do different amounts of work in a step."""

    def cost(self, probe: Probe, job_steps: int | None = None) -> float | None:
        return self.of_job(probe, job_steps or DEFAULT_JOB_STEPS)

    @property
    def is_memory(self) -> bool:
        return "memory" in self.made_of

    @property
    def times_startup(self) -> bool:
        return "startup" in self.made_of

    @property
    def is_step_time(self) -> bool:
        return self.made_of == ("step-time",)


def _job_time(probe: Probe, steps: int) -> float | None:
    return probe.startup_s + steps * probe.step_time_s if probe.startup_s and probe.step_time_s else None


def _time_for_usual_work(probe: Probe, steps: int) -> float | None:
    return probe.work.usual / probe.throughput if probe.work and probe.throughput else None


OBJECTIVES: dict[ObjectiveName, Objective] = {
    "step-time": Objective("step time", ("slower", "faster"), ("step-time",), lambda p, _: p.step_time_s),
    "startup": Objective(
        "start-up time", ("slower to start", "faster to start"), ("startup",), lambda p, _: p.startup_s
    ),
    "memory": Objective(
        "peak memory", ("more memory", "less memory"), ("memory",), lambda p, _: p.memory_bytes
    ),
    "job-time": Objective("job time", ("longer job", "shorter job"), ("step-time", "startup"), _job_time),
    "throughput": Objective(
        "time for equal work", ("slower", "faster"), ("step-time",), _time_for_usual_work, per_work=True
    ),
}
