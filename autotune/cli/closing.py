"""The result of a search or a verification, as it is printed."""

from collections.abc import Iterable, Iterator

from autotune.cli.terminal import Whole
from autotune.commands.verify import DEFAULT_PROBES, Verification
from autotune.records import units
from autotune.records.objective import OBJECTIVES, ObjectiveName
from autotune.records.preset import Evidence, Preset, Ratio
from autotune.report import answer, words
from autotune.report.findings import Findings
from autotune.report.savings import balance
from autotune.study.store import Study
from autotune.tuning.result import Result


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
    others = [
        _gain(ratio, objective)
        for objective in OBJECTIVES
        if (ratio := evidence.others.get(objective)) and ratio.interval
        if not ratio.interval[0] <= 1 <= ratio.interval[1]
    ]
    yield from _rows("Also", others)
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


def verification_lines(verification: Verification) -> Iterator[str]:
    preset = verification.measured
    evidence = preset.evidence or Evidence()
    yield from ("", evidence.summary.replace("Keep your defaults", "The preset does not gain here"), "")
    figures = list(_figures(preset, evidence))
    if (then := verification.original) and then.speedup:
        other = f", in {OBJECTIVES[then.objective].quantity}" * (then.objective != evidence.objective)
        original = _row("Originally", units.speedup(then.speedup, then.interval) + other)
        figures.insert(1 if evidence.interval else 0, original)
    yield from figures
    for position, change in enumerate(verification.changes):
        yield _row("" if position else "Stack", change)
    for position, (name, reason) in enumerate(verification.dead.items()):
        yield _row("" if position else "Dead lines", f"{name}: {reason}")
    yield from _caveats(preset, evidence)
    if preset.verdict == "unconfirmed" and preset.flags:
        yield f"\nTo settle it, repeat this with --probes {max(DEFAULT_PROBES, 2 * evidence.probes + 1)}."


def _figures(preset: Preset, evidence: Evidence) -> Iterator[str]:
    if evidence.speedup and evidence.interval:
        name = "Memory ratio" if OBJECTIVES[evidence.objective].is_memory else "Speed-up"
        whose = ", for the best candidate" if preset.verdict == "no_gain" else ""
        yield _row(name, units.speedup(evidence.speedup, evidence.interval) + whose)
    if evidence.throughput:
        before, after = (units.rate(rate, evidence.work_unit) for rate in evidence.throughput)
        yield _row("Throughput", f"{after}, against the baseline's {before}")
    if evidence.mfu:
        against = f", against the baseline's {evidence.mfu[0]:.1%}" * (len(evidence.mfu) > 1)
        yield _row("MFU", f"{evidence.mfu[-1]:.1%} of the dense bf16 peak{against}")
    for objective, other in OBJECTIVES.items():
        if (ratio := evidence.others.get(objective)) and ratio.interval:
            inverse = Ratio(1 / ratio.estimate, (1 / ratio.interval[1], 1 / ratio.interval[0]))
            yield _row(other.quantity.capitalize(), _change(inverse))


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
