"""The formats that print the time since the start, whose differences are the times of their steps."""

import math
import re

from autotune.probe.readers.fields import scaled
from autotune.probe.readers.sample import field, number, unless_finite
from autotune.records.events import Sample

_LEAST_TICKS = 10


class Clock:
    """modded-nanogpt's, in milliseconds. Steps are taken together until they last ten ticks of the clock."""

    def __init__(self) -> None:
        self._last: tuple[int, float, float] | None = None

    def __call__(self, step: int, value: float, line: str) -> float | None:
        now, tick = self.read(step, value, line)
        before, then, old_tick = self._last or (0, 0.0 if step == 1 else math.inf, 0.0)
        if 0 <= now - then < _LEAST_TICKS * max(tick, old_tick):
            return None
        self._last = (step, now, tick)
        # A job may set its clock back once it has warmed up.
        return round((now - then) / (step - before), 9) if now > then and step > before else None

    def read(self, step: int, value: float, line: str) -> tuple[float, float]:
        """Return the seconds since the start, and how finely they are known."""
        return value, 0.001


_Q = "['\"]"
_SWIFT_STEP = re.compile(rf"{_Q}(?:global_step/max_steps|iteration){_Q}: {_Q}(\d{{1,12}})/")
_SWIFT_TIME = re.compile(rf"{_Q}elapsed_time{_Q}: {_Q}(?:(\d+)d )?(?:(\d+)h )?(?:(\d+)m )?(\d{{1,2}})s")
_SWIFT_MEAN = re.compile(rf"train_speed\((iter/s|s/it)\){_Q}: ({_Q}?)(\d{{1,9}}\.(\d{{1,9}}))(?![\de])")
_SWIFT_LOSS, _SWIFT_NORM = (field(rf"{_Q}{name}{_Q}: {_Q}?") for name in ("loss", "grad_norm"))


def swift(line: str) -> Sample | None:
    step, time = _SWIFT_STEP.search(line), _SWIFT_TIME.search(line)
    if not step or not time or (loss := number(_SWIFT_LOSS, line)) is None:
        return None
    seconds = sum(
        float(part or 0) * size for part, size in zip(time.groups(), (86400, 3600, 60, 1), strict=True)
    )
    return Sample("swift", int(step[1]), seconds, "seconds", loss=loss, grad_norm=number(_SWIFT_NORM, line))


class SwiftClock(Clock):
    """It shows whole seconds. Its mean speed has more digits, and tells the same time unless it resumed."""

    _has_resumed = False

    def read(self, step: int, value: float, line: str) -> tuple[float, float]:
        if self._has_resumed or not (mean := _SWIFT_MEAN.search(line)) or not (speed := float(mean[3])):
            return value, 1.0
        finer = step * speed if mean[1] == "s/it" else step / speed
        decimals = len(mean[4]) if mean[2] else 6  # transformers 5 rounds it further, and quotes it
        tick = finer / speed / 10**decimals
        if abs(finer - value) > 1 + tick:
            self._has_resumed, self._last = True, None
        if self._has_resumed or tick >= 1:
            return value, 1.0
        return value if abs(finer - value) <= tick / 2 else finer, tick


_LEVANTER = re.compile(
    r"Progress on:train (\d{1,3}(?:\.\d+)?)([kM])?it/\S+ rate:(\d[\d,]*\.\d+)(it/s|s/it) remaining:"
)
_LEVANTER_TIME = re.compile(r"elapsed:(?:(\d{1,6}):)?(\d\d):(\d\d)")
_LEVANTER_LOSS = field(r"[:, ]loss=")


def levanter(line: str) -> Sample | None:
    """Read the bar that tqdm-loggable logs every few seconds."""
    if not (bar := _LEVANTER.search(line)) or not (rate := float(bar[3].replace(",", ""))):
        return None
    loss = unless_finite(number(_LEVANTER_LOSS, line))
    seconds = rate if bar[4] == "s/it" else 1 / rate
    return Sample("levanter", round(scaled(bar[1], bar[2])), seconds, "seconds_smoothed", loss=loss)


class LevanterClock(Clock):
    """Its rate has one decimal, which would hide a gain of several percent or make one up."""

    def read(self, step: int, value: float, line: str) -> tuple[float, float]:
        hours, minutes, seconds = time.groups("0") if (time := _LEVANTER_TIME.search(line)) else "000"
        return 3600 * int(hours) + 60 * int(minutes) + int(seconds), 1.0
