"""`autotune list`"""

import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cli.options import option
from autotune.errors import InputError
from autotune.options import request_of
from autotune.records import units
from autotune.records.study import Request

_FIELDS = "state verdict speedup interval objective probes gpu_hours savings last_probe_at workload error"


def list_studies(
    folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Where to look.")] = Path(),
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    gpu_price: Annotated[
        float | None, option("P", "The price of a GPU-hour, in place of each study's.")
    ] = None,
) -> None:
    """List the studies in or under a folder, and total what they save and what they cost."""
    from autotune.cli.terminal import show, table
    from autotune.study.listing import study_folders

    given = request_of((), {"gpu_price": gpu_price})
    rows = [
        {"study": str(found), **dict.fromkeys(_FIELDS.split()), **_summary(found, given)}
        for found in study_folders(folder)
    ]
    if as_json:
        print(json.dumps(rows, default=asdict))
    elif not rows:
        print(f"There are no studies in or under {folder.absolute()}.")
    else:
        heading = ("Study", "Result", "Gain [95%]", "Saves", "Cost", "Last probe", "Workload")
        print(*table([heading, *map(_cells, rows)], crop=True), sep="\n")
        if totals := list(_totals(rows)):
            show(["", *totals])
        show(row["error"] for row in rows if row["state"] == "unreadable")


def _summary(folder: Path, given: Request) -> dict[str, Any]:
    from autotune.commands.reporting import findings_of
    from autotune.masking import mask_command
    from autotune.records.history import counted, gpu_hours
    from autotune.report.savings import savings_of
    from autotune.study.store import Study

    try:
        findings = findings_of(Study.open(folder), given)
    except InputError as error:  # one damaged study must not hide the others
        return {"state": "unreadable", "error": str(error)}
    setup, probes, preset, evidence = findings.setup, findings.probes, findings.preset, findings.evidence
    return {
        "state": setup.state,
        "verdict": preset and preset.verdict,
        "speedup": evidence.speedup,
        "interval": evidence.interval,
        "objective": setup.request.objective,
        "probes": len(counted(probes)),
        "gpu_hours": gpu_hours(probes),
        "savings": savings_of(findings),
        "last_probe_at": probes[-1].started_at if probes else None,
        "workload": setup.request.model or shlex.join(mask_command(setup.request.command)),
        "error": setup.error or None,
    }


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    from autotune.records.preset import Ratio
    from autotune.report.words import gain

    gained = saves = ""
    if row["speedup"] and row["interval"]:
        percents = (100 * share for share in gain(Ratio(row["speedup"], row["interval"]), row["objective"]))
        gained = "{:.1f}% [{:.1f}, {:.1f}]".format(*percents)
        gained += "" if row["objective"] == "step-time" else f" {row['objective']}"
    if saved := row["savings"]:
        saves = _gpu_hours(saved.gpu_hours.estimate) if saved.gpu_hours else f"{saved.hours.estimate:.3g} h"
    cost = _gpu_hours(row["gpu_hours"]) if row["gpu_hours"] else ""
    cost = cost or (units.counted(row["probes"], "probe") if row["probes"] else "")
    day = f"{datetime.fromtimestamp(row['last_probe_at']):%Y-%m-%d}" if row["last_probe_at"] else ""
    return row["study"], row["verdict"] or row["state"], gained, saves, cost, day, row["workload"] or ""


def _gpu_hours(hours: float) -> str:
    return f"{units.figure(hours)} GPU-h"


def _totals(rows: list[dict[str, Any]]) -> Iterator[str]:
    from autotune.report.savings import total

    saved = [row["savings"] for row in rows if row["savings"] and row["savings"].gpu_hours]
    if spent := sum(row["gpu_hours"] or 0 for row in rows):
        yield f"All searches cost {units.figure(spent)} GPU-hours."
    if saved:
        amount = total([one.gpu_hours for one in saved]).text(" GPU-hours")
        yield f"With {units.counted(len(saved), 'confirmed gain')}, one run of each job saves {amount}."
    if priced := [one.money for one in saved if one.money]:
        whose = "That is" if len(priced) == len(saved) else f"The {len(priced)} with a price:"
        yield f"{whose} worth {total(priced).text()}."
    if on_cpu := [row["savings"].hours for row in rows if row["savings"] and not row["savings"].gpu_hours]:
        yield f"On CPU, one run of each job saves {total(on_cpu).text(' h')}."
    if unknown := sum(row["verdict"] == "improved" and not row["savings"] for row in rows):
        yield f"Not counted: {units.counted(unknown, 'confirmed gain')}. `autotune status STUDY` says why."
