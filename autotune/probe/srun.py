"""What a job's calls of `srun` say of where it runs."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from autotune.hook.guard.launchers import srun_steps
from autotune.probe.job_files import JobFiles
from autotune.shell.scanner import Scanner, Word, program_index

_CALL = re.compile(r"(?<![\w.-])srun[ \t]")
_OPENING = re.compile(r"^(?:[\w-]+\+?=)?(?:\$?\(|`)?")
"""What stands before the script in a word."""
_COUNT = re.compile(r"(?:[\w.-]+[:=])*(\d{1,9})(?:-\d+)?")
_MOST_GPUS = 8
"""On one node, unless the job says otherwise."""


@dataclass(frozen=True)
class StepSize:
    """The most that any of a job's steps asks for."""

    nodes: int
    has_gpus: bool
    gpus_per_node: int | None
    """None if the script computes it."""
    is_sure: bool = True
    """False if `nodes` is a guess, since the script computes it or gives only a total of GPUs."""


def calls_srun(command: Sequence[str]) -> bool:
    """Return whether a command calls `srun`: itself, behind another program, or in a script."""
    return bool(srun_calls(JobFiles(command, os.environ, os.getcwd())))


def steps_of(command: Sequence[str], env: Mapping[str, str]) -> StepSize:
    """Return what the steps ask for or, where they are silent, what the allocation has."""
    steps = [size_of(options, env) for options in srun_calls(JobFiles(command, env, os.getcwd()))]
    return StepSize(
        max(step.nodes for step in steps),
        any(step.has_gpus for step in steps),
        max((step.gpus_per_node for step in steps if step.gpus_per_node), default=None),
        all(step.is_sure for step in steps),
    )


def srun_calls(files: JobFiles) -> list[dict[str, str]]:
    """Return the options of each call in a job's command and scripts."""
    calls = (arguments for script in files.scripts() for arguments in _arguments(script))
    return [{option.name: option.value for option in next(srun_steps(call))[0]} for call in calls]


def sbatch_options(command: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """Return the options of the `#SBATCH` lines in a job's scripts."""
    found: dict[str, str] = {}
    for script in JobFiles(command, env, os.getcwd()).scripts():
        for line in filter(None, (command.directive for command in script.commands())):
            words = [word.text for inner in script.within(line).commands() for word in inner.words]
            found |= {option.name: option.value for option in next(srun_steps(words[1:]))[0]}
    return found


def _arguments(script: Scanner) -> Iterator[list[str]]:
    """Yield the arguments of each call, also one in a word: `bash -c '...'`, `$(...)` or `RUN="srun ..."`."""
    for command in script.commands():
        words = [command.document] if command.document else command.words
        if words[program_index(words) :] and words[program_index(words)].text in ("echo", "printf"):
            continue
        for at, word in enumerate(words):
            if _CALL.search(word.text):
                yield from _arguments(script.within(replace(word, text=_OPENING.sub("", word.text, 1))))
            elif PurePath(word.text).name == "srun" and words[at + 1 :]:
                yield [field for argument in words[at + 1 :] for field in _fields(argument)]


def _fields(word: Word) -> list[str]:
    """Split a variable that is not in quotes, as the shell does."""
    return word.text.split() if word.known and word.source.startswith("$") else [word.text]


def size_of(options: Mapping[str, str], env: Mapping[str, str]) -> StepSize:
    """Return what the options of one `srun` or `sbatch` ask for."""

    def count(*texts: str | None) -> int:
        return next((int(found[1]) for text in texts if (found := _COUNT.fullmatch(text or ""))), 0)

    def spread(total: int, option: str) -> int:
        return -(-total // each) if (each := count(options.get(option))) else 0

    gpus, given = count(options.get("--gpus"), options.get("-G")), options.get("--nodes", options.get("-N"))
    known = (
        count(given)
        or spread(count(options.get("--ntasks"), options.get("-n")), "--ntasks-per-node")
        or spread(gpus, "--gpus-per-node")
        or count(env.get("SLURM_JOB_NUM_NODES"))
    )
    nodes = known or 1
    gres = next((part for part in options.get("--gres", "").split(",") if part.startswith("gpu")), None)
    tasks = (
        count(options.get("--ntasks-per-node")) or count(options.get("--ntasks"), options.get("-n")) // nodes
    )
    per_node = (
        count(options.get("--gpus-per-node"), "1" if gres == "gpu" else gres)
        or gpus // nodes
        or count(options.get("--gpus-per-task")) * (tasks or 1)
        or count(env.get("SLURM_GPUS_PER_NODE"), env.get("SLURM_GPUS_ON_NODE"))
        or count(env.get("SLURM_GPUS")) // nodes
    )
    asked = [gres, *(value for name, value in options.items() if name.startswith(("--gpus", "-G")))]
    has_gpus = bool(per_node or any(value and "$" in value for value in asked))
    return StepSize(nodes, has_gpus, per_node or None, bool(known) or not (given or per_node > _MOST_GPUS))
