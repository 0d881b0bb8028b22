"""A probe while it runs: what is planned for it, what it has shown, and when to stop it."""

import math
from dataclasses import dataclass, field
from typing import Literal

from autotune.measure import guards
from autotune.measure.calibration import has_run_enough
from autotune.measure.gc_cost import GcSchedule
from autotune.measure.readings import WHOLE_RUN, Readings
from autotune.measure.steps import early_stop, steady
from autotune.records.config import Flags, Settings
from autotune.records.launch import Slot
from autotune.records.probe import Probe
from autotune.records.study import Request, TimingPlan

Stop = Literal["enough", "slower", "unsound", "failed", "timeout", "budget", "interrupted"]
LEAST_TIMEOUT_S = 60.0
_FIRST_STEPS_S = 120.0
"""The least wait for the second and third step, which may still compile or capture a graph."""
_WORTH_SAVING_S = 1.0


@dataclass
class RunningProbe:
    probe: Probe
    slot: Slot
    flags: Flags
    settings: Settings
    request: Request
    own_env: dict[str, str]
    """The variables that autotune sets beside the flags."""
    plan: TimingPlan | None
    """None for a calibration, which runs long and then decides the plan."""
    timeout_s: float
    steps: int = 0
    gc_schedule: GcSchedule | None = None
    is_long: bool = False
    """Whether it is of the confirmation pair that runs as long as the calibration did."""
    may_stop_early: bool = False
    baseline_s: float | None = None
    """The baseline's step time, where slower steps mean that the probe has lost."""
    noise: float | None = None
    calibration_s: float = math.inf
    """What the budget can spare for a calibration."""
    elapsed_s: float = 0.0
    """Since its launch. The loop keeps it current."""
    stop: Stop | None = None
    count: int = 0
    """The steps that have been timed."""
    readings: Readings = field(init=False)
    _running_since: float | None = None
    _counted_at: float | None = None
    _patience_s: float = math.inf
    _read_back: bool = False

    def __post_init__(self) -> None:
        self.readings = Readings(len(self.slot.nodes))

    @property
    def is_silent(self) -> bool:
        """Whether a calibration has so far shown no step."""
        return self.plan is None and self.readings.started_at is not None and not self.count

    def unapplied(self) -> dict[str, str]:
        return guards.unapplied(self.probe.flags, self.settings, self.readings, self.flags)

    def reason_to_stop(self) -> Stop | None:
        readings, now = self.readings, self.elapsed_s
        if readings.lost or readings.failed_exit:
            return "failed"
        if readings.started_at is None:  # waiting for its GPUs, which the supervisor bounds
            return None
        if readings.unsound and self.may_stop_early:
            return "unsound"
        if self.is_silent and self.request.step_regex and readings.count("hook") > 1000:
            return "enough"  # the pattern is never going to match
        self._running_since = self._running_since or now
        source = self.plan.source if self.plan else readings.best_source(bool(self.request.step_regex))
        count = readings.count(source) if source and source not in WHOLE_RUN else 0
        if self._counted_at is None and readings.ranks and source in (None, "hook"):
            self._counted_at = now  # the hook's first step has no time, but it ends the start-up
            self._patience_s = max(_FIRST_STEPS_S, 2 * (now - self._running_since))
        if source and count != self.count:
            self.count, self._counted_at = count, now
            if stop := self._after_step(source, readings.started_at):
                return stop
        waited_s = now - (self._counted_at or now)
        if self.plan and 0 < self.steps <= count:
            # A job that is about to exit gets a moment, so that its exit code is known.
            return "enough" if not self.plan.exits or waited_s > 1 else None
        if not self._read_back and readings.count("hook") >= 3:
            self._read_back = True
            if self.unapplied():
                return "unsound"
        hung = waited_s > self._patience_s and self.request.timeout_s is None
        return "timeout" if hung or now - self._running_since > self.timeout_s else None

    def _after_step(self, source: str, started_at: float) -> Stop | None:
        trace = self.readings.trace(source, self.plan.scale if self.plan else 1.0)
        if self.count:  # later steps can compile or evaluate, which takes as long as start-up did
            longest = max(b - a for a, b in zip([started_at, *trace.marks], trace.marks, strict=False))
            least_s = LEAST_TIMEOUT_S if self.count >= 3 else _FIRST_STEPS_S
            self._patience_s = max(least_s, 2 * longest, 10 * trace.pace_s)
        if self.plan is None:
            if self.request.steps:
                return "enough" if self.count >= self.request.steps else None
            return (
                "enough"
                if has_run_enough(trace, started_at, min(self.calibration_s, self.timeout_s))
                else None
            )
        if not self.may_stop_early or (self.steps - self.count) * trace.pace_s < _WORTH_SAVING_S:
            return None
        forced = self.gc_schedule.points if self.gc_schedule else ()
        skip = [point - 1 + later for point in forced for later in (0, 1)]
        if self.count < 4 or not (window := steady(trace.seconds, self.plan.period, skip)):
            return None
        verdict = early_stop(window, reference_s=self.baseline_s, noise=self.noise, period=self.plan.period)
        # The guards on memory and loss need a fair stretch, and a collection must be reached.
        too_soon = (
            self.gc_schedule
            or self.plan.late_from
            or self.count < max(12, self.steps / 2)
            or self.request.steps
        )
        return None if verdict == "enough" and too_soon else verdict
