"""Refusing commands that hand a job to something else and return at once."""

import os
import re
from collections.abc import Sequence

from autotune.errors import InputError
from autotune.hook.guard.launchers import srun_steps
from autotune.probe.job_files import is_shell_script
from autotune.probe.python_launchers import in_allocation, instead_of_launcher
from autotune.shell.commands import Call
from autotune.shell.interpreter import follow
from autotune.shell.launchers import MPI, STARTS_RANKS
from autotune.shell.scanner import SCRIPT_SUFFIXES, Word
from autotune.shell.syntax import Unreadable
from autotune.shell.trainers import name_of

_INSIDE = "Run autotune inside the job instead, and give it the command that trains"
_KUBERNETES = f"{_INSIDE}, or let `autotune cluster kuberay` write the manifest"

# The program, a pattern for its arguments, and what to do instead.
_SUBMITTERS = (
    ("qsub", "", _INSIDE),
    ("bsub", r"(?!(?:.* )?-I\w* )", _INSIDE),
    ("condor_submit", "", _INSIDE),
    ("flux", r"(?:submit|batch) ", _INSIDE),
    ("kubectl", r"(?!(?:.* )?exec )(?:.* )?(?:apply|create) ", _KUBERNETES),
    ("helm", r"(?:.* )?(?:install|upgrade) ", _KUBERNETES),
    ("runai", r"(?:\S+ ){0,2}submit", _KUBERNETES),
    ("sky", r"(?:jobs )?launch ", _INSIDE),
    ("ray", r"job submit (?:.* )?--no-wait ", "Submit autotune itself, with `--executor ray`"),
    ("nemo", r"(?:.* )?--detach ", "Leave out --detach"),
    ("tmux", r"new", "Leave out tmux, or run autotune inside it"),
    ("screen", r"(?:.* )?-dm", "Leave out screen, or run autotune inside it"),
)
_WRAPPERS = {"env", "exec", "nohup", "time", "timeout", "nice", "sudo", "command", "ssh", "{shim}"}
_SPREADS = {"srun", *MPI, *STARTS_RANKS}
_TRAINS = re.compile(
    r"(?i)^(?:\S*/)?[^/ ]*(?:train|fine.?tun|sft)[^/ ]*(?: |$)|^\S+ (?:train|sft) | --(?:lr|learning.rate)\b"
)
_SBATCH_SWITCHES = ("--parsable", "--requeue", "--wait", "-W")
_SBATCH_SIZES = {"-N": "--nodes", "--nodes": "--nodes", "--gpus-per-node": "--gpus-per-node"}
_SBATCH_PLACES = ("-A", "--account", "-p", "--partition", "--qos", "-C", "--constraint", "--ntasks-per-node")
_MOST_NESTED, _MOST_CHARACTERS = 3, 200_000
_DOCKER_SWITCHES = re.compile(r"-[ditPq]+|--(?:rm|init|privileged|interactive|tty|read-only|detach)|.*=.*")


def refuse_submitters(calls: Sequence[Call]) -> None:
    """Raise InputError if a call only submits the job. One before the last trainer may start a helper."""
    for call in reversed(calls):
        if found := _submitter(call, 0):
            raise InputError(
                f"{found[0]} only submits or starts the job, so autotune could neither time nor stop it. "
                f"{found[1]}."
            )
        if call.may_train or {"srun", "mpirun", "wait"} & set(call.names):
            if call.detached and call is calls[-1]:
                raise InputError(
                    "The command ends in `&`, so it returns before the job trains. Leave it out."
                )
            return


def _submitter(call: Call, depth: int) -> tuple[str, str] | None:
    """Return what it is in a call that only submits the job, and what to do instead."""
    program, *arguments = _without_wrappers(call.words)
    if (name := os.path.basename(program)) == "sbatch":
        return "`sbatch`", _instead_of_sbatch(arguments)
    if instead := _instead(name, arguments):
        return f"`{name}`", instead
    if call.script and call.script.endswith(".py"):
        instead = instead_of_launcher(call.source, [program, *arguments])
        return (call.script, instead) if instead else None
    script = call.script or program
    return _in_script(script, depth) if depth < _MOST_NESTED and is_shell_script(script) else None


def _in_script(script: str, depth: int) -> tuple[str, str] | None:
    """Find the submission in a script that does not train. One that does may submit itself or another."""
    try:
        with open(script, encoding="utf-8-sig", errors="replace") as file:
            runs = follow(file.read(_MOST_CHARACTERS)).runs
    except Unreadable:
        return None
    found = None
    for run in runs:
        layers = [list(map(str, layer.words)) for layer in run.layers]
        own = list(map(str, run.words))
        is_script = bool(own) and (own[0].endswith(SCRIPT_SUFFIXES) or is_shell_script(own[0]))
        starts = [words + own * (is_script and words is layers[-1]) for words in layers if words]
        starts += [[*(layers[-1] if layers and run.layers[-1].is_python else ()), *own]] * bool(name_of(run))
        calls = (Call([Word(word) for word in words]) for words in starts)
        if submits := next(filter(None, (_submitter(call, depth + 1) for call in calls)), None):
            found = submits
        elif name_of(run) and (
            found or _SPREADS & {layer.program for layer in run.layers} or _TRAINS.search(" ".join(own))
        ):
            return None  # before a submission, any other program may only prepare for it
    return found and (f"{script} calls {found[0]}, which", found[1])


def _instead_of_sbatch(arguments: Sequence[str]) -> str:
    options, script = next(srun_steps([word for word in arguments if word not in _SBATCH_SWITCHES]))
    wrapped = [["-c", option.value] for option in options if option.name == "--wrap" and option.value]
    if not (words := wrapped[-1] if wrapped else script):
        return f"Save what it submits as job.sh. {in_allocation(['bash', 'job.sh'])}"
    own = (f"--sbatch={' '.join(option.words)}" for option in options if option.name in _SBATCH_PLACES)
    sizes = {_SBATCH_SIZES[o.name]: o.value for o in options if o.name in _SBATCH_SIZES}
    return in_allocation(["bash", *words], [*(word for size in sizes.items() for word in size), *own])


def _instead(program: str, arguments: list[str]) -> str | None:
    if program in ("docker", "podman") and _detaches(arguments):
        return "Leave out -d (--detach), and put {shim} before the command inside the container"
    text = " ".join([*arguments, ""])
    return next((todo for name, rest, todo in _SUBMITTERS if name == program and re.match(rest, text)), None)


def _without_wrappers(words: list[str]) -> list[str]:
    for index, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        is_setting = re.fullmatch(r"-.*|\w+=.*|[\d.]+[smhd]?", word, re.DOTALL) or before in ("ssh", "-u")
        if os.path.basename(word) not in _WRAPPERS and not is_setting:
            return words[index:]
    return words


def _detaches(arguments: list[str]) -> bool:
    """Return whether docker is given -d before the image. One after the image is the trainer's."""
    words = iter(arguments)
    if not any(word in ("run", "exec", "up") for word in words):
        return False
    for word in words:
        if not word.startswith("-"):
            break
        if re.fullmatch(r"-[itPq]*d[itPq]*|--detach(?:=true)?", word):
            return True
        if not _DOCKER_SWITCHES.fullmatch(word):
            next(words, None)
    return False
