"""Searching, verifying and exporting from Python."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from optuna.samplers import BaseSampler

from autotune.commands.reporting import findings_of
from autotune.commands.search import search
from autotune.commands.verify import MAX_SLOWDOWN, Asked, Verification, verify_each
from autotune.commands.verify import verify as run_verify
from autotune.errors import InputError, suggest
from autotune.masking import mask
from autotune.options import OPTIONS, request_of, share
from autotune.presets.exports.formats import export_preset
from autotune.presets.load import load_preset
from autotune.records.preset import Preset
from autotune.records.probe import Probe
from autotune.report.progress import Progress
from autotune.report.savings import Savings, savings_of
from autotune.study.store import Study


def tune(command: Sequence[str] = (), *, study: str | Path | None = None, **options: Any) -> Preset:
    """Run or continue a search, as `autotune search` does with the options of the same names.

    An option that can be repeated takes a list, as `spaces` does; `trainer` and `facts` take a dict.
    `sampler` may also be any Optuna `BaseSampler`. Progress goes to the logger "autotune". Raises
    AutotuneError where the command would fail.
    """
    options = _checked("tune", "search", command, options)
    sampler = None if isinstance(options.get("sampler"), str) else options.pop("sampler", None)
    if sampler is not None and not isinstance(sampler, BaseSampler):
        raise InputError(f"sampler takes a name or an Optuna sampler, not {sampler!r}.")
    return search(
        request_of(command, options), Path(study) if study else None, Progress(), (), sampler
    ).preset


@overload
def verify(preset: Preset | str | Path, command: Sequence[str] = (), **options: Any) -> Verification: ...
@overload
def verify(preset: list[Any], command: Sequence[str] = (), **options: Any) -> list[Verification]: ...
def verify(
    preset: Preset | str | Path | list[Any],
    command: Sequence[str] = (),
    *,
    study: str | Path | None = None,
    max_slowdown: str | float = MAX_SLOWDOWN,
    **options: Any,
) -> Verification | list[Verification]:
    """Measure a preset against the job without it, as `autotune verify` does with the same options.

    The result's `measured` is a preset with today's verdict and evidence, and `as_data()` gives what `--json`
    prints. A list gives a list, in which one that could not run has an `error`. A single one raises instead.
    """
    options, margin = _checked("verify", "verify", command, options), share(str(max_slowdown), "max_slowdown")
    asked = Asked(command, options, margin, Path(study) if study else None)
    if isinstance(preset, list):
        return list(verify_each(preset, asked, Progress()))
    return run_verify(preset, asked, Progress())


def export(preset: Preset | str | Path, format: str) -> str:
    """Return the text that `autotune export --format` prints. Warnings go to the logger "autotune"."""
    text, warnings = export_preset(_loaded(preset), format)
    for warning in warnings:
        logging.getLogger("autotune").warning("%s", mask(warning))
    return text


def load_probes(study: str | Path) -> list[Probe]:
    """Return a study's probes by number, each with the absolute path of its log. The search may still run."""
    opened = Study.open(Path(study).expanduser().absolute())
    return [replace(probe, log=str(opened.folder / probe.log)) for probe in opened.probes]


def savings(
    study: str | Path, job_steps: int | None = None, gpu_price: float | None = None
) -> Savings | None:
    """Return what a study's confirmed gain saves in a run, or None if that cannot be counted.

    The length of the run and the price of a GPU-hour are the study's own unless they are given.
    """
    given = request_of((), {"job_steps": job_steps, "gpu_price": gpu_price})
    return savings_of(findings_of(Study.open(Path(study).expanduser()), given))


def _loaded(preset: Preset | str | Path) -> Preset:
    return preset if isinstance(preset, Preset) else load_preset(preset)


def _checked(function: str, like: str, command: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a function's options as the command `like` would get them, or raise for one that it lacks."""
    known = [name for name, option in OPTIONS.items() if like in option.commands.split()]
    for name, value in {"command": command, **options}.items():
        if name != "command" and name not in known:
            raise TypeError(f"{function}() has no option {name!r}.{suggest(name, known)}")
        if (name == "command" or OPTIONS[name].type == list[str]) and isinstance(value, (str, Path)):
            raise InputError(f"{name} takes a list, not one string.")
    return {
        name: [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else value
        for name, value in options.items()
    }
