"""Reduces a torch.profiler trace to the time of each part, for GPU kernels and CPU operators alike."""

from __future__ import annotations

import heapq
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, Literal, NamedTuple

from .kernel_names import ALLOCATOR_CALLS, KERNELS, LAUNCH_CALLS, OPERATORS
from .trace_events import TraceError

COMPUTE = ("attention", "norm", "gemm", "other_compute")
# Each instant goes to the first of these that is running. On CPU, a loader's operators are its own.
_ORDER = {
    "cuda": (*COMPUTE, "communication", "copies", "gc", "data", "allocator"),
    "cpu": ("gc", "data", *COMPUTE, "communication"),
}
_RUN = 100_000
_HOUR = 3.6e9


class Reduced(NamedTuple):
    device: Literal["cpu", "cuda"]
    """`cpu` for a trace with no GPU events."""
    seconds: float
    """From the device's first event to its last."""
    parts: dict[str, float]
    """Seconds that add up to `seconds`. `gc`, `data` and `allocator` are left out if no event shows them."""
    hidden_s: float
    """Communication that ran beside another part."""
    steps: int
    """The steps that the profiler marked."""
    untimed: int
    """The events that were passed over, since their time is not a number or was lost."""
    lacks_kernels: bool
    """Whether the host launched kernels, and none was recorded."""


class _Intervals:
    """Kept as sorted runs of packed numbers, so that millions take 16 bytes each."""

    def __init__(self) -> None:
        self._runs: list[tuple[Sequence[float], Sequence[float]]] = []
        self._fresh: list[tuple[float, float]] = []

    def add(self, start: float, end: float) -> None:
        self._fresh.append((start, end))
        if len(self._fresh) >= _RUN:
            self._pack()

    def runs(self, tag: int) -> list[Iterator[tuple[float, float, int]]]:
        self._pack()
        return [zip(starts, ends, repeat(tag)) for starts, ends in self._runs]

    def _pack(self) -> None:
        if self._fresh:
            starts, ends = zip(*sorted(self._fresh))
            self._runs.append((array("d", starts), array("d", ends)))
            self._fresh = []


def reduce_trace(events: Iterable[Any]) -> Reduced:
    found: dict[tuple[str, str], _Intervals] = defaultdict(_Intervals)
    spans = {"cuda": [math.inf, -math.inf], "cpu": [math.inf, -math.inf]}
    steps = untimed = 0
    for place, start, end in _timed(events):
        if not start <= end < start + 24 * _HOUR:
            untimed += 1
            continue
        found[place].add(start, end)
        steps += place[1] == "step"
        if start == end:
            continue
        span = spans[place[0]]
        if start < span[0]:
            span[0] = start
        if end > span[1]:
            span[1] = end
    device: Literal["cpu", "cuda"] = "cuda" if spans["cuda"][0] < spans["cuda"][1] else "cpu"
    first, last = spans[device]
    if not first < last:
        if untimed:
            raise TraceError("has no event whose time is a number")
        raise TraceError("has no GPU kernels or CPU operators, so it is not a trace of torch.profiler")

    order = _ORDER[device]
    places = [("cpu" if part in ("gc", "data", "allocator") else device, part) for part in order]
    covered = [0.0, *_covered([found.get(place) for place in places], first, last)]
    parts = {
        part: max(0.0, covered[n + 1] - covered[n]) / 1e6
        for n, part in enumerate(order)
        if places[n] in found or part not in ("gc", "data", "allocator")
    }
    parts["host"] = max(0.0, last - first - covered[-1]) / 1e6
    communication_s = _covered([found.get((device, "communication"))], first, last)[0] / 1e6
    hidden_s = max(0.0, communication_s - parts["communication"])
    lacks_kernels = ("cpu", "launch") in found and not any(
        ("cuda", part) in found for part in (*COMPUTE, "communication")
    )
    return Reduced(device, (last - first) / 1e6, parts, hidden_s, steps, untimed, lacks_kernels)


def _timed(events: Iterable[Any]) -> Iterator[tuple[tuple[str, str], float, float]]:
    """Yield the place, start and end of each event that counts. A time that is not known is NaN."""
    at_zero, earliest = [], math.inf
    for event in events:
        try:
            place = event["ph"] == "X" and _place(event["cat"], event["name"])
        except (KeyError, TypeError, AttributeError):
            continue
        if not place:
            continue
        try:
            start = float(event["ts"])
            end = start + float(event["dur"])
        except (KeyError, TypeError, ValueError, OverflowError):
            start = end = math.nan
        if start == 0:
            at_zero.append((place, end))
            continue
        if start < earliest:
            earliest = start
        yield place, start, end
    # CUPTI gives 0 for a time that it lost, but a trace may also count from its first event.
    start = math.nan if _HOUR < earliest < math.inf else 0.0
    yield from ((place, start, end) for place, end in at_zero)


def _covered(groups: Sequence[_Intervals | None], first: float, last: float) -> list[float]:
    """Return the time that the first group covers, that the first two cover together, and so on."""
    totals, reach = [0.0] * len(groups), [first] * len(groups)
    runs = [run for tag, group in enumerate(groups) if group for run in group.runs(tag)]
    for start, end, tag in heapq.merge(*runs):
        end = min(end, last)
        for n in range(tag, len(groups)):
            if end <= reach[n] or end <= start:
                break
            totals[n] += end - (start if start > reach[n] else reach[n])
            reach[n] = end
    return totals


@lru_cache(maxsize=2**14)
def _place(category: str, name: str) -> tuple[str, str] | None:
    """Return an event's device and part. Kineto's categories had other names before torch 1.12."""
    category = category.lower()
    if category == "kernel":
        return "cuda", _first_match(KERNELS, name)
    if category in ("gpu_memcpy", "gpu_memset", "memcpy", "memset"):
        return "cuda", "copies"
    if category in ("cpu_op", "user_annotation", "operator"):
        return "cpu", "step" if name.startswith("ProfilerStep#") else _first_match(OPERATORS, name)
    if category in ("cuda_runtime", "cuda_driver", "runtime"):
        calls = (("allocator", ALLOCATOR_CALLS), ("launch", LAUNCH_CALLS))
        return next((("cpu", part) for part, pattern in calls if re.search(pattern, name)), None)
    return ("cpu", "gc") if name == "Python GC" else None


def _first_match(table: Sequence[tuple[str, str]], name: str) -> str:
    return next((part for part, pattern in table if re.search(pattern, name[:2000])), "host")
