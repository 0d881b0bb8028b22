"""A search from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.cli.options import request_of
from autotune.errors import InputError
from autotune.records.preset import Objective, Preset
from autotune.tuning import searching
from autotune.tuning.progress import Progress


def tune(
    command: Sequence[str] = (),
    *,
    model: str | None = None,
    trainer: Mapping[str, object] | None = None,
    study: str | Path | None = None,
    spaces: Sequence[str | Path] = (),
    probes: int | None = None,
    time: str | None = None,
    gpu_hours: float | None = None,
    objective: Objective = "step-time",
    min_gain: str = "0.5%",
    steps: int | None = None,
    step_regex: str | None = None,
    nodes: int = 1,
    gpus_per_node: int | None = None,
    ray_address: str | None = None,
    seed: int = 0,
    allow_writes: Sequence[str | Path] = (),
) -> Preset:
    """Run or continue a search, as `autotune search` does with the options of the same names.

    Progress goes to the logger "autotune". Raises AutotuneError where the command would fail.
    """
    given = dict(locals())
    for name in ("command", "spaces", "allow_writes"):
        if isinstance(given[name], (str, Path)):
            raise InputError(f"{name} takes a list, not one string.")
    given["command"] = [str(word) for word in command]
    given["trainer"] = [f"{key}={value}" for key, value in (trainer or {}).items()]
    return searching.search(request_of(given), Path(study) if study else None, Progress()).preset
