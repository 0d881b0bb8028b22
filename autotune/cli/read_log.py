"""`autotune read-log`"""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer


def read_log(
    file: Annotated[Path, typer.Argument(help="A job's output, plain or gzipped. - is standard input.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the format, unit, values and failure.")
    ] = False,
    step_regex: Annotated[
        str | None, typer.Option(metavar="RE", help="Try a pattern as `search` takes it.")
    ] = None,
) -> None:
    """Show the step times and the failure that autotune sees in a log."""
    from autotune.probe.readers.summary import describe, read_file

    log = read_file(file, step_regex)
    if as_json:
        failure = log.failure.outcome if log.failure else None
        proposed = {"step_regex": log.proposal.pattern} if log.proposal else {}
        head = json.dumps({"format": log.format, "unit": log.unit, "failure": failure, **proposed})
        # In pieces, because a long log has millions of values.
        sys.stdout.write(f'{head[:-1]}, "values": [')
        sys.stdout.writelines(f"{', ' if i else ''}{value!r}" for i, value in enumerate(log.records.values))
        sys.stdout.write("]}\n")
    else:
        print(describe(log))
    if not log.records.values:
        unmatched = "The pattern matches no line. " * bool(step_regex)
        hint = log.proposal or ("" if step_regex else "Give --step-regex for a format of your own.")
        print(f"No step times in {file}. {unmatched}{hint}".rstrip(), file=sys.stderr)
