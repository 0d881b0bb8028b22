"""Telling the commands with which a script starts its trainer from the other programs that it runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autotune.shell.interpreter import Run, follow
from autotune.shell.launchers import CHORES
from autotune.shell.scanner import SCRIPT_SUFFIXES
from autotune.shell.sourced import SOURCE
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
_TRAINS = re.compile(r"(?i)train|fine.?tun|(?<![a-z])(?:tune|fit|sft|[dp]po|grpo|rlhf|recipe)(?![a-z])")
_DOES_NOT_TRAIN = re.compile(
    r"(?i)(?<![a-z])(?:eval|infer|predict|conver|submit|merge|export|prep|download|tokeniz|tok_|generat|plot|report"
    r"|serve|score|upload|install|setup)|(?<![a-z])(?:check|test)(?![a-z])"
)
_MAY_PREPARE = re.compile(
    r"(?i)data|shard|split|corpus|cach|index|process|filter|(?<![a-z])(?:make|build|creat|gen_|get_|fetch|pack)"
)
_LEARNS = re.compile(r"(?:--|[\w.+]+\.)(?:lr|learning.rate|(?:num.)?(?:train.)?epochs)(?:=|$)")
_QUESTION = re.compile(
    r"--version|\S+ --version|accelerate (?:config|env)|python[\d.]*(?: -V)?|exec|env"
    r"|docker (?:login|pull|build|rm|stop|ps)"
)
_STARTS_MORE = re.compile(r"(?:uv|conda|mamba) run|ray (?:submit|exec)|wandb (?:agent|launch)|hf jobs")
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
    if not run.words or _is_chore(run):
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
    return [run for run in others if _shows_training(run)] or others


def the_trainer(runs: Sequence[Run]) -> list[Run]:
    """Return the commands of the one program that trains, or none if all are chores. It may raise Unsure."""
    likely = likely_trainers(runs)
    found = list(dict.fromkeys(map(name_of, likely or filter(name_of, runs))))
    is_one_command = len({run.at for run in likely}) == 1 and all(map(is_trainer, likely))
    if (len(found) > 1 and not is_one_command) or (found and not likely):
        raise must_be_named(found)
    if likely and not all(map(is_trainer, likely)) and not found[0].endswith(SCRIPT_SUFFIXES):
        raise Unsure(
            f"it is not known how {found[0]} starts the trainer; if it is the trainer, give --trainer"
        )
    if likely and not any(map(surely_trains, likely)):
        others = _rivals(runs, any(map(_shows_training, likely)))
        names = list(dict.fromkeys([*found, *others]))
        if names != found or (_MAY_PREPARE.search(found[0]) and is_trainer(likely[0])):
            raise must_be_named(names)
    return likely


def must_be_named(names: Sequence[str]) -> Unsure:
    return Unsure(f"it runs {', '.join(names[:6])}, and --trainer NAME must say which is the trainer")


def surely_trains(run: Run) -> bool:
    """Return whether a program's name or options leave no doubt. A launcher may start anything."""
    name = _short_name(run)
    is_named = _TRAINS.search(name_of(run)) and not (
        _MAY_PREPARE.search(name) or _DOES_NOT_TRAIN.search(name)
    )
    return bool(_subcommands(run) or is_named or any(_LEARNS.match(word.text) for word in run.words))


def _rivals(runs: Sequence[Run], has_sign: bool) -> Iterator[str]:
    """Yield the programs that may as well be the job as one with a weak sign of training, or with none."""
    for run in runs:
        name = name_of(run)
        if name and not has_sign:
            yield name
        elif name and (is_trainer(run) or name.endswith(SCRIPT_SUFFIXES)):
            yield from [] if _does_not_train(run) or _MAY_PREPARE.search(name) else [name]
        elif run.words[0].text in SOURCE:  # a file that could not be read
            yield from (str(word) for word in run.words[1:2] if re.search("train|run|launch", word.name))


def _is_chore(run: Run) -> bool:
    """Return whether a command starts no job, as `cp` and `python --version`, and unlike `ray submit`."""
    names = [word.name for word in run.words[:2]]
    return bool(
        (CHORES.fullmatch(names[0]) and not _STARTS_MORE.fullmatch(" ".join(names)))
        or _QUESTION.fullmatch(" ".join(names))
    )


def _short_name(run: Run) -> str:
    """Return a program's name, with no more than the last two parts of a module's."""
    return ".".join(name_of(run).split(".")[-2:])


def _subcommands(run: Run) -> str:
    known = (trains for names, trains in _TRAINING_COMMANDS.items() if re.fullmatch(names, run.words[0].name))
    return "" if launchers_of(run)[1] else next(known, "")


def _does_not_train(run: Run) -> bool:
    if _subcommands(run):
        return not is_trainer(run) and not any(word.is_unknown for word in run.words[1:2])
    name = _short_name(run)
    return bool(_DOES_NOT_TRAIN.search(name) and not re.match(r"(?:pre)?train(?!_tok)|finetun", name))


def _shows_training(run: Run) -> bool:
    if surely_trains(run) or (_TRAINS.search(name_of(run)) and not _MAY_PREPARE.search(_short_name(run))):
        return True
    if any(_SPREADS.fullmatch(layer.program) for layer in run.layers):
        return run.words[1:2] == [] or run.words[1].text != "-c"
    words = [word.text for word in run.words[1:]]
    return not is_trainer(run) and any(HOLDS_A_JOB.search(word) or _TRAINS.fullmatch(word) for word in words)
