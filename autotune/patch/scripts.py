"""Putting settings into a shell or sbatch script."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from autotune.files import EditedText
from autotune.patch.argument_goals import ArgumentGoal, RemovalGoal
from autotune.patch.arguments import Argument
from autotune.patch.configs import CONFIG_SUFFIXES
from autotune.patch.measured import MeasuredJob
from autotune.patch.search import Goal, Script, applied, line_above, reach
from autotune.patch.variable_goal import VariableGoal
from autotune.shell.environment import Gap
from autotune.shell.interpreter import Run
from autotune.shell.scanner import SCRIPT_SUFFIXES
from autotune.shell.sourced import SourcedFiles
from autotune.shell.syntax import Unreadable
from autotune.shell.trainers import HOLDS_A_JOB, Unsure, launchers_of, name_of

_BEGIN, _END = "# autotune: in-process settings begin", "# autotune: in-process settings end"
_MAY_START_A_JOB = re.compile(
    rf"(?m)^[^#\n]*?(?:{HOLDS_A_JOB.pattern}|\bpython[\d.]*\s|\bray\s|\$\{{?[@*])"
    r"|^[ \t]*(?:source|\.)\s.*(?:train|run|launch)"
)


class ScriptEditor:
    """A script, edited in memory. Each method returns why it could not place its setting, or else ""."""

    def __init__(self, file: EditedText, job: MeasuredJob) -> None:
        self.file, self._job = file, job
        self.given = job.arguments_of(file.path.name)
        """The arguments that the script itself is known to be given."""
        self.was_measured = job.starts(file.path.name)
        self._sourced = SourcedFiles([file.path.parent, Path()])
        self._doubt = ""
        self._placed: list[tuple[object, Goal]] = []
        self._first = self._read("")
        try:
            self._first = self._read(file.text)
        except Unreadable as error:
            self._doubt = f"{file.path} cannot be followed: {error}"
        except Unsure as error:
            self._doubt = f"The job in {file.path} is not clear: {error}"
        self.trainers, self.written = self._first.trainers, self._first.reading.written
        self.notes = list(job.notes(self._first, file.path))
        name = name_of(self.trainers[0]) if self.trainers else ""
        self.inner = name if name.endswith(SCRIPT_SUFFIXES) else ""
        """The name of the shell script to which it leaves the job, if it does."""
        if self.inner:
            self._doubt = f"{file.path} leaves the job to {self.inner}, so give that file too"
        elif not (self.trainers or self._doubt) and _MAY_START_A_JOB.search(_without_block(file.text)):
            self._doubt = f"No command that starts a trainer was found in {file.path}"
        self.starts_job = bool(self._doubt or self.trainers)

    def set_variable(self, name: str, value: str | None, files: Sequence[str]) -> str:
        goal = VariableGoal(name, value, files)
        return self._place(name, goal, f"The trainer needs `{goal.line}`")

    def set_argument(self, argument: Argument, may_lack: bool = False) -> str:
        if argument.setting and any(map(ArgumentGoal(argument.setting).mentions, self.trainers)):
            return self.set_argument(argument.setting) or self.set_argument(Argument(argument.words[:1]))
        goal, path = ArgumentGoal(argument, self.given, may_lack, self._job.takes_options), self.file.path
        sources = goal.sources(self._first)
        filled = [names for name, names in self.written.items() if name.endswith(CONFIG_SUFFIXES)]
        goal.tied = [name for name in sources if any(name in names for names in filled)]
        if refusal := self._place(argument, goal, f"The trainer needs `{shlex.join(argument.words)}`"):
            return refusal
        for name in sources:
            self.notes.append(
                f"{name} in {path} gives {argument.name}, and the config file that it fills changes with it."
                if name in goal.tied
                else f"{argument.name} no longer follows {name}, which keeps its value elsewhere in {path}."
            )
        layers = (layer for run in self.trainers for layer in launchers_of(run)[1])
        if any(argument.is_named_by(word.text) for layer in layers for word in layer.words):
            self.notes.append(f"The launcher in {path} has {argument.name} too, and keeps its value.")
        return ""

    def remove_switch(self, switch: str) -> str:
        goal = RemovalGoal(switch, self.given, self.has_switch(switch))
        return self._place(f"the removal of {switch}", goal, f"The trainer must not get `{switch}`")

    def has_switch(self, switch: str) -> bool:
        return any(map(RemovalGoal(switch).places, self.trainers))

    def set_block(self, lines: Sequence[str]) -> str:
        """Put lines that extend PYTHONPATH before the launch, in place of those from an earlier preset."""
        advice = "`autotune export --format sh` shows the lines of Python to add to the trainer"
        if self._doubt:
            return f"{self._doubt}. {advice}."
        bare = self._first.with_text(_without_block(self.file.text))
        at = min((run.statement for run in (*bare.ray_starts, *bare.trainers)), default=len(bare.text))
        start, _, block = edit = line_above(bare.text, at, "\n".join([_BEGIN, *lines, _END]))
        script = self._read(applied(bare.text, [edit]), ["PYTHONPATH"])
        for run in script.trainers:
            for origin in run.env["PYTHONPATH"]:
                if isinstance(origin, Gap) or not 0 <= origin.word.pieces[0].sites[0][0] - start < len(block):
                    why = origin.reason if isinstance(origin, Gap) else "the script sets that again"
                    where = self._where(script, run)
                    return f"{where}: it needs a start-up file on PYTHONPATH, and {why}. {advice}."
        self.file.text = script.text
        return ""

    def read_back(self) -> Iterator[tuple[object, str]]:
        """Yield each setting that was placed and is not in the finished text, with the reason."""
        if self._placed:
            watched = [name for _, goal in self._placed for name in goal.watched]
            script = self._read(self.file.text, watched)
            for setting, goal in self._placed:
                if self._refusal(script, goal):
                    yield setting, f"Another of the preset's settings undoes it in {self.file.path}."

    def _read(self, text: str, watched: Sequence[str] = ()) -> Script:
        return Script(text, watched, self._job.select, self._sourced)

    def _place(self, setting: object, goal: Goal, need: str) -> str:
        if self._doubt:
            why, self._doubt = self._doubt, f"{self.file.path} is left alone, as above"
            return f"{why}. {need}."
        script = reach(first := self._read(self.file.text, goal.watched), goal)
        if isinstance(goal, VariableGoal) and self.was_measured and goal.name in script.reading.inherits:
            above = line_above(first.text, first.reading.inherits[goal.name], goal.line)  # as in a probe
            script = reach(first.with_text(applied(first.text, [above])), goal)
        if not (refusal := self._refusal(script, goal)):
            self.file.text = script.text
            self._placed.append((setting, goal))
        return refusal

    def _refusal(self, script: Script, goal: Goal) -> str:
        for run in goal.targets(script):
            if obstacle := goal.obstacle(script, run):
                return f"{self._where(script, run)}: {obstacle}. {goal.advice(script, run)}."
        return ""

    def _where(self, script: Script, run: Run) -> str:
        """Name the line that a command has in the file, which is the line that it had before any edit."""
        old, new = (
            list(dict.fromkeys(each.at for each in runs)) for runs in (self.trainers, script.trainers)
        )
        at = dict(zip(new, old, strict=False)).get(run.at)
        return f"{self.file.path}" + (
            "" if at is None or at > len(self._first.text) else f", line {self._first.line(at)}"
        )


def _without_block(text: str) -> str:
    head, _, rest = text.partition(f"{_BEGIN}\n")
    _, end, tail = rest.partition(f"{_END}\n")
    return head + tail if end else text
