"""The options of a search. Each is declared once here, for the command line and for `tune()` alike."""

import math
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.errors import InputError, suggest
from autotune.records.objective import OBJECTIVES
from autotune.records.study import Budget, Request

Reader = Callable[[Any, str], Any]
_DURATION_PART = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*(d|h|m|s)[a-z]*\s*")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class Option:
    metavar: str
    help: str
    type: Any = str
    read: Reader = lambda value, option: value
    """Checks the value as it was given, and returns it as it is stored."""
    field: str | None = None
    """The field of `Request` or `Budget`, if that has another name."""
    flag: str | None = None
    least: int | None = None
    commands: str = "search"
    measures: bool = False
    """It changes what is measured, so a study cannot go on with another value."""


def seconds(text: str, option: str) -> float:
    """Read `90s`, `1h30m` or `1:30:00`. A bare number is refused: Slurm reads minutes, others seconds."""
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
    """Read `0.5%` or `0.005`. A bare 0.5 is likelier a slip than a half, so it is refused."""
    number, percent, rest = text.strip().partition("%")
    try:
        value = float(number) / (100 if percent else 1)
    except ValueError:
        value = math.nan
    if rest or not 0 <= value < (1 if percent else 0.1):
        raise InputError(f"{option} takes a percentage such as 0.5%, not {text!r}.")
    return value


def _absolute_paths(paths: Sequence[str], option: str) -> tuple[str, ...]:
    if "" in paths:  # as from a variable that is not set; it would stand for the whole working folder
        raise InputError(f"{option} takes a path, and was given an empty one.")
    return tuple(os.path.abspath(os.path.expanduser(path)) for path in paths)


def _choice(*valid: str) -> Reader:
    def read(text: str, option: str) -> str:
        if text not in valid:
            raise InputError(f"Unknown {option} {text!r}.{suggest(text, valid)}")
        return text

    return read


def _pairs(items: Sequence[str], option: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in items]
    for key, equals, _ in pairs:
        if not equals:
            raise InputError(f"{option} takes KEY=VALUE, not {key!r}.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _words(text: str, option: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise InputError(f"Cannot split {option}: {error}.") from None


def _texts(items: Sequence[object], option: str) -> tuple[str, ...]:
    return tuple(map(str, items))


def _positive(value: float, option: str) -> float:
    if not 0 < value < math.inf:
        raise InputError(f"{option} must be a positive number, not {value:g}.")
    return value


def _up_to_a_trillion(value: float, option: str) -> float:
    if not (isinstance(value, int | float) and 0 < value <= 1e12):
        raise InputError(f"{option} must be a positive number, of at most a trillion.")
    return value


def _facts(items: Sequence[str], option: str) -> dict[str, str]:
    from autotune.flags.stacks import parse_facts  # slow to import, and `--help` must be quick

    return parse_facts(items)


_JOB, _TOTAL, _AIM = "search check verify", "search resume verify", "search verify"
_ALL = "search check resume stop verify"
# fmt: off
OPTIONS = {
    "model": Option("NAME", "Time the built-in trainer: llama2-70b, or a config.json.",
                    commands=_JOB, measures=True),
    "trainer": Option("KEY=VALUE", "An option of the built-in trainer, such as tp=4.", list[str], _pairs,
                      commands=_JOB, measures=True),
    "spaces": Option("FILE|NAME", "The flags to search. Repeatable. Default: the catalogue.", list[str],
                     _texts, flag="--space", commands="search check"),
    "probes": Option("N", "The most launches, in total. One of the small copy counts by its time.", int,
                     least=1, commands=_TOTAL),
    "time": Option("2h", "The most active time, in total.", str, seconds, "time_s", commands=_TOTAL),
    "gpu_hours": Option("H", "The most GPU-hours, in total.", float, _positive, commands=_TOTAL),
    "objective": Option("NAME", f"What to improve: {', '.join(OBJECTIVES)}.", str, _choice(*OBJECTIVES),
                        commands=_AIM, measures=True),
    "job_steps": Option("N", "The steps of the real run: for job-time, and for a study's savings.", int,
                        _up_to_a_trillion, least=1, commands="search resume verify report"),
    "gpu_price": Option("P", "The price of a GPU-hour, to count the money too.", float, _up_to_a_trillion,
                        commands="search resume report"),
    "min_gain": Option("0.5%", "The least gain worth having.", str, share, commands=_AIM),
    "speed_margin": Option("2%", "How much slower a preset for memory may be.", str, share),
    "memory_margin": Option("3%", "The GPU memory that a preset must leave free.", str, share),
    "allow_precision": Option("", "Also search flags that change precision.", bool, measures=True),
    "warm_start": Option("STUDY|PRESET", "Try an earlier answer first.", list[str], _texts, "warm_starts"),
    "profile": Option("TRACE", "The job's torch.profiler trace, for --dry-run or a job without the hook.",
                      list[str], _absolute_paths, commands="search check"),
    "sampler": Option("NAME", "Explore with one of Optuna's samplers, such as tpe, gp or random."),
    "steps": Option("N", "Steps a probe. Default: chosen from the baseline.", int, least=3,
                    commands=_JOB, measures=True),
    "timeout": Option("10m", "The longest probe. Default: from the baseline's pace.", str, seconds,
                      "timeout_s", commands=_JOB),
    "step_regex": Option("RE", "Read steps from the output: seconds, (?P<ms>...) or (?P<rate>...).",
                         commands=_JOB, measures=True),
    "probe_args": Option("ARGS", "Added to make probes cheaper. The confirmation runs without them.", str,
                         _words, measures=True),
    "screening": Option("", "Do not try flags on a small copy of the job first.", bool,
                        flag="--no-screening", commands="search resume"),
    "caches": Option("cold|warm", "Compile caches. Default: cold where start-up is timed.", str,
                     _choice("cold", "warm"), measures=True),
    "framework": Option("NAME", "The job's framework, if it is not detected; or none.",
                        commands=_JOB, measures=True),
    "facts": Option("NAME=VALUE", "A fact about the job, such as tp=4.", list[str], _facts, flag="--fact",
                    commands=_JOB, measures=True),
    "stack": Option("NAME|FILE", "The stack, such as 8xh100, as far as probes cannot see it.", commands=_JOB),
    "allow_writes": Option("PATH", "Let probes change this existing file or folder. Repeatable.", list[str],
                           _absolute_paths, commands=_ALL),
    "nodes": Option("N", "Nodes a probe.", int, least=1, commands=_JOB, measures=True),
    "gpus_per_node": Option("G", "GPUs a node. Default: all.", int, least=0, commands=_JOB),
    "executor": Option("local|ray", "Where probes run.", str, _choice("local", "ray"), commands=_JOB),
    "ray_address": Option("ADDRESS", "The Ray cluster. Default: one started for the search.", commands=_ALL),
    "share_nodes": Option("", "Let probes on Ray share a node, and disturb each other.", bool),
    "cluster_wait": Option("10m", "How long to wait for Ray nodes.", str, seconds, "cluster_wait_s"),
    "storage": Option("URL", "An Optuna database that gets a copy of the study.", commands="search resume"),
    "seed": Option("S", "Seeds the planner.", int, least=0),
}
# fmt: on


def flag_of(name: str) -> str:
    return OPTIONS[name].flag or f"--{name.replace('_', '-')}"


def request_of(command: Sequence[object] | None, given: Mapping[str, Any]) -> Request:
    """Return the request for a command and options by their Python names. None leaves the default."""
    fields = {
        OPTIONS[name].field or name: OPTIONS[name].read(value, flag_of(name))
        for name, value in given.items()
        if value is not None
    }
    budget = Budget(*(fields.pop(name, None) for name in Budget.__dataclass_fields__))
    if fields.get("executor") == "local" and fields.get("ray_address"):
        raise InputError("--ray-address needs --executor ray.")
    return Request(tuple(map(str, command or ())), budget=budget, **fields)
