"""`autotune status`"""

import json
import shutil
import sys
from collections import Counter
from dataclasses import asdict, replace
from typing import Annotated, Any

import typer

from autotune.cli.options import StudyFolder
from autotune.cli.terminal import show

_SHOWN = 40
_FIELDS = (
    "number",
    "phase",
    "flags",
    "outcome",
    "step_time_s",
    "throughput",
    "nodes",
    "reason",
    "slot",
    "round",
    "pair",
    "started_at",
    "duration_s",
    "startup_s",
    "memory_bytes",
)


def status(
    study: StudyFolder,
    as_json: Annotated[bool, typer.Option("--json", help="Print every probe, as JSON.")] = False,
) -> None:
    """Show a study's state and its probes. Works beside a running search."""
    from autotune.cli.closing import closing_lines
    from autotune.cli.screen import new_words, probe_lines
    from autotune.commands.reporting import findings_of
    from autotune.commands.so_far import stored_result, ways_on
    from autotune.records.history import speedup
    from autotune.records.study import Request
    from autotune.report.savings import savings_of
    from autotune.study.store import Study

    opened = Study.open(study)
    findings = findings_of(opened, Request())
    setup, probes, preset = findings.setup, findings.probes, findings.preset
    if as_json:
        rows = [
            {name: getattr(probe, name) for name in _FIELDS}
            | {"work": probe.work and probe.work.amount, "work_unit": probe.work and probe.work.unit}
            | {"log": str((study / probe.log).absolute())}
            for probe in probes
        ]
        summary: dict[str, Any] = {
            "state": opened.state,
            "verdict": preset and preset.verdict,
            "error": setup.error or None,
        }
        summary["savings"] = (saved := savings_of(findings)) and asdict(saved)
        print(json.dumps(summary | {"dropped": setup.dropped, "set_aside": setup.set_aside, "probes": rows}))
        return

    outcomes = Counter(probe.outcome for probe in probes)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    show([f"{study}: {opened.state}. Probes: {tally or 'none'}."])
    if len(probes) > _SHOWN:
        print(f"The last {_SHOWN} (--json has all):")
    explained: set[str] = set()
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    for probe in probes[-_SHOWN:]:
        shown = replace(probe, log=str(study / probe.log))
        lines = probe_lines(shown, speedup(probe, probes, setup.request), width)
        show([*new_words(probe, explained), *lines], indent=5)
    for slot, reason in setup.set_aside.items():
        show([f"Set aside {slot}: {reason}"])
    if preset:
        show(closing_lines(stored_result(opened)))
    elif on_copy := findings.on_copy():
        show([on_copy])
    if setup.error:
        show([setup.error])
    if opened.state in ("interrupted", "failed"):
        show(ways_on(opened))
    elif opened.state == "running" and opened.is_asked_to_stop:
        print("It has been asked to stop, and explores no more.")
