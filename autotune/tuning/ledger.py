"""What a study has spent, and how many more probes its budget allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.records.probe import BLAMELESS, Probe
from autotune.records.study import Budget

GPU_DEFAULT_S = 3600.0
CPU_DEFAULT_S = 300.0
CUT_OFF = "the budget ran out"
_UNLIMITED = 10_000


def counted(probes: Sequence[Probe]) -> list[Probe]:
    return [probe for probe in probes if probe.outcome not in BLAMELESS]


def gpu_hours(probes: Sequence[Probe]) -> float:
    paid = (probe for probe in probes if probe.outcome not in BLAMELESS or probe.reason == CUT_OFF)
    return sum(probe.duration_s * probe.gpus for probe in paid) / 3600


def in_force(budget: Budget, on_cpu: bool) -> Budget:
    """The default applies when nothing else would ever end the study."""
    if budget.probes or budget.time_s or (budget.gpu_hours and not on_cpu):
        return budget
    return Budget(time_s=CPU_DEFAULT_S if on_cpu else GPU_DEFAULT_S)


@dataclass(frozen=True)
class Ledger:
    """One moment of a study."""

    budget: Budget
    probes: Sequence[Probe]
    clock_s: float
    running_s: Sequence[float]
    """How long each running probe has run."""
    slots: int
    gpus: int
    """Of one probe."""

    @property
    def time_left_s(self) -> float | None:
        """Less what it takes to stop the probes and write the result."""
        total = self.budget.time_s
        return None if total is None else total - min(5.0, total / 10) - self.clock_s

    @property
    def slot_time_left_s(self) -> float | None:
        """The GPU-hours left, as seconds of one slot."""
        if self.budget.gpu_hours is None or not self.gpus:
            return None
        total = self.budget.gpu_hours * 3600 / self.gpus
        spent = gpu_hours(self.probes) * 3600 / self.gpus + sum(self.running_s)
        return total - min(4.0 * self.slots, total / 10) - spent

    @property
    def allowance_s(self) -> float:
        return min((s for s in (self.time_left_s, self.slot_time_left_s) if s is not None), default=math.inf)

    def launches_left(self, probe_s: float, set_aside_s: float = 0.0) -> int:
        """For probes of `probe_s`, once `set_aside_s` of slot time is taken off."""
        left = _UNLIMITED if self.budget.probes is None else self.budget.probes - len(counted(self.probes))
        busy = [max(0.0, probe_s - elapsed) for elapsed in self.running_s]
        probe_s = max(probe_s, 1e-3)
        if (time_s := self.time_left_s) is not None:
            waits = busy + [0.0] * (self.slots - len(busy))
            each = (max(0.0, time_s - wait - set_aside_s / self.slots) for wait in waits)
            left = min(left, sum(int(free // probe_s) for free in each))
        if (slot_s := self.slot_time_left_s) is not None:
            left = min(left, int((slot_s - sum(busy) - set_aside_s) // probe_s))
        return max(0, left)
