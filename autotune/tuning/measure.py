"""The figures of a probe, from its readings."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from statistics import fmean

from autotune.probe.readings import WHOLE_RUN, Readings, Trace
from autotune.records.preset import Objective
from autotune.records.probe import Probe
from autotune.records.study import Method, Request
from autotune.search.steps import steady
from autotune.tuning.collection import Collection

DEFAULT_JOB_STEPS = 1000
_LEAST_GROWTH_BYTES = 8 * 2**20


def measure(
    probe: Probe, readings: Readings, method: Method, steps: int, collection: Collection | None
) -> Probe:
    """Only the first `steps` count, so that the result does not depend on how soon the job stopped."""
    trace = readings.trace(method.source, method.scale)
    hooked = readings.slowest_steps()
    latest = [rank.steps[-1] for rank in readings.ranks]
    host_peaks = [step["host_peak"] for step in latest] or [end["host_peak"] for end in readings.exits]
    kept = max(steps, 1000)
    probe = replace(
        probe,
        steps_s=tuple(trace.seconds[:kept]),
        losses=tuple(x if math.isfinite(x) else None for x in readings.losses(method.loss_source)[:kept]),
        gpu_memory_bytes=max((step["gpu_peak"] for step in latest if "gpu_peak" in step), default=None),
        allocator_retries=max((step["retries"] for step in latest if "retries" in step), default=None),
        host_memory_bytes=max(host_peaks, default=0) or None,
    )
    if method.source in WHOLE_RUN:
        whole = trace.seconds[0] if trace.seconds else None
        return replace(
            probe, step_time_s=whole, startup_s=max((e["wall_s"] for e in readings.exits), default=None)
        )

    skip, charge = collection.charge(hooked) if collection else ([], 0.0)
    per_record = 1 if method.source == "hook" else max(1, round(len(hooked) / max(1, len(trace.seconds))))
    if method.source != "hook":  # the job may print before its optimizer steps, or after
        skip = [index // per_record + later for index in skip for later in (0, 1)]
    period = method.period or (collection.period if collection and not collection.points else None)
    window = steady(trace.seconds[:steps], period, skip)
    if window is None:
        return probe
    first = window.start * per_record
    gc_s = [step["gc_s"] for n, step in enumerate(hooked[1:]) if n >= first and n // per_record not in skip]
    never_collects = not collection and any(not process.gc_enabled for process in readings.witnesses)
    least = _LEAST_GROWTH_BYTES // (8 if never_collects and not any(gc_s) else 1)
    return replace(
        probe,
        step_time_s=window.mean + charge,
        warmup_steps=window.start,
        startup_s=_startup(trace, window.start, readings.started_at or probe.started_at),
        gc_s=fmean(gc_s) + charge if gc_s else None,
        host_growth_bytes=max(
            (_growth(series, first, collection, least) for series in readings.resident(method.source)),
            default=None,
        ),
    )


def value(probe: Probe, objective: Objective, request: Request) -> float | None:
    if objective == "memory":
        return probe.memory_bytes
    if objective == "startup":
        return probe.startup_s
    if objective == "job-time" and probe.startup_s and probe.step_time_s:
        return probe.startup_s + (request.job_steps or DEFAULT_JOB_STEPS) * probe.step_time_s
    return probe.step_time_s


def _startup(trace: Trace, warmup: int, started_at: float) -> float:
    """To the first steady step, less the ordinary work of the warm-up steps.

    Otherwise one step more or less of detected warm-up would pass for a change in start-up.
    """
    at = min(warmup, len(trace.marks) - 1)
    return max(trace.marks[at] - at * trace.pace_s, trace.marks[0], started_at + 1e-3) - started_at


def _growth(
    series: Sequence[tuple[float, int]], first: int, collection: Collection | None, least: int
) -> float:
    """Bytes a step by which host memory keeps growing. Garbage counts if too much piles up before it goes."""
    points = [point for point in series if point[0] >= first]
    peaks = list(
        zip((step for step, _ in points), accumulate((size for _, size in points), max), strict=True)
    )
    if not (collection and collection.points):
        return _steady_rise(peaks[len(peaks) // 3 :], least)
    middle = collection.points[-1]
    piling = _steady_rise([point for point in peaks if point[0] < middle], least)
    too_much = piling and piling * (collection.period or middle) > max(128 * 2**20, peaks[0][1] / 10)
    return piling if too_much else _steady_rise([point for point in peaks if point[0] >= middle], least)


def _steady_rise(points: Sequence[tuple[float, int]], least: int) -> float:
    if len(points) < 5:
        return 0.0
    marks = [points[(len(points) - 1) * quarter // 4] for quarter in range(5)]
    total = marks[-1][1] - marks[0][1]
    if total < least or any(after[1] - before[1] < total / 10 for before, after in pairwise(marks)):
        return 0.0
    return total / (marks[-1][0] - marks[0][0])
