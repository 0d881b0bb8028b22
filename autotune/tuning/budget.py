"""What a study has spent, and how many more probes its budget allows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from autotune.evidence.interval import LEAST_PAIRS
from autotune.measure.calibration import long_steps
from autotune.records.history import baselines, counted, gpu_hours, launches_spent
from autotune.records.probe import Probe
from autotune.records.study import CPU_DEFAULT_S, GPU_DEFAULT_S, Budget, Request, Setup, TimingPlan
from autotune.report.progress import Status

AFTER_STOP = 9
"""The most launches that follow `autotune stop`: four pairs, and the repeat of a slow launch."""
_UNLIMITED = 10_000
_FULL_PROBES = 8
"""What a confirmation on the real command is expected to take."""


def next_seconds(durations: Sequence[float], confirming: int) -> float:
    """Return a cautious guess at the next of some durations, once `confirming` launches have been made.

    A confirmation that lacks its least pairs gets the likeliest guess, since caution would only waste it.
    """
    ranked = sorted(durations[-12:])
    return median(ranked) if 0 < confirming < 2 * LEAST_PAIRS else 1.05 * ranked[3 * len(ranked) // 4]


def probe_seconds(
    probes: Sequence[Probe], request: Request, plan: TimingPlan, full: bool, confirming: int = 0
) -> float:
    """Return a guess at the duration of a probe that is not stopped early, as none of a confirmation is."""
    variant = "full" if full else "usual"
    good = [probe for probe in probes if probe.outcome == "ok" and request.variant(probe) == variant]
    if not good:
        return 0.0
    first, *later = good
    if len(later) >= 2:
        whole = [p.duration_s + max(0, plan.steps - len(p.steps_s)) * p.real_step_s for p in later]
        return next_seconds(whole, confirming)
    stepping_s = max(0.0, first.duration_s - (first.startup_s or 0))
    return first.duration_s - stepping_s * max(0.0, 1 - plan.steps / max(1, len(first.steps_s)))


def in_force(budget: Budget, on_cpu: bool) -> Budget:
    """Return the budget, or the default one if nothing in it would ever end the study."""
    if budget.probes or budget.time_s or (budget.gpu_hours and not on_cpu):
        return budget
    return Budget(time_s=CPU_DEFAULT_S if on_cpu else GPU_DEFAULT_S)


def after_stop(budget: Budget, stopped_at: int | None) -> Budget:
    """Return the budget, cut to one confirmation if the exploring has been stopped."""
    if stopped_at is None:
        return budget
    return replace(budget, probes=min(budget.probes or _UNLIMITED, stopped_at + AFTER_STOP))


@dataclass(frozen=True)
class Balance:
    """What is left of a budget at one moment."""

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
        """The time left, less what it takes to stop the probes and write the result."""
        total = self.budget.time_s
        return None if total is None else total - min(5.0, total / 10) - self.clock_s

    @property
    def slot_time_left_s(self) -> float | None:
        """The GPU-hours left, as seconds of one slot."""
        if self.budget.gpu_hours is None or not self.gpus:
            return None
        total = self.budget.gpu_hours * 3600 / self.gpus
        used = gpu_hours(self.probes) * 3600 / self.gpus + sum(self.running_s)
        return total - min(4.0 * self.slots, total / 10) - used

    @property
    def allowance_s(self) -> float:
        return min((s for s in (self.time_left_s, self.slot_time_left_s) if s is not None), default=math.inf)

    def launches_left(self, probe_s: float, set_aside_s: float = 0.0) -> int:
        """Return how many probes of `probe_s` fit, once `set_aside_s` of slot time is taken off."""
        left = _UNLIMITED if self.budget.probes is None else self.budget.probes - launches_spent(self.probes)
        busy = [max(0.0, probe_s - elapsed) for elapsed in self.running_s]
        probe_s = max(probe_s, 1e-3)
        if (time_s := self.time_left_s) is not None:
            waits = busy + [0.0] * (self.slots - len(busy))
            each = (max(0.0, time_s - wait - set_aside_s / self.slots) for wait in waits)
            left = min(left, sum(int(free // probe_s) for free in each))
        if (slot_s := self.slot_time_left_s) is not None:
            left = min(left, int((slot_s - sum(busy) - set_aside_s) // probe_s))
        return max(0, left)

    def forecast(self, setup: Setup) -> int:
        """Return the launches left, given that those of the confirmation take longer than the rest."""
        probes = self.probes
        if setup.calibration is None:
            return self.launches_left(0)
        request, method, full_method = setup.request, setup.calibration.method, setup.calibration.full_method
        confirming = sum(probe.phase == "confirm" and probe.round == setup.round for probe in probes)
        probe_s = probe_seconds(probes, request, method, full=False)
        confirm_s = probe_seconds(probes, request, full_method or method, bool(full_method), confirming)
        first = baselines(probes, request, full=bool(full_method))[0]
        more_steps = long_steps(setup.calibration.confirming_method, first, request) - len(first.steps_s)
        first_s = first.duration_s + max(0, more_steps) * first.real_step_s
        longer_s = max(0, 2 - confirming) * max(0.0, first_s - confirm_s)  # the first pair runs long
        all_confirming = self.launches_left(confirm_s, longer_s)
        if confirming:
            return all_confirming
        costlier_s = _FULL_PROBES * max(0.0, confirm_s - probe_s)
        return max(all_confirming, self.launches_left(probe_s, longer_s + costlier_s))

    def status(self, setup: Setup, phase: str) -> Status:
        running = len(self.running_s)
        ended = [probe for probe in counted(self.probes) if probe.outcome != "running"]
        done = len(ended)
        total = done + running + self.forecast(setup) if setup.calibration else self.budget.probes
        estimate_s = (total - done) * self.clock_s / launches_spent(ended) if total and done else None
        remaining_s = min((s for s in (self.time_left_s, estimate_s) if s is not None), default=None)
        return Status(phase, done, total, total == self.budget.probes, running, remaining_s)
