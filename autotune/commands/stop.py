"""Ending a study's exploring, whether or not its search is running."""

import shlex
import time
from pathlib import Path

from autotune.commands.search import resume
from autotune.commands.so_far import stored_result
from autotune.errors import AutotuneError, InputError, Interrupted
from autotune.records.study import Request
from autotune.report.progress import Progress
from autotune.study.store import Study
from autotune.tuning.budget import AFTER_STOP
from autotune.tuning.result import Result

_POLL_S = 0.5


def stop(folder: Path, given: Request, progress: Progress, wait: bool = True) -> Result | None:
    """Have a study confirm its best candidate and write its preset.

    A running search does that itself, and without `wait` None is returned at once. Otherwise it is done here.
    """
    study = Study.open(folder)
    assert study.setup is not None
    if not study.setup.space:
        raise InputError(f"{folder} holds a verification, which explores nothing. Ctrl-C ends it.")
    if study.state == "finished":
        progress.note("This study had already finished.")
        return stored_result(study)
    if study.state != "running" and study.setup.calibration is None:
        raise InputError(f"{folder} has no finished baseline, so there is nothing to confirm.")
    study.ask_to_stop()
    if study.state != "running":
        try:
            return resume(folder, given, progress)
        except InputError as error:
            error.args = (f"{error}\nThe stop is recorded: wherever this study next runs, it only confirms.",)
            raise
    progress.note(
        "The search will let its running probes finish, and then confirm the best candidate in up to "
        f"{AFTER_STOP} launches."
    )
    if not wait:
        return None
    progress.note("Waiting for it. Ctrl-C here leaves it running.")
    try:
        while (study := Study.open(folder)).state == "running":
            time.sleep(_POLL_S)
    except Interrupted as error:
        error.args = ("No longer waiting. The search still confirms, and writes the preset.",)
        raise
    if study.state != "finished":
        status = shlex.join(["autotune", "status", str(folder)])
        raise AutotuneError(f"The search ended before it had confirmed. See why with: {status}")
    return stored_result(study)
