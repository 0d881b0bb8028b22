"""The geometry of the page's charts, in percent of the plot, so that text keeps its size at any width."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autotune.records.objective import OBJECTIVES, ObjectiveName
from autotune.records.preset import Ratio
from autotune.records.probe import FAILED, Probe
from autotune.records.units import counted
from autotune.report import words
from autotune.report.findings import Findings

_TRACE_POINTS = 600
_LEADERS = 4
STALL = 1.5
"""A steady step counts as a stall if it takes this many times the median."""


class Mark(NamedTuple):
    x: float
    y: float
    kind: str
    title: str


@dataclass
class Chart:
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    marks: list[Mark] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each with its kind and its points."""
    shaded: float = 0.0
    """How far from the left the warm-up reaches."""


class StepChart(NamedTuple):
    name: str
    kind: str
    caption: str
    chart: Chart


class Bar(NamedTuple):
    zero: float
    estimate: float
    low: float
    high: float


class Axis:
    """A range widened to round numbers. What lies outside it is drawn on its edge."""

    def __init__(self, values: Iterable[float], *, whole: bool = False) -> None:
        low, high = min(values := list(values)), max(values)
        if high - low <= 1e-9 * abs(high):
            low, high = (
                (low, low + 1) if whole else (low - (abs(low) or 1) / 100, high + (abs(high) or 1) / 100)
            )
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 5.5)
        self._step = max(step, 1) if whole else step
        self.low = low if whole else math.floor(low / self._step) * self._step
        self.high = high if whole else math.ceil(high / self._step) * self._step

    def across(self, value: float) -> float:
        return round(min(max((value - self.low) / (self.high - self.low), 0), 1) * 100, 2)

    def down(self, value: float) -> float:
        return round(100 - self.across(value), 2)

    def ticks(self, place: Callable[[float], float], show: Callable[[float], str]) -> list[tuple[float, str]]:
        first, last = math.ceil(self.low / self._step - 1e-6), math.floor(self.high / self._step + 1e-6)
        return [(place(i * self._step), show(i * self._step)) for i in range(first, last + 1)]


def confirmation(findings: Findings) -> Chart | None:
    if not (pairs := findings.pairs):
        return None
    scale, show = units_for(max(pairs[0].costs), memory=OBJECTIVES[findings.objective].is_memory)
    y = Axis(cost / scale for pair in pairs for cost in pair.costs)
    chart = Chart([], y.ticks(y.down, show))
    for index, pair in enumerate(pairs):
        x = round((index + 0.5) / len(pairs) * 100, 2)
        chart.x_ticks.append((x, str(index + 1)))
        ends = [y.down(cost / scale) for cost in pair.costs]
        chart.lines.append(("link", f"{x},{ends[0]} {x},{ends[1]}"))
        for probe, end, kind in zip(pair[:2], ends, ("baseline", "winner"), strict=True):
            chart.marks.append(Mark(x, end, kind, f"Probe {probe.number}"))
    return chart


def progress(findings: Findings) -> Chart | None:
    """Each probe against the baselines of its own slot, since slots differ by more than flags do."""
    known = findings.changes()
    changes = [(probe, known[probe.number] * 100) for probe in findings.probes if probe.number in known]
    if not changes:
        return None

    # A few very slow probes must not flatten the differences that matter.
    ordered = sorted(change for _, change in changes)
    top = min(ordered[-1], max(ordered[len(ordered) * 3 // 4] * 2, -ordered[0], 5))
    x, y = Axis((p.number for p in findings.probes), whole=True), Axis([ordered[0], top, 0.5, -0.5])
    chart = Chart(x.ticks(x.across, "{:.0f}".format), y.ticks(y.down, _signed))
    chart.lines.append(("zero", f"0,{y.down(0)} 100,{y.down(0)}"))
    for probe, change in changes:
        kind = "baseline" if findings.is_baseline(probe) else "other"
        kind = "winner" if kind == "other" and probe.flags == findings.candidate else kind
        kind += " beyond" * (change > y.high) + " hollow" * (probe.phase == "screen")
        title = _named(probe, words.percent(change / 100))
        chart.marks.append(Mark(x.across(probe.number), y.down(change), kind, title))
    for probe in findings.probes:
        if probe.outcome in (*FAILED, "not_applied"):
            chart.marks.append(Mark(x.across(probe.number), -7, "failed", _named(probe, probe.outcome)))
    return chart


def leaders(findings: Findings) -> list[tuple[Probe, float]]:
    """The lowest dots of the search, each configuration once: those of the real job, and then the copy's."""
    changes = findings.changes()
    best: dict[object, Probe] = {}
    searched = (p for p in findings.probes if p.number in changes and p.phase != "confirm")
    for probe in sorted(searched, key=lambda probe: changes[probe.number]):
        if not findings.is_baseline(probe):
            best.setdefault((probe.phase == "screen", frozenset(probe.flags.items())), probe)
    sides = ([p for p in best.values() if (p.phase == "screen") == on_copy] for on_copy in (False, True))
    return [(probe, changes[probe.number]) for side in sides for probe in side[:_LEADERS]]


def _named(probe: Probe, result: str) -> str:
    where = "on the small copy" if probe.phase == "screen" else probe.phase
    return "\n".join(
        [f"Probe {probe.number} ({where}): {result}", *(words.settings(probe.flags) or ["baseline"])]
    )


def traces(findings: Findings) -> list[StepChart]:
    """The median launch of each side, on the same axes."""
    shown = []
    names = (("Baseline", "baseline"), (findings.candidate_name, "winner"))
    for (name, kind), side in zip(names, findings.sides(), strict=True):
        if launches := sorted((p for p in side if len(p.steps_s) > 1), key=lambda p: p.step_time_s or 0):
            shown.append((name, kind, launches[len(launches) // 2]))
    if not shown:
        return []
    top = max(max(_steady(probe)) for _, _, probe in shown)
    scale, show = units_for(top, memory=False)
    x, y = (
        Axis([1, *(len(probe.steps_s) for _, _, probe in shown)], whole=True),
        Axis([0, top / scale * 1.05]),
    )
    result = []
    for name, kind, probe in shown:
        chart = Chart(x.ticks(x.across, "{:.0f}".format), y.ticks(y.down, show))
        chart.shaded = x.across(probe.warmup_steps + 0.5)
        limit = STALL * statistics.median(steady := _steady(probe))
        steps = _thinned(probe.steps_s)
        chart.lines.append((kind, " ".join(f"{x.across(i + 1)},{y.down(s / scale)}" for i, s in steps)))
        for index, seconds in steps:
            if index >= probe.warmup_steps and seconds > limit:
                title = f"Step {index + 1}: {words.duration(seconds)}"
                chart.marks.append(Mark(x.across(index + 1), y.down(seconds / scale), "stall", title))
        stalls = [seconds for seconds in steady if seconds > limit]
        caption = f"probe {probe.number}, mean {words.duration(statistics.fmean(steady))}, "
        if stalls:
            lost = (sum(stalls) - len(stalls) * limit / STALL) / sum(steady)
            caption += f"{counted(len(stalls), 'stall')} costing {lost:.1%} of the time"
        else:
            caption += "no stalls"
        result.append(StepChart(name, kind, caption, chart))
    return result


def bars(ratios: Sequence[Ratio | None], objective: ObjectiveName) -> list[Bar | None]:
    """Gains with their intervals, on one scale that includes "no effect"."""
    gains = [words.gain(ratio, objective) if ratio else () for ratio in ratios]
    axis = Axis([0, *(end for gain in gains for end in gain)])
    return [Bar(*map(axis.across, (0, g[0], *(g[1:] or g * 2)))) if g else None for g in gains]


def _steady(probe: Probe) -> Sequence[float]:
    return probe.steps_s[probe.warmup_steps :] or probe.steps_s


def _thinned(steps: Sequence[float]) -> list[tuple[int, float]]:
    """The quickest and the slowest step of each stretch, so that no stall is lost."""
    width, kept = math.ceil(2 * len(steps) / _TRACE_POINTS), set()
    for start in range(0, len(steps), width):
        stretch = range(start, min(start + width, len(steps)))
        kept |= {min(stretch, key=steps.__getitem__), max(stretch, key=steps.__getitem__)}
    return [(index, steps[index]) for index in sorted(kept)]


def units_for(largest: float, *, memory: bool) -> tuple[float, Callable[[float], str]]:
    if memory:
        scale, unit = (2.0**30, "GiB") if largest >= 2**30 else (2.0**20, "MiB")
    else:
        scale, unit = (1.0, "s") if largest >= 1 else (1e-3, "ms")
    return scale, lambda value: f"{value:.6g} {unit}"


def _signed(percent: float) -> str:
    return f"{percent:+.6g}%".replace("-", "\N{MINUS SIGN}") if percent else "0"
