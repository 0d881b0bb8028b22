"""`autotune logs`"""

import shutil
import sys
from typing import Annotated

import typer

from autotune.cli.options import StudyFolder
from autotune.errors import InputError


def logs(
    study: StudyFolder,
    number: Annotated[int, typer.Argument(metavar="NUMBER", help="The probe, as `status` numbers it.")],
) -> None:
    """Print one probe's output."""
    from autotune.study.store import Study

    probes = Study.open(study).probes
    if not 0 <= number < len(probes):
        known = f"Its probes are 0 to {len(probes) - 1}." if probes else "It has none yet."
        raise InputError(f"{study} has no probe {number}. {known}")
    path = study / probes[number].log
    try:
        log = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read the log of probe {number}, {path}: {error.strerror}.") from None
    with log:
        shutil.copyfileobj(log, sys.stdout.buffer)
