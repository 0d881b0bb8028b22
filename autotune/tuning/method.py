"""The first baseline runs long, and its trace decides how every later probe is timed."""

import math
from collections.abc import Collection
from dataclasses import replace
from statistics import median

from autotune.errors import AutotuneError
from autotune.probe.frameworks import logging_hint
from autotune.probe.readings import WHOLE_RUN, Readings, Trace
from autotune.records.probe import Probe
from autotune.records.study import Method, Request
from autotune.search.steps import stall_period, steady

SURVEY_STEPS = 210
"""Enough to see a pause that comes every hundred steps twice."""
_SURVEY_S = 20.0
_SURVEY_MIN_STEPS = 5
_PRECISION = 0.002


def least_steps(source: str) -> int:
    """The hook cannot time a job's first step, so it gets two figures from three steps."""
    return 1 if source in WHOLE_RUN else 2 if source == "hook" else 3


def survey_is_done(trace: Trace, started_at: float, allowed_s: float) -> bool:
    if len(trace.seconds) < _SURVEY_MIN_STEPS:
        return False
    startup_s = trace.marks[0] - started_at
    enough_s = min(max(_SURVEY_S, startup_s), (allowed_s - startup_s) / 2)
    return len(trace.seconds) >= SURVEY_STEPS or trace.marks[-1] - trace.marks[0] >= enough_s


def choose_method(readings: Readings, request: Request, framework: str | None) -> Method:
    source = readings.best_source(request.step_regex is not None)
    loss_source = readings.best_loss_source()
    if source is None and framework in (None, "none") and not readings.ranks:
        source = "wall"
    if source in WHOLE_RUN:
        return Method(source, 1, loss_source=loss_source, exits=True)
    count = readings.count(source) if source else 0
    if source is None or count < least_steps(source):
        hint = "Check that it matches a line of the log." if source == "regex" else logging_hint(framework)
        by = "--step-regex matched" if source == "regex" else "The baseline gave"
        if failure := readings.failure:  # a pipe may have hidden the exit code
            hint = f"It seems to have failed: {failure.line}"
        raise AutotuneError(f"{by} {count} step times, and at least 3 steps are needed. {hint}")

    trace = readings.trace(source)
    scale = 1.0
    if readings.has_only_rates(source) and trace.pace_s:
        scale = trace.pace_s / median(trace.seconds)
    seconds = trace.seconds[: request.steps or SURVEY_STEPS]
    period = stall_period(seconds)
    steps = request.steps or _steps_needed(seconds, period, trace, readings.started_at or 0)
    exits = steps >= count and not any(end["stopped"] for end in readings.exits)
    return Method(source, min(steps, count), period, scale, loss_source, len(seconds), exits)


def widened(method: Method, probe: Probe, skip: Collection[int]) -> Method:
    """The method for the rest of the study, if a candidate's long launch shows pauses of its own."""
    usual = median(probe.steps_s)
    seconds = [usual if n in skip else s for n, s in enumerate(probe.steps_s[: method.long_steps])]
    later = seconds[probe.warmup_steps :]
    period = stall_period(seconds)
    if period == method.period and not (period is None and max(later) - usual > 0.1 * sum(later)):
        return method
    return replace(method, steps=method.long_steps, period=None if method.period else period)


def _steps_needed(seconds: list[float], period: int | None, trace: Trace, started_at: float) -> int:
    window = steady(seconds, period)
    if window is None:
        return len(seconds)
    startup_s, pace_s = trace.marks[0] - started_at, max(trace.pace_s, 1e-6)
    free = max(1.0, startup_s / 4) / pace_s  # next to nothing beside the launch itself
    affordable = max(3.0, startup_s / 2) / pace_s
    if period:
        wanted = period * max(1, int(affordable / period)) + 2.0
    elif _has_stall(seconds[window.start :]):
        wanted = len(seconds)  # it may come again, at a period that the trace was too short to show
    else:
        precise = window.count * (window.stderr / window.mean / _PRECISION) ** 2
        wanted = max(4, min(max(20, precise), affordable))
    return min(len(seconds), window.start + math.ceil(max(wanted, free)))


def _has_stall(seconds: list[float]) -> bool:
    usual, longest = median(seconds), max(seconds)
    return longest > 4 * usual and longest - usual > 0.02 * sum(seconds)
