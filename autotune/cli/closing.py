"""The result of a search or a verification, as it is printed."""

from collections.abc import Iterable, Iterator, Sequence

from autotune.cli.terminal import Whole, table
from autotune.commands.verify import DEFAULT_PROBES, Verification
from autotune.records import units
from autotune.records.objective import OBJECTIVES, ObjectiveName
from autotune.records.preset import Evidence, Preset, Ratio
from autotune.report import answer, words
from autotune.report.findings import Findings
from autotune.report.savings import balance
from autotune.study.store import Study
from autotune.tuning.result import Result

_STATUSES = {"no_gain": "no longer gains", "slower": "job is slower"}


def closing_lines(result: Result) -> Iterator[str]:
    """Yield the gain, the settings and the next command, and then what stands behind them."""
    study, preset = Study.open(result.folder), result.preset
    assert study.setup is not None
    findings = Findings(study.setup, study.probes, preset, result.folder)
    evidence = findings.evidence
    yield from ("", evidence.summary)
    if settings := answer.block(preset):
        yield from ("", *map(Whole, settings))
    if onward := answer.next_command(findings, result.settle_with):
        yield from ("", Whole(": ".join(onward)))
    yield ""
    if preset.verdict != "improved" and evidence.speedup:
        yield _row("Candidate", _gain(Ratio(evidence.speedup, evidence.interval), evidence.objective))
    for name, text in findings.figures():
        yield _row(name, text.replace("\N{RIGHTWARDS ARROW}", "->"))
    yield from _rows("Also", _others(evidence))
    for name, text in balance(findings):
        yield _row(name, text)
    yield from _rows("Each flag", _flags(findings))
    yield _row("Files", f"{study.preset_path}, {study.report_path}")
    if notes := [*evidence.why, *filter(None, [findings.on_copy()])]:
        yield from ("", *notes)
    yield from _caveats(preset, evidence)


def _flags(findings: Findings) -> Iterator[str]:
    """Yield what each flag is worth, where that is known, and what could stand in for it."""
    for row in findings.flags():
        worth = (
            [_gain(row.ratio, findings.objective) + ", estimated" * (not row.measured)] if row.ratio else []
        )
        if said := worth + [f"or instead {', '.join(row.alternatives)}"] * bool(row.alternatives):
            yield words.safe(f"{row.setting}: {'; '.join(said)}")


def _gain(ratio: Ratio, objective: ObjectiveName) -> str:
    if not ratio.is_measurable:
        return "not measurable at this noise"
    gain, span = words.gain_text(ratio, objective)
    return f"{gain} ({span or 'no interval'})".replace("\N{MINUS SIGN}", "-")


def verification_lines(one: Verification, lead: str = "") -> Iterator[str]:
    preset, then = one.measured, one.original
    evidence = preset.evidence or Evidence()
    summary = evidence.summary.replace("Keep your defaults", "The preset does not gain here")
    yield from ("", lead + (summary if preset.verdict else "The study kept the job's defaults."))
    if one.is_slower and one.slowdown:
        yield f"The job has become slower than when it was tuned: {_change(one.slowdown)} in step time."
    yield ""
    if evidence.speedup and evidence.interval:
        yield _row("Gain", _gain(Ratio(evidence.speedup, evidence.interval), evidence.objective))
    if then and then.speedup and preset.verdict:
        yield _row("Originally", _gain(Ratio(then.speedup, then.interval), then.objective))
    if one.step_time_s:
        earlier = one.original_step_time_s
        since = f", and {units.duration(earlier, 4)} when tuned" if earlier else ""
        yield _row("Step time", units.duration(one.step_time_s, 4) + since)
    if one.slowdown:
        yield _row("Since then", f"{_change(one.slowdown)} for the same work")
    if evidence.throughput:
        before, after = (units.rate(rate, evidence.work_unit) for rate in evidence.throughput)
        yield _row("Throughput", f"{after}, against the baseline's {before}")
    if evidence.mfu:
        against = f", against the baseline's {evidence.mfu[0]:.1%}" * (len(evidence.mfu) > 1)
        yield _row("MFU", f"{evidence.mfu[-1]:.1%} of the dense bf16 peak{against}")
    yield from _rows("Also", _others(evidence))
    yield from _rows("Put back", (units.assignment(*line) for line in one.put_back.items()))
    yield from _rows(
        "Job lacks", (name for name in preset.flags if one.put_back and name not in one.put_back)
    )
    yield from _rows("Stack", one.changes)
    yield from _rows("Dead lines", (f"{name}: {reason}" for name, reason in one.dead.items()))
    yield from _caveats(preset, evidence)
    if preset.verdict == "unconfirmed" and preset.flags and not one.unseen:
        yield f"\nTo settle it, repeat this with --probes {max(DEFAULT_PROBES, 2 * evidence.probes + 1)}."


def summary_table(done: Sequence[Verification]) -> Iterator[str]:
    lines = [["Preset", "Result", "Gain", "Step time since tuned", "Changed"]]
    for one in done:
        evidence = one.measured.evidence or Evidence()
        gain = "-"
        if evidence.speedup and (ratio := Ratio(evidence.speedup, evidence.interval)).is_measurable:
            estimate, *ends = words.gain(ratio, evidence.objective)
            gain = f"{estimate:.1%}" + (" [{:.1%}, {:.1%}]".format(*ends) if ends else "")
        changed = ", ".join(change.partition(" was ")[0] for change in one.changes)
        status = _STATUSES.get(one.status, one.status.replace("_", " "))
        lines.append([one.source, status, gain, _change(one.slowdown) if one.slowdown else "-", changed])
    return table(lines)


def _others(evidence: Evidence) -> list[str]:
    """Return the clear changes in what was not tuned."""
    return [
        _gain(ratio, objective)
        for objective in OBJECTIVES
        if (ratio := evidence.others.get(objective)) and ratio.interval
        if not ratio.interval[0] <= 1 <= ratio.interval[1]
    ]


def _caveats(preset: Preset, evidence: Evidence) -> Iterator[str]:
    notes = [*(preset.workload.get("notes", ()) if preset.workload.get("proxy") else ()), *evidence.caveats]
    yield from ("", *notes) if notes else ()


def _change(ratio: Ratio) -> str:
    if not ratio.is_measurable:
        return "not measurable at this noise"
    bounds = f" [{ratio.interval[0] - 1:+.1%}, {ratio.interval[1] - 1:+.1%}]" if ratio.interval else ""
    return f"{ratio.estimate - 1:+.1%}{bounds}"


def _rows(name: str, texts: Iterable[str]) -> Iterator[str]:
    return (_row("" if position else name, text) for position, text in enumerate(texts))


def _row(name: str, text: str) -> str:
    return f"  {name:<13} {text}"
