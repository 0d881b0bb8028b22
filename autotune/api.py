"""A search from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from optuna.samplers import BaseSampler

from autotune.errors import InputError, suggest
from autotune.options import OPTIONS, request_of
from autotune.records.preset import Preset
from autotune.tuning.progress import Progress
from autotune.tuning.search import search


def tune(command: Sequence[str] = (), *, study: str | Path | None = None, **options: Any) -> Preset:
    """Run or continue a search, as `autotune search` does with the options of the same names.

    An option that can be repeated takes a list, as `spaces` does; `trainer` and `facts` take a dict.
    `sampler` may also be any Optuna `BaseSampler`. Progress goes to the logger "autotune". Raises
    AutotuneError where the command would fail.
    """
    for name, value in {"command": command, **options}.items():
        if name != "command" and name not in OPTIONS:
            raise TypeError(f"tune() has no option {name!r}.{suggest(name, OPTIONS)}")
        if (name == "command" or OPTIONS[name].type == list[str]) and isinstance(value, (str, Path)):
            raise InputError(f"{name} takes a list, not one string.")
        if isinstance(value, Mapping):
            options[name] = [f"{key}={item}" for key, item in value.items()]
    sampler = None if isinstance(options.get("sampler"), str) else options.pop("sampler", None)
    if sampler is not None and not isinstance(sampler, BaseSampler):
        raise InputError(f"sampler takes a name or an Optuna sampler, not {sampler!r}.")
    return search(
        request_of(command, options), Path(study) if study else None, Progress(), (), sampler
    ).preset
