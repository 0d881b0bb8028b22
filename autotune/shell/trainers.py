"""The commands with which a script starts its trainer."""

from dataclasses import dataclass

from autotune.shell.outline import Outline


@dataclass(frozen=True)
class TrainerCommand:
    words: tuple[str, ...]
    """From `python`, `torchrun` or a framework's own command on. What is not known stays as it was typed."""
    launchers: tuple[tuple[str, ...], ...]
    """The commands that lead to it, such as `srun` and `docker run`, outermost first and with their options."""
    line: int


def trainer_commands(text: str) -> list[TrainerCommand]:
    """Return the commands of a shell script that may be its training job, in the script's order."""
    found = (tuple(word.text for word in step.words) + (step.words[0].line,) for step in Outline(text).launches)
    return [TrainerCommand(tuple(map(str, words[:-1])), (), int(words[-1])) for words in found]
