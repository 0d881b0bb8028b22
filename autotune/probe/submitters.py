"""Refusing commands that hand a job to something else and return at once."""

import os
import re
from collections.abc import Sequence

from autotune.errors import InputError
from autotune.shell.commands import Call

_INSIDE = "Run autotune inside the job instead, and give it the command that trains"
_SLURM = (
    "Run autotune inside an allocation instead (in the batch script or under salloc), as in "
    "`autotune search -- srun ... bash train.sh`, or let `autotune cluster slurm` write the batch script"
)
_KUBERNETES = f"{_INSIDE}, or let `autotune cluster kuberay` write the manifest"

# The program, a pattern for its arguments, and what to do instead.
_SUBMITTERS = (
    ("sbatch", "", _SLURM),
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
_DOCKER_SWITCHES = re.compile(r"-[ditPq]+|--(?:rm|init|privileged|interactive|tty|read-only|detach)|.*=.*")


def refuse_submitters(calls: Sequence[Call]) -> None:
    """Raise InputError if a call only submits the job. One before the last trainer may start a helper."""
    for call in reversed(calls):
        program, *arguments = _without_wrappers(call.words)
        if instead := _instead(os.path.basename(program), arguments):
            raise InputError(
                f"`{os.path.basename(program)}` only submits or starts the job, so autotune could neither "
                f"time nor stop it. {instead}."
            )
        if call.may_train or {"srun", "mpirun", "wait"} & set(call.names):
            if call.detached and call is calls[-1]:
                raise InputError(
                    "The command ends in `&`, so it returns before the job trains. Leave it out."
                )
            return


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
