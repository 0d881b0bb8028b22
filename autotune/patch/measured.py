"""What a preset tells of the job that it was measured on, which helps to find that job in a script."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from autotune.patch.arguments import split_arguments
from autotune.patch.search import Script
from autotune.records.preset import Preset
from autotune.shell.interpreter import Run, follow
from autotune.shell.scanner import SCRIPT_SUFFIXES
from autotune.shell.switches import spelling
from autotune.shell.syntax import Unreadable
from autotune.shell.traced import UNKNOWN
from autotune.shell.trainers import (
    Unsure,
    is_trainer,
    likely_trainers,
    must_be_named,
    name_of,
    surely_trains,
    the_trainer,
)

_OTHER_WORK = re.compile(
    r"(?:--|[\w.-]+=)?(?:do[-_]|only[-_])?(?:eval(?:uate)?|test|predict|infer(?:ence)?|prepare|preprocess|tokenize"
    r"|download|export|convert)(?:[-_]data)?(?:[-_]only)?"
)
_TRAINS = re.compile(r"(?:--|[\w.-]+=)?(?:do[-_])?(?:train|fit)")


class MeasuredJob:
    """`trainer` is the user's own word on which program trains, as `train.py` or `swift sft`."""

    def __init__(self, preset: Preset, trainer: str = "") -> None:
        self._trainer = trainer
        self.command = [word for word in preset.workload.get("command", ()) if word != "{args}"]
        try:
            self._runs = [run for run in follow(shlex.join(self.command)).runs if name_of(run)]
        except Unreadable:
            self._runs = []
        try:
            likely = the_trainer(self._runs) if self._runs[1:] else self._runs
        except Unsure:
            likely = []
        self._run = likely[-1] if likely and not name_of(likely[-1]).endswith(SCRIPT_SUFFIXES) else None
        words = [*preset.settings.args, *shlex.split(" ".join(preset.settings.remove_args))]
        self._changed = {spelling(word.partition("=")[0]).lstrip("+") for word in words}
        is_direct = bool(self._run and is_trainer(self._run))  # so that probes gave it the arguments
        self.takes_options = is_direct or preset.stack.get("facts", {}).get("options_via") == "arguments"

    def starts(self, program: str) -> bool:
        return program in map(name_of, self._runs)

    def arguments_of(self, program: str) -> list[str]:
        return [word.text for run in self._runs if name_of(run) == program for word in run.words[1:]]

    def select(self, runs: Sequence[Run]) -> list[Run]:
        """Return the trainer's commands, of which a script that only does chores has none.

        Of several that start the same program, those are taken that are most like the measured one. Raise
        Unsure if they start different programs.
        """
        if self._trainer:
            found = [run for run in runs if _is_called(run, self._trainer)]
            if not found and any(map(is_trainer, likely_trainers(runs))):
                raise Unsure(f"it does not run {self._trainer}")
        else:
            found = [run for run in runs if self._run and name_of(run) == name_of(self._run)]
        measured = self._traits(self._run) if found and self._run else set()
        if not found and (found := the_trainer(runs)) and self._run and is_trainer(self._run):
            name, other = name_of(self._run), found[0]
            if is_trainer(other) and not (other.words[0].is_unknown or any(map(surely_trains, found))):
                raise Unsure(f"it does not run {name}; if {name_of(other)} is the trainer, give --trainer")
        scores = [(len(self._traits(run) & measured), not _does_other_work(run)) for run in found]
        best = max(scores, default=None)
        places = {run.at for run, score in zip(found, scores, strict=True) if score == best}
        found = [run for run in found if run.at in places]
        found = [run for run in found if not _has_other_command(run)] or found  # as in a loop over stages
        paths = sorted({f"{_folder(run)}/{name_of(run)}" for run in found if _folder(run)})
        if len(paths) > 1 and len(places) > 1:
            raise must_be_named(paths)
        return found

    def notes(self, script: Script, path: Path) -> Iterator[str]:
        """Yield what the user should know of the choice that `select` made."""
        if not script.trainers:
            return
        name, chosen = name_of(script.trainers[0]), {run.at for run in script.trainers}
        if self._run and is_trainer(self._run) and not self._trainer and name != name_of(self._run):
            yield f"The preset was measured on {name_of(self._run)}, and {path} starts {name}."
        if (taken := sorted(set(map(name_of, script.trainers))))[1:]:
            yield f"One command in {path} starts {' or '.join(taken[:6])}, and each takes the preset."
        if len(chosen) > 1:
            yield f"{path} starts {name} repeatedly, and each takes the preset ({_lines(script, chosen)})."
        if others := {run.at for run in script.reading.runs if name_of(run) == name} - chosen:
            yield f"{path} also starts {name} with other arguments, which stay ({_lines(script, others)})."

    def _traits(self, run: Run) -> set[tuple[str, ...]]:
        """Return the folder of a command's program, and the arguments that the preset leaves alone."""
        given = split_arguments([word.text for word in run.words[1:]])
        named = ((spelling(each.name).lstrip("+"), *each.values) for each in given)
        return {("", _folder(run))} | {each for each in named if each[0] not in self._changed}


def _is_called(run: Run, name: str) -> bool:
    folder, _, last = name.rpartition("/")
    return name_of(run) == last and (not _folder(run) or folder.rpartition("/")[2] in ("", ".", _folder(run)))


def _folder(run: Run) -> str:
    """Return the name of the folder that a program is in, if its path shows that."""
    folder = Path(run.words[0].text).parent.name
    return "" if UNKNOWN in folder or folder == ".." else folder


def _does_other_work(run: Run) -> bool:
    words = [word.text for word in run.words[1:]]
    return any(map(_OTHER_WORK.fullmatch, words)) and not any(map(_TRAINS.fullmatch, words))


def _has_other_command(run: Run) -> bool:
    return any(word.text.isalpha() and _OTHER_WORK.fullmatch(word.text) for word in run.words[1:2])


def _lines(script: Script, places: set[int]) -> str:
    return (
        "line " + ", ".join(str(script.line(at)) for at in sorted(places)[:5]) + ", ..." * (len(places) > 5)
    )
