"""Telling the commands with which a script starts its trainer from the other programs that it runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from autotune.shell.interpreter import Run, follow
from autotune.shell.scanner import SCRIPT_SUFFIXES
from autotune.shell.syntax import Unreadable
from autotune.shell.wrappers import RANKS, STARTS_RANKS, Layer

_TRAINING_COMMANDS = {
    "llamafactory-cli|lmf|axolotl|xtuner|oumi": "train",
    "swift|megatron": "sft|pt|rlhf",
    "trl": "sft|dpo|grpo|kto|reward|rloo",
    "litgpt|automodel": r"pretrain|finetune\w*",
    "nemo": "llm",
    "tune": "run",
}
_CHORES = re.compile(
    r"[.:\[]|cd|pushd|popd|set|shopt|source|trap|ulimit|umask|wait|test|true|false|echo|printf|date|hostname"
    r"|sleep|tee|cat|[ef]?grep|head|tail|ls|cp|mv|rm|ln|mkdir|touch|chmod|sed|awk|cut|tr|sort|uniq|wc|seq|bc|expr"
    r"|dirname|basename|realpath|readlink|pwd|which|type|find|mktemp|printenv|whoami|id|nproc|shuf|getent|ip"
    r"|p?kill|killall|ps|git|wget|curl|tar|unzip|gzip|xz|rsync|scp|jq|module|ml|pip3?|conda|mamba|uv|apt-get"
    r"|nvidia-smi|rocm-smi|nvcc|scontrol|squeue|sinfo|wandb|huggingface-cli|hf|ray|ds_report|tensorboard|venv"
    r"|export|local|logger|chown|sync|apt|tree|stat|readonly|sacct|scancel|declare|alias|unset|df|du|free|lscpu|uname|ifconfig|nslookup|deactivate|activate"
)
_TRAINS = re.compile(r"(?i)train|fine.?tun|(?<![a-z])(?:tune|fit|sft|[dp]po|grpo|rlhf|recipe)(?![a-z])")
_DOES_NOT_TRAIN = re.compile(
    r"(?i)(?<![a-z])(?:eval|infer|predict|conver|submit|merge|export|prep|download|tokeniz|tok_|generat|plot|report"
    r"|serve|score|upload|install|setup)|(?<![a-z])(?:check|test)(?![a-z])"
)
_LEARNS = re.compile(r"(?:--|[\w.+]+\.)(?:lr|learning.rate|(?:num.)?(?:train.)?epochs)(?:=|$)")
_QUESTION = re.compile(
    r"--version|\S+ --version|accelerate (?:config|env)|python[\d.]*(?: -V)?|exec|env"
    r"|docker (?:login|pull|build|rm|stop|ps)"
)
_SPREADS = re.compile(rf"{RANKS}|srun|mpi.*|ray|horovodrun")
HOLDS_A_JOB = re.compile(rf"\.py\b|\b(?:{STARTS_RANKS})\b")


class Unsure(Exception):
    """It is not sure which command is the trainer. The message says why."""


@dataclass(frozen=True)
class TrainerCommand:
    words: tuple[str, ...]
    """From `python`, `torchrun` or a framework's own command on. What is not known stays as it was typed."""
    launchers: tuple[tuple[str, ...], ...]
    """The commands that lead to it, such as `srun`, outermost first and with their options."""
    line: int


def trainer_commands(text: str) -> list[TrainerCommand]:
    """Return the commands of a shell script that may be its training job, in the script's order."""
    try:
        runs = likely_trainers(follow(text).runs)
    except Unreadable:
        return []
    found: dict[tuple[object, ...], TrainerCommand] = {}
    for run in filter(is_trainer, runs):
        outer, own = launchers_of(run)
        words = tuple(map(str, [*(word for layer in own for word in layer.words), *run.words]))
        launchers = tuple(tuple(map(str, layer.words)) for layer in outer)
        found[words, launchers, run.at] = TrainerCommand(words, launchers, text.count("\n", 0, run.at) + 1)
    return list(found.values())


def launchers_of(run: Run) -> tuple[Sequence[Layer], Sequence[Layer]]:
    """Return the layers that start a command, and those that start its Python script, such as `torchrun`."""
    at = len(run.layers) - (bool(run.layers) and run.layers[-1].is_python)
    return run.layers[:at], run.layers[at:]


def name_of(run: Run) -> str:
    """Return a program's name, as `train.py`, `lab.pretrain` or `swift sft`, or "" for a chore like `cp`."""
    if not run.words or _CHORES.fullmatch(run.words[0].name) or _is_only_asked(run):
        return ""
    name = str(run.words[0]).rpartition("/")[2]
    return f"{name} {run.words[1]}" if _subcommands(run) and run.words[1:] else name


def arguments_start(run: Run) -> int:
    return 2 if _subcommands(run) else 1


def is_trainer(run: Run) -> bool:
    """Return whether a program is one that takes a trainer's arguments and variables itself."""
    if subcommands := _subcommands(run):
        return bool(run.words[1:] and re.fullmatch(subcommands, run.words[1].text))
    return bool(launchers_of(run)[1]) or run.words[0].text.endswith(".py")


def likely_trainers(runs: Sequence[Run]) -> list[Run]:
    """Return the programs that show a sign of training or, if none does, all that may train."""
    others = [run for run in runs if name_of(run) and not _does_not_train(run)]
    return [run for run in others if shows_training(run)] or others


def the_trainer(runs: Sequence[Run]) -> list[Run]:
    """Return the commands of the one program that trains, or none if all are chores. It may raise Unsure."""
    likely = likely_trainers(runs)
    found = list(dict.fromkeys(map(name_of, likely or filter(name_of, runs))))
    is_one_command = len({run.at for run in likely}) == 1 and all(map(is_trainer, likely))
    if (len(found) > 1 and not is_one_command) or (found and not likely):
        raise Unsure(f"it runs {', '.join(found[:6])}, and --trainer NAME must say which is the trainer")
    if likely and not all(map(is_trainer, likely)) and not found[0].endswith(SCRIPT_SUFFIXES):
        raise Unsure(
            f"it is not known how {found[0]} starts the trainer; if it is the trainer, give --trainer"
        )
    return likely


def _is_only_asked(run: Run) -> bool:
    """Return whether a program that could train is run for something else, as in `python --version`."""
    return bool(_QUESTION.fullmatch(" ".join(word.name for word in run.words[:2])))


def _subcommands(run: Run) -> str:
    known = (trains for names, trains in _TRAINING_COMMANDS.items() if re.fullmatch(names, run.words[0].name))
    return "" if launchers_of(run)[1] else next(known, "")


def _does_not_train(run: Run) -> bool:
    if _subcommands(run):
        return not is_trainer(run) and not any(word.is_unknown for word in run.words[1:2])
    name = ".".join(name_of(run).split(".")[-2:])
    return bool(_DOES_NOT_TRAIN.search(name) and not re.match(r"(?:pre)?train(?!_tok)|finetun", name))


def shows_training(run: Run) -> bool:
    if (
        _subcommands(run)
        or _TRAINS.search(name_of(run))
        or any(_LEARNS.match(word.text) for word in run.words)
    ):
        return True
    if any(_SPREADS.fullmatch(layer.program) for layer in run.layers):
        return run.words[1:2] == [] or run.words[1].text != "-c"
    words = [word.text for word in run.words[1:]]
    return not is_trainer(run) and any(HOLDS_A_JOB.search(word) or _TRAINS.fullmatch(word) for word in words)
