"""What a preset tells of the job that it was measured on, which helps to find that job in a script."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from autotune.patch.arguments import split_arguments
from autotune.patch.search import Script
from autotune.records.preset import Preset
from autotune.shell.interpreter import Run, Unreadable, follow
from autotune.shell.switches import spelling
from autotune.shell.trainers import Unsure, is_trainer, likely_trainers, name_of, the_trainer

_ONLY_EVALUATES = re.compile(
    r"(?:--|[\w.-]+=)?(?:do[-_])?(?:eval(?:uate)?|test|predict|infer(?:ence)?)(?:[-_]only)?"
)
_TRAINS = re.compile(r"(?:--|[\w.-]+=)?(?:do[-_])?(?:train|fit)")


class MeasuredJob:
    """`trainer` is the user's own word on which program trains, as `train.py` or `swift sft`."""

    def __init__(self, preset: Preset, trainer: str = "") -> None:
        self._trainer = trainer.rpartition("/")[2]
        self.command = [word for word in preset.workload.get("command", ()) if word != "{args}"]
        try:
            self._runs = [run for run in follow(shlex.join(self.command)).runs if name_of(run)]
        except Unreadable:
            self._runs = []
        likely = likely_trainers(self._runs) or self._runs
        self._run = likely[-1] if likely and is_trainer(likely[-1]) else None
        removed = [word for switch in preset.settings.remove_args for word in shlex.split(switch)]
        self._changed = {
            spelling(each.name).lstrip("+") for each in split_arguments([*preset.settings.args, *removed])
        }
        self._changed |= {spelling(each.name) for each in split_arguments(removed)}
        via = preset.stack.get("facts", {}).get("options_via")
        self.takes_options = via == "arguments"

    def arguments_of(self, program: str) -> list[str]:
        return [word.text for run in self._runs if name_of(run) == program for word in run.words[1:]]

    def select(self, runs: Sequence[Run]) -> list[Run]:
        """Return the trainer's commands, which are none if the script only does chores. Raise Unsure if need be."""
        name = self._trainer or (name_of(self._run) if self._run else "")
        found = [run for run in runs if name and name_of(run) == name]
        if self._trainer and not found and any(map(is_trainer, likely_trainers(runs))):
            raise Unsure(f"it does not run {self._trainer}")
        measured = self._arguments(self._run) if found and self._run else set()
        found = found or the_trainer(runs)
        scores = [(len(self._arguments(run) & measured), not _only_evaluates(run)) for run in found]
        best = max(scores, default=None)
        places = {run.at for run, score in zip(found, scores, strict=True) if score == best}
        return [run for run in found if run.at in places]

    def notes(self, script: Script, path: Path) -> Iterator[str]:
        """Yield what the user should know of the choice that `select` made."""
        if not script.trainers:
            return
        name, chosen = name_of(script.trainers[0]), {run.at for run in script.trainers}
        if self._run and not self._trainer and is_trainer(script.trainers[0]) and name != name_of(self._run):
            yield f"The preset was measured on {name_of(self._run)}, and the trainer in {path} is {name}."
        others = sorted({run.at for run in script.reading.runs if name_of(run) == name} - chosen)
        if others:
            lines = ", ".join(str(script.line(at)) for at in others[:5]) + ", ..." * (len(others) > 5)
            yield f"{path} also starts {name} with other arguments, which stay as they are (line {lines})."

    def _arguments(self, run: Run) -> set[tuple[str, ...]]:
        """Return a command's arguments, but for those that the preset changes."""
        given = split_arguments([word.text for word in run.words[1:]])
        named = ((spelling(each.name).lstrip("+"), *each.values) for each in given)
        return {each for each in named if each[0] not in self._changed}


def _only_evaluates(run: Run) -> bool:
    words = [word.text for word in run.words[1:]]
    return any(map(_ONLY_EVALUATES.fullmatch, words)) and not any(map(_TRAINS.fullmatch, words))
