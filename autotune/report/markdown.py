"""The short report, for the description of a pull request."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from autotune.records.preset import Preset
from autotune.records.probe import Probe
from autotune.records.study import Setup
from autotune.report import answer, words
from autotune.report.findings import Findings
from autotune.report.savings import balance


def render_markdown(
    setup: Setup,
    probes: Sequence[Probe],
    preset: Preset | None,
    folder: Path = Path("STUDY"),
    settle_with: str | None = None,
) -> str:
    findings = Findings(setup, probes, preset, folder)
    verdict, name = findings.verdict(), findings.candidate_name
    blocks = [f"## {_code(findings.title())}: {verdict.headline}"]
    blocks += [f"**{verdict.lead}.**" if verdict.lead else "", _prose(verdict.summary)]
    if preset and (settings := answer.block(preset)):
        blocks.append(_fenced("\n".join(settings), "sh"))
    if onward := answer.next_command(findings, settle_with):
        blocks += [f"{onward[0]}:", _fenced(onward[1], "sh")]
    blocks.append(_fenced(setup.error, "text") if setup.error else "")
    rows = [*findings.figures(), *balance(findings)]
    blocks.append("\n".join(f"- **{label}:** {_prose(text)}" for label, text in rows))
    blocks += map(_prose, (*findings.evidence.why, findings.on_copy()))
    blocks += [f"> {_prose(warning)}" for warning in findings.warnings()]

    worth = [
        (_code(row.setting), gain + " (estimated)" * (not row.measured), span)
        for row in findings.flags()
        if row.ratio
        for gain, span in [words.gain_text(row.ratio, findings.objective)]
    ]
    blocks.append(_table(("Flag", "Its own gain", "95% interval"), worth))
    compared = [
        row
        for row in reversed(findings.comparisons())
        if row.candidate and (row.change or row.baseline != row.candidate)
    ]
    blocks.append(_table(("", "Baseline", name, "Change", "95% interval"), compared))

    facts = {
        "Failed probes": [f"{row.outcome} {len(row.probes)}" for row in findings.failures()],
        "Stack": [f"{label} {_code(value)}" for label, value in findings.stack_rows()],
    }
    blocks.append("\n".join(f"- **{label}:** {' · '.join(items)}" for label, items in facts.items() if items))
    blocks += ["To reproduce:", _fenced(findings.reproduce(), "sh")]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        " | ".join(cell.replace("|", r"\|") for cell in row) for row in (head, ["---"] * len(head), *rows)
    ]
    return "\n".join(f"| {line} |" for line in lines) if len(lines) > 2 else ""


def _prose(text: str) -> str:
    parts = " ".join(words.safe(text).split()).split("`")
    if len(parts) % 2 == 0:
        parts = ["`".join(parts)]
    prose = "".join(_code(part) if i % 2 else _escaped(part) for i, part in enumerate(parts))
    return re.sub(r"^(\d*)([-+=]|[.)](?= ))", r"\1\\\2", prose)  # would start a list


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#~|$@]|:(?=//)", r"\\\g<0>", text)


def _code(text: str) -> str:
    text = re.sub(r"\s", " ", words.safe(text))
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or text != text.strip() or not text else f"`{text}`"


def _fenced(text: str, language: str) -> str:
    text = words.safe(text)
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
