"""The layouts that a study launched, each with what was predicted and what was measured."""

from collections.abc import Callable, Sequence
from statistics import median, median_low
from typing import NamedTuple

from autotune.records.forecast import Forecast
from autotune.records.history import counted
from autotune.records.probe import Probe
from autotune.records.study import Setup
from autotune.report import words
from autotune.report.charts import Axis, Chart, Mark, units_for
from autotune.report.findings import OUTCOMES, Findings

_FAR_SLOWER = 1.8
_NEAR_CAPACITY = 0.6  # the GPU's memory is drawn once a layout takes this share of it


class Tried(NamedTuple):
    forecast: Forecast
    kind: str
    """Baseline, winner, other or failed, as the charts mark it."""
    step_s: float | None
    memory_bytes: float | None
    failure: str


def tally(setup: Setup, probes: Sequence[Probe]) -> str:
    """Return a sentence on how many of the search's layouts were launched."""
    launched = [own for f in setup.forecasts[1:] if (own := _launches(f, probes))]
    failed = sum(not any(probe.step_time_s and probe.cost for probe in own) for own in launched)
    total, rest = setup.layout_count, max(setup.layout_count - len(launched), 0)
    failures = f" ({failed} failed)" * bool(failed)
    if not rest:
        return f"Every other layout in the search was launched: {total:,} in all{failures}."
    return (
        f"Of the {total:,} other layouts in the search, {len(launched)} {_were(len(launched))} "
        f"launched{failures} and {rest:,} {_were(rest)} not."
    )


def tried(findings: Findings) -> list[Tried]:
    """Return the layouts that were launched, the fastest first and the failures last."""
    setup, rows = findings.setup, []
    winner = findings.candidate if setup.layout is None else setup.layout
    for forecast in setup.forecasts:
        own = _launches(forecast, findings.probes)
        ran = [probe for probe in own if probe.step_time_s and probe.cost]
        ran = [probe for probe in ran if setup.request.variant(probe) == "usual"] or ran
        if ran:
            kind = "baseline" if not forecast.flags else "winner" if forecast.flags == winner else "other"
            is_gpu = findings.stack.device == "cuda"
            peaks = (probe.gpu_memory_bytes if is_gpu else probe.host_memory_bytes for probe in ran)
            step_s = median_low(probe.step_time_s or 0 for probe in ran)
            rows.append(Tried(forecast, kind, step_s, max(filter(None, peaks), default=None), ""))
        elif own:
            rows.append(Tried(forecast, "failed", None, None, OUTCOMES.get(own[-1].outcome, "Not timed")))
    return sorted(rows, key=lambda row: (row.step_s is None, row.step_s or 0))


def time_against_memory(rows: Sequence[Tried], capacity_gib: float | None) -> Chart | None:
    """What was not measured is placed by its prediction, times the median error of those that were."""
    seconds = _placed(rows, lambda row: (row.step_s, row.forecast.step_s))
    sizes = _placed(rows, lambda row: (row.memory_bytes, row.forecast.memory_bytes))
    points = [
        (row, size, step_s) for row, size, step_s in zip(rows, sizes, seconds, strict=True) if size and step_s
    ]
    if len(points) < 2:
        return None
    widths, heights = [size for _, size, _ in points], [step_s for *_, step_s in points]
    capacity = (capacity_gib or 0) * 2**30
    widths += [capacity] if max(widths) >= _NEAR_CAPACITY * capacity > 0 else []
    (gib, show_size), (unit, show_time) = (
        units_for(max(widths), memory=True),
        units_for(max(heights), memory=False),
    )
    x, y = Axis(size / gib for size in widths), _time_axis(rows, heights, unit)
    chart = Chart(_every_other(x.ticks(x.across, show_size)), y.ticks(y.down, show_time))
    if capacity in widths:
        chart.lines.append(("zero", f"{x.across(capacity / gib)},0 {x.across(capacity / gib)},100"))
    for row, size, step_s in reversed(points):
        measured = f"{words.duration(step_s)}, {words.size(size)}" + " predicted" * (not row.memory_bytes)
        kind = row.kind + " beyond" * (step_s / unit > y.high and not row.failure)
        kind += " hollow" * (not (row.memory_bytes or row.failure))
        title = f"{row.forecast.name}: {row.failure or measured}"
        chart.marks.append(Mark(x.across(size / gib), y.down(step_s / unit), kind, title))
    return chart


def predicted_against_measured(rows: Sequence[Tried]) -> Chart | None:
    points = [(row, row.forecast.step_s, row.step_s) for row in rows if row.forecast.step_s and row.step_s]
    if len(points) < 2:
        return None
    unit, show = units_for(max(max(pair) for _, *pair in points), memory=False)
    x, y = (
        Axis(predicted / unit for _, predicted, _ in points),
        _time_axis(rows, [measured for *_, measured in points], unit),
    )
    chart = Chart(_every_other(x.ticks(x.across, show)), y.ticks(y.down, show))
    if (low := max(x.low, y.low)) < (high := min(x.high, y.high)):
        chart.lines.append(("zero", f"{x.across(low)},{y.down(low)} {x.across(high)},{y.down(high)}"))
    for row, predicted, measured in reversed(points):
        title = f"{row.forecast.name}: {words.duration(measured)}, predicted {words.duration(predicted)}"
        kind = row.kind + " beyond" * (measured / unit > y.high)
        chart.marks.append(Mark(x.across(predicted / unit), y.down(measured / unit), kind, title))
    return chart


def _launches(forecast: Forecast, probes: Sequence[Probe]) -> list[Probe]:
    return [
        probe for probe in counted(probes) if probe.flags == forecast.flags and probe.outcome != "running"
    ]


def _placed(
    rows: Sequence[Tried], read: Callable[[Tried], tuple[float | None, float | None]]
) -> list[float | None]:
    pairs = list(map(read, rows))
    error = median([measured / predicted for measured, predicted in pairs if measured and predicted] or [1])
    return [measured or (predicted and predicted * error) for measured, predicted in pairs]


def _time_axis(rows: Sequence[Tried], seconds: Sequence[float], unit: float) -> Axis:
    """A layout that is far slower than the job's own and than most must not flatten the others."""
    usual = max([median(seconds), *(row.step_s or 0 for row in rows if row.kind == "baseline")])
    return Axis(step_s / unit for step_s in seconds if step_s <= _FAR_SLOWER * usual)


def _every_other(ticks: list[tuple[float, str]]) -> list[tuple[float, str]]:
    """Return few enough labels with a unit to stand side by side on a phone."""
    return ticks[::2] if len(ticks) > 4 else ticks


def _were(count: int) -> str:
    return "was" if count == 1 else "were"
