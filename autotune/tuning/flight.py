"""A probe while it runs: when to stop it, and how it ended."""

import math
import signal
import time
from dataclasses import dataclass, field
from typing import Literal

from autotune.probe.failures import Failure
from autotune.probe.readings import WHOLE_RUN, Readings
from autotune.records.config import Settings
from autotune.records.launch import Slot
from autotune.records.probe import Outcome, Probe
from autotune.records.study import Method, Request
from autotune.search.steps import early_stop, steady
from autotune.tuning.collection import Collection
from autotune.tuning.ledger import CUT_OFF
from autotune.tuning.method import least_steps, survey_is_done

Stop = Literal["enough", "lost", "unsound", "failed", "timeout", "budget", "interrupted"]

LEAST_TIMEOUT_S = 60.0
_FIRST_STEPS_S = 120.0
"""The least wait for the second and third step, which may still compile or capture a graph."""
_WORTH_SAVING_S = 1.0


@dataclass(frozen=True)
class Reference:
    """The baseline as an early stop needs it."""

    step_time_s: float | None
    """None where slower steps do not mean that the probe has lost."""
    noise: float | None


@dataclass
class Flight:
    probe: Probe
    slot: Slot
    settings: Settings
    request: Request
    method: Method | None
    """None for a survey, which runs long and then decides it."""
    timeout_s: float
    steps: int = 0
    collection: Collection | None = None
    reference: Reference | None = None
    """None for a probe that must run its full length."""
    survey_s: float = math.inf
    """What the budget can spare for a survey."""
    stop: Stop | None = None
    warned: bool = False
    read_back: bool = False
    """Whether its ranks' settings have had their early check."""
    readings: Readings = field(init=False)
    _began: float = field(default_factory=time.monotonic)
    _running_since: float | None = None
    _count: int = 0
    _counted_at: float = 0.0
    _patience_s: float = math.inf

    def __post_init__(self) -> None:
        self.readings = Readings(len(self.slot.nodes))

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began

    def reason_to_stop(self) -> Stop | None:
        readings, now = self.readings, time.monotonic()
        if readings.lost or readings.failed_exit:
            return "failed"
        if readings.started_at is None:  # waiting for its GPUs, which the supervisor bounds
            return None
        if readings.unsound and self.probe.flags and self.reference:
            return "unsound"
        if self.is_silent and self.request.step_regex and readings.count("hook") > 1000:
            return "enough"  # the pattern is never going to match
        self._running_since = self._running_since or now
        source = self.method.source if self.method else readings.best_source(bool(self.request.step_regex))
        count = readings.count(source) if source and source not in WHOLE_RUN else 0
        if not self._counted_at and readings.ranks and source in (None, "hook"):
            self._counted_at = now  # the hook's first step has no time, but it ends the start-up
            self._patience_s = max(_FIRST_STEPS_S, 2 * (now - self._running_since))
        if source and count != self._count:
            self._count, self._counted_at = count, now
            if stop := self._after_step(source, readings.started_at):
                return stop
        if self.method and 0 < self.steps <= count:
            # A job that is about to exit gets a moment, so that its exit code is known.
            return "enough" if not self.method.exits or now > self._counted_at + 1 else None
        hung = now - self._counted_at > self._patience_s and self.request.timeout_s is None
        return "timeout" if hung or now - self._running_since > self.timeout_s else None

    def _after_step(self, source: str, started_at: float) -> Stop | None:
        trace = self.readings.trace(source, self.method.scale if self.method else 1.0)
        if self._count:  # later steps can compile or evaluate, which takes as long as start-up did
            longest = max(b - a for a, b in zip([started_at, *trace.marks], trace.marks, strict=False))
            least_s = LEAST_TIMEOUT_S if self._count >= 3 else _FIRST_STEPS_S
            self._patience_s = max(least_s, 2 * longest, 10 * trace.pace_s)
        if self.method is None:
            if self.request.steps:
                return "enough" if self._count >= self.request.steps else None
            return "enough" if survey_is_done(trace, started_at, min(self.survey_s, self.timeout_s)) else None
        if not self.reference or (self.steps - self._count) * trace.pace_s < _WORTH_SAVING_S:
            return None
        skip = (
            [point - 1 + later for point in self.collection.points for later in (0, 1)]
            if self.collection
            else []
        )
        if self._count < 4 or not (window := steady(trace.seconds, self.method.period, skip)):
            return None
        verdict = early_stop(
            window,
            reference_s=self.reference.step_time_s,
            noise=self.reference.noise,
            period=self.method.period,
        )
        # The guards on memory and loss need a fair stretch, and a collection must be reached.
        too_soon = self.collection or self._count < max(12, self.steps / 2) or self.request.steps
        return None if verdict == "enough" and too_soon else verdict

    def fault(self) -> tuple[Outcome, str] | None:
        """Why the launch gave no measurement, if it did not."""
        readings, failure = self.readings, self.readings.failure
        told = failure and _told(failure)
        if self.stop == "interrupted":
            return "interrupted", "the search was stopped"
        if self.stop == "budget":
            return "interrupted", CUT_OFF
        if readings.lost:
            return "node_failed", readings.lost[0]
        if error := next((end["log_error"] for end in readings.exits if end["log_error"]), None):
            return "interrupted", f"its log could not be written: {error}"
        if self.stop == "timeout":
            if failure and told and failure.outcome != "crashed":  # one rank failed, and the rest wait for it
                return failure.outcome, told
            return "timeout", f"stopped after {self.elapsed_s:.0f} s and {self._count} steps"
        if ended := readings.failed_exit:
            vague = failure is None or failure.outcome == "crashed"
            if vague and ended["code"] in (-signal.SIGTERM, 128 + signal.SIGTERM):
                return "node_failed", "something else sent it SIGTERM"
            if vague and readings.unsound:
                return "diverged", readings.unsound
            return (failure.outcome, told) if failure and told else ("crashed", f"exit code {ended['code']}")
        if self.method and self.stop != "unsound":
            count = len(readings.trace(self.method.source).seconds)
            if self.stop is None and count < self.steps:  # it left early, and a pipe may hide its exit code
                if failure and told:
                    return failure.outcome, told
                if any(end["stopped"] for end in readings.exits):
                    return "timeout", f"its supervisor ended it after {count} steps"
            least = self.steps // 2 if self.stop is None else 0
            if count < min(self.steps, max(least, least_steps(self.method.source))):
                return "crashed", f"it ended after {count} of {self.steps} steps"
        return None

    @property
    def is_silent(self) -> bool:
        """Whether a survey has so far shown no step."""
        return self.method is None and self.readings.started_at is not None and not self._count


def _told(failure: Failure) -> str:
    if failure.cause in failure.line:
        return failure.line
    return f"{failure.cause}: {failure.line}" if failure.line else failure.cause
