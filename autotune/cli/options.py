"""Options that several commands share, and the reading of their values."""

import math
import os
import re
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from autotune.errors import InputError, suggest

if TYPE_CHECKING:
    from autotune.records.study import Budget, Request


def option(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, **limits)


Command = Annotated[
    list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Your own job.", show_default=False)
]
Model = Annotated[str | None, option("NAME", "Time the built-in trainer: llama2-70b, or a config.json.")]
Trainer = Annotated[list[str] | None, option("KEY=VALUE", "An option of the built-in trainer, such as tp=4.")]
Spaces = Annotated[
    list[str] | None,
    option("FILE|NAME", "The flags to search. Repeatable. Default: the catalogue.", "--space"),
]
Probes = Annotated[int | None, option("N", "The most launches, in total.", min=1)]
Time = Annotated[str | None, option("2h", "The most active time, in total. Default: 1h, or 5m on CPU.")]
GpuHours = Annotated[float | None, option("H", "The most GPU-hours, in total.")]
Objective = Annotated[str | None, option("NAME", "What to lower: step-time, startup, memory or job-time.")]
JobSteps = Annotated[int | None, option("N", "The steps of the job, for job-time. Default: 1000.", min=1)]
MinGain = Annotated[str | None, option("0.5%", "The least gain worth having.")]
Steps = Annotated[int | None, option("N", "Steps a probe. Default: chosen from the baseline.", min=3)]
Timeout = Annotated[str | None, option("10m", "The longest probe. Default: from the baseline's pace.")]
StepRegex = Annotated[str | None, option("RE", "Read step times from the output: one group, in seconds.")]
Framework = Annotated[str | None, option("NAME", "The job's framework, if it is not detected; or none.")]
Facts = Annotated[list[str] | None, option("NAME=VALUE", "A fact about the job, such as tp=4.", "--fact")]
AllowWrites = Annotated[
    list[str] | None, option("PATH", "Let probes change this existing file or folder. Repeatable.")
]
Nodes = Annotated[int | None, option("N", "Nodes a probe.", min=1)]
GpusPerNode = Annotated[int | None, option("G", "GPUs a node. Default: all.", min=0)]
Executor = Annotated[str | None, option("local|ray", "Where probes run.")]
RayAddress = Annotated[str | None, option("ADDRESS", "The Ray cluster. Default: one started for the search.")]

_DURATION_PART = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(d|h|m|s)[a-z]*\s*")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def request_of(given: dict[str, Any]) -> "Request":
    """From options by their Python names. None leaves the default."""
    from autotune.flags.stacks import parse_facts
    from autotune.records import preset
    from autotune.records.study import Request

    readers: dict[str, tuple[str, Any]] = {
        "command": ("command", tuple),
        "spaces": ("spaces", lambda paths: tuple(map(str, paths))),
        "warm_start": ("warm_starts", lambda paths: tuple(map(str, paths))),
        "allow_writes": ("allow_writes", absolute_paths),
        "trainer": ("trainer", _pairs),
        "facts": ("facts", parse_facts),
        "probe_args": ("probe_args", _words),
        "timeout": ("timeout_s", lambda text: seconds(text, "--timeout")),
        "cluster_wait": ("cluster_wait_s", lambda text: seconds(text, "--cluster-wait")),
        "min_gain": ("min_gain", lambda text: share(text, "--min-gain")),
        "speed_margin": ("speed_margin", lambda text: share(text, "--speed-margin")),
        "memory_margin": ("memory_margin", lambda text: share(text, "--memory-margin")),
        "objective": ("objective", lambda text: _choice(text, "--objective", get_args(preset.Objective))),
        "caches": ("caches", lambda text: _choice(text, "--caches", ("cold", "warm"))),
        "executor": ("executor", lambda text: _choice(text, "--executor", ("local", "ray"))),
    }
    fields: dict[str, Any] = {
        "budget": budget_of(given.get("probes"), given.get("time"), given.get("gpu_hours"))
    }
    for name, value in given.items():
        field, read = readers.get(name, (name, lambda same: same))
        if value is not None and field in Request.__dataclass_fields__:
            fields[field] = read(value)
    request = Request(**fields)
    if given.get("executor") == "local" and request.ray_address:
        raise InputError("--ray-address needs --executor ray.")
    return request


def budget_of(probes: int | None, time: str | None, gpu_hours: float | None) -> "Budget":
    from autotune.records.study import Budget

    if gpu_hours is not None and not 0 < gpu_hours < math.inf:
        raise InputError(f"--gpu-hours must be a positive number, not {gpu_hours:g}.")
    return Budget(probes, None if time is None else seconds(time, "--time"), gpu_hours)


def seconds(text: str, option: str) -> float:
    """`90s`, `10m`, `1h30m` or `1:30:00`. A bare number is refused: Slurm reads minutes, others seconds."""
    text = text.strip().lower()
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        total = sum(
            float(part or 0) * unit for part, unit in zip(clock.groups(), _SECONDS.values(), strict=True)
        )
    elif not _DURATION_PART.sub("", text) and not re.search(r"ms|milli|mo", text):
        total = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    else:
        total = 0
    if not 0 < total < math.inf:
        raise InputError(
            f"{option} takes a positive time with its unit, such as 90s, 10m or 2h, not {text!r}."
        )
    return total


def share(text: str, option: str) -> float:
    """`0.5%` or `0.005`. A bare 0.5 is likelier a slip than a half, so it is refused."""
    number, percent, rest = text.strip().partition("%")
    try:
        value = float(number) / (100 if percent else 1)
    except ValueError:
        value = math.nan
    if rest or not 0 <= value < (1 if percent else 0.1):
        raise InputError(f"{option} takes a percentage such as 0.5%, not {text!r}.")
    return value


def absolute_paths(paths: Sequence[str]) -> tuple[str, ...]:
    if "" in paths:  # as from a variable that is not set; it would stand for the whole working folder
        raise InputError("--allow-writes takes a path, and was given an empty one.")
    return tuple(os.path.abspath(os.path.expanduser(path)) for path in paths)


def _choice(text: str, option: str, valid: Sequence[str]) -> str:
    if text not in valid:
        raise InputError(f"Unknown {option} {text!r}.{suggest(text, valid)}")
    return text


def _pairs(items: Sequence[str]) -> dict[str, str]:
    pairs = [item.partition("=") for item in items]
    for key, equals, _ in pairs:
        if not equals:
            raise InputError(f"--trainer takes KEY=VALUE, not {key!r}.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise InputError(f"Cannot split --probe-args: {error}.") from None


def given(context: typer.Context) -> dict[str, Any]:
    """A command's options. One that can be repeated is an empty tuple when it was left out."""
    return {name: value for name, value in context.params.items() if value not in (None, (), [])}
