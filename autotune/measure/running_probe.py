"""A probe while it runs: what is planned for it, what it has shown, and when to stop it."""

import math
from dataclasses import dataclass, field
from typing import Literal

from autotune.evidence.steps import early_stop, steady
from autotune.hook.profiling import NOTICE_STEPS, has_calibrated
from autotune.measure import soundness
from autotune.measure.gc_cost import GcSchedule
from autotune.measure.readings import WHOLE_RUN, Readings
from autotune.measure.step_times import step_times
from autotune.records.config import Flags, Settings
from autotune.records.launch import Slot
from autotune.records.probe import Probe
from autotune.records.study import Request, TimingPlan

Stop = Literal["enough", "slower", "unsound", "failed", "timeout", "budget", "interrupted", "has_preset"]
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
    """Whether it is of the confirmation pair that runs long, to show whether a gain lasts."""
    may_stop_early: bool = False
    baseline_s: float | None = None
    """The baseline's step time, where slower steps mean that the probe has lost."""
    noise: float | None = None
    calibration_s: float = math.inf
    """What the budget can spare for a calibration."""
    most_startup_s: float = math.inf
    """A small copy that takes longer to make its first step would save too little."""
    profiled_steps: int = 0
    """The steps that the hook is to profile after the timed ones."""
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
    _profiling_since: float | None = None
    _enough_at: float = math.inf

    def __post_init__(self) -> None:
        self.readings = Readings(len(self.slot.nodes))

    @property
    def is_silent(self) -> bool:
        """Whether a calibration has so far shown no step."""
        return self.plan is None and self.readings.started_at is not None and not self.count

    @property
    def is_late(self) -> bool:
        """Whether it is still starting up after `most_startup_s`."""
        waited_s = self.elapsed_s - (self._running_since or self.elapsed_s)
        return self._counted_at is None and waited_s > self.most_startup_s

    def unapplied(self) -> dict[str, str]:
        return soundness.unapplied(self.probe.flags, self.settings, self.readings, self.flags)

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
        if readings.awaits_profile and (readings.has_begun_profiling or (self.plan and self.steps <= count)):
            self._profiling_since, self._counted_at = self._profiling_since or now, now
            allowed_s = LEAST_TIMEOUT_S + 10 * self.profiled_steps * readings.trace("hook").pace_s
            if now - self._profiling_since > allowed_s:
                readings.give_up_profile("it hung under torch.profiler")
            return "enough" if now - self._running_since > self.timeout_s else None
        if readings.has_begun_profiling and self.plan is None:
            return "enough"
        waited_s = now - (self._counted_at or now)
        if self.plan and 0 < self.steps <= count:
            # A job that is about to exit gets a moment, so that its exit code is known.
            return "enough" if not self.plan.exits or waited_s > 1 else None
        if not self._read_back and readings.count("hook") >= 3:
            self._read_back = True
            if self.unapplied():
                return "unsound"
        hung = waited_s > self._patience_s and self.request.timeout_s is None
        return "timeout" if hung or self.is_late or now - self._running_since > self.timeout_s else None

    def _after_step(self, source: str, started_at: float) -> Stop | None:
        trace = step_times(self.readings, self.plan) if self.plan else self.readings.trace(source)
        if self.count:  # later steps can compile or evaluate, which takes as long as start-up did
            longest = max(b - a for a, b in zip([started_at, *trace.marks], trace.marks, strict=False))
            least_s = LEAST_TIMEOUT_S if self.count >= 3 else _FIRST_STEPS_S
            self._patience_s = max(least_s, 2 * longest, 10 * trace.pace_s)
        if self.plan is None:
            steps, allowed_s = self.request.steps, min(self.calibration_s, self.timeout_s)
            first, last = trace.marks[0], trace.marks[-1]
            if (
                self.count >= steps
                if steps
                else has_calibrated(self.count, first - started_at, last - first, allowed_s)
            ):
                self._enough_at = min(self._enough_at, trace.marks[-1])
            # The ranks come to the same conclusion by their own clocks, a moment sooner or later.
            is_awaited = source == "hook" and self.readings.awaits_profile
            grace_s = max(1.0, (NOTICE_STEPS + 2.5) * trace.pace_s) if is_awaited else 0
            return "enough" if trace.marks[-1] >= self._enough_at + grace_s else None
        # The parts come last, and are worth as much as another launch.
        worth_s = max(_WORTH_SAVING_S, trace.marks[0] - started_at if self.profiled_steps else 0)
        if not self.may_stop_early or (self.steps - self.count) * trace.pace_s < worth_s:
            return None
        forced = self.gc_schedule.points if self.gc_schedule else ()
        skip = [point - 1 + later for point in forced for later in (0, 1)]
        window = steady(trace.seconds, self.plan.period, skip, once=not self.plan.has_stall)
        if self.count < 4 or not window:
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
