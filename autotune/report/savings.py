"""What a confirmed gain saves on the real run, beside what the search cost."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.evidence.clock import misfit
from autotune.records import history, units
from autotune.report.findings import Findings

_NOT_SECONDS = ". That takes the printed times for seconds, which the clock denies"


@dataclass(frozen=True)
class Amount:
    estimate: float
    interval: tuple[float, float]
    """The gain's 95% interval, in this unit."""

    def times(self, factor: float) -> "Amount":
        return Amount(self.estimate * factor, (self.interval[0] * factor, self.interval[1] * factor))

    def text(self, unit: str = "") -> str:
        low, high = map(units.figure, self.interval)
        return f"{units.figure(self.estimate)}{unit} (95% interval {low} to {high})"


@dataclass(frozen=True)
class Savings:
    """Those of one run of the job. The cost of the search has not been taken off."""

    job_steps: int
    gpus: int
    hours: Amount
    """How much sooner the run ends."""
    gpu_hours: Amount | None
    """None on CPU."""
    money: Amount | None
    gpu_price: float | None
    search_gpu_hours: float


def why_no_savings(findings: Findings) -> str:
    """Return why a study's result cannot be turned into hours, however long the run is, or "" if it can."""
    setup, evidence = findings.setup, findings.evidence
    if not (findings.verdict().kind == "improved" and evidence.interval and findings.pairs):
        return "no gain is confirmed"
    if setup.workload.proxy:
        return "the gain was measured on a proxy"
    if "step-time" not in setup.request.goal.made_of:
        return f"the study is of {findings.measure}"
    if setup.calibration and setup.calibration.confirming_method.source in ("wall", "nccl-tests"):
        return "the job showed no steps"
    return ""


def savings_of(findings: Findings) -> Savings | None:
    request, evidence = findings.setup.request, findings.evidence
    if why_no_savings(findings) or not (request.job_steps and evidence.speedup and evidence.interval):
        return None
    run_s, delay_s = statistics.geometric_mean(pair.costs[0] for pair in findings.pairs), 0.0
    if not request.goal.times_startup:  # or else the cost is already that of the whole run
        run_s, delay_s = run_s * request.job_steps, _later_start(findings)
    estimate, low, high = (
        (run_s * (1 - 1 / speedup) - delay_s) / 3600 for speedup in (evidence.speedup, *evidence.interval)
    )
    hours, held = Amount(estimate, (low, high)), findings.pairs[0].baseline.gpus
    gpus = min(held, findings.stack.ranks or held)  # a probe holds the whole node, which the job may not
    gpu_hours = hours.times(gpus) if gpus else None
    money = gpu_hours.times(request.gpu_price) if gpu_hours and request.gpu_price else None
    spent = history.gpu_hours(findings.probes)
    return Savings(request.job_steps, gpus, hours, gpu_hours, money, request.gpu_price, spent)


def total(amounts: Sequence[Amount]) -> Amount:
    """Return the sum. Adding the ends gives a wider interval than independent studies would need."""
    lows, highs = zip(*(amount.interval for amount in amounts), strict=True)
    return Amount(sum(amount.estimate for amount in amounts), (sum(lows), sum(highs)))


def balance(findings: Findings) -> list[tuple[str, str]]:
    """Return labelled lines on what the preset saves and on what the search cost."""
    return [*_saved(findings), ("Search cost", _spent(findings))]


def _saved(findings: Findings) -> list[tuple[str, str]]:
    if reason := why_no_savings(findings):
        is_expected = findings.setup.request.job_steps or findings.verdict().kind == "improved"
        return [("Saves", f"not counted, since {reason}")] * bool(is_expected)
    if not (saved := savings_of(findings)):
        return [("Saves", f"to count it: `autotune report {findings.folder} --job-steps N`")]
    run = f"in a run of {saved.job_steps:,} steps"
    doubt = _NOT_SECONDS if misfit(findings.pairs[0].baseline) else ""
    if not saved.gpu_hours:
        in_minutes = abs(saved.hours.estimate) < 1
        time = saved.hours.times(60).text(" min") if in_minutes else saved.hours.text(" h")
        return [("Saves", f"{time} {run}{doubt}")]
    run += f" on {units.counted(saved.gpus, 'GPU')}"
    lines = [("Saves", f"{saved.gpu_hours.text(' GPU-hours')} {run}{doubt}")]
    if saved.money:
        lines.append(("In money", f"{saved.money.text()}, at {saved.gpu_price:g} a GPU-hour"))
    return lines


def _spent(findings: Findings) -> str:
    probes, price = findings.probes, findings.setup.request.gpu_price
    counted, gpu_hours = history.counted(probes), history.gpu_hours(probes)
    amount = units.duration(max((probe.clock_s for probe in probes), default=0))
    if gpu_hours:
        amount = f"{units.figure(gpu_hours)} GPU-hours"
        amount += f" (worth {units.figure(gpu_hours * price)})" if price else ""
    text = f"{amount} for {units.counted(len(counted), 'probe')}"
    if on_copy := sum(probe.phase == "screen" for probe in counted):
        text += f" ({on_copy} on the small copy)"
    if findings.evidence.payback_hours and not why_no_savings(findings):
        text += f", won back in {units.duration(findings.evidence.payback_hours * 3600)} of training"
    return text


def _later_start(findings: Findings) -> float:
    """Return the seconds that the preset adds to the start-up, if it was shown to add any."""
    ratio = findings.evidence.others.get("startup")
    if not (ratio and ratio.interval and ratio.interval[1] < 1):
        return 0.0
    startup_s = statistics.fmean(pair.baseline.startup_s or 0 for pair in findings.pairs)
    return startup_s * (1 / ratio.estimate - 1)
