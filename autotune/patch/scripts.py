"""Putting settings into a shell or sbatch script."""

import re
import shlex
from collections.abc import Sequence

from autotune.files import EditedText
from autotune.patch.argument_goals import ArgumentGoal, RemovalGoal
from autotune.patch.arguments import Argument
from autotune.patch.measured import MeasuredJob
from autotune.patch.search import Goal, Script, applied, line_above, reach
from autotune.patch.variable_goal import VariableGoal
from autotune.shell.environment import Gap, Setter
from autotune.shell.interpreter import Run, Unreadable
from autotune.shell.scanner import SCRIPT_SUFFIXES
from autotune.shell.trainers import Unsure, launchers_of, name_of

_BEGIN, _END = "# autotune: in-process settings begin\n", "# autotune: in-process settings end\n"
_CONFIG_SUFFIXES = (".json", ".yaml", ".yml", ".toml")


class ScriptEditor:
    """A script, edited in memory. Each method returns why it could not place its setting, or else ""."""

    def __init__(self, file: EditedText, job: MeasuredJob) -> None:
        self.file, self._job = file, job
        self.given = job.arguments_of(file.path.name)
        """The arguments that the script itself is known to be given."""
        self.notes: list[str] = []
        self._doubt = ""
        self._script = Script("", (), job.select)
        try:
            self._script = Script(file.text, (), job.select)
        except Unreadable as error:
            self._doubt = f"{file.path} cannot be followed: {error}"
        except Unsure as error:
            self._doubt = f"The job in {file.path} is not clear: {error}"
        self._first = self._script
        self.trainers = self._script.trainers
        self.written = self._script.reading.written
        self.inner = next(
            (name for run in self.trainers if (name := name_of(run)).endswith(SCRIPT_SUFFIXES)), ""
        )
        """The name of the shell script to which it leaves the job, if it does."""
        if self.inner:
            self._doubt = f"{file.path} leaves the job to {self.inner}, so give that file too"
        self.starts_job = bool(self._doubt or self.trainers)
        self.notes += job.notes(self._script, file.path)

    def set_variable(self, name: str, value: str | None, closed: tuple[Gap, ...]) -> str:
        line = f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
        return self._place(VariableGoal(name, value, closed), f"The trainer needs `{line}`", [name])

    def set_argument(self, argument: Argument, may_lack: bool = False) -> str:
        goal, notes = ArgumentGoal(argument, self.given, may_lack, self._job.takes_options), []
        for run in self._script.trainers:
            for mention in goal.mentions(run):
                if tuple(value.text for value in mention.values) == argument.values or not mention.values:
                    continue
                for name in (
                    name for name in goal.variables(self._script, mention) if self._script.uses(name) > 1
                ):
                    filled = (file for file, names in self.written.items() if name in names)
                    if config := next((file for file in filled if file.endswith(_CONFIG_SUFFIXES)), None):
                        return (
                            f"{self._where(run)}: it comes from {name}, which also goes into {config}. "
                            f"If that is to change too, set `{name}={shlex.quote(' '.join(argument.values))}`."
                        )
                    notes.append(
                        f"{argument.name} no longer follows {name}, which keeps its value for its other uses in {self.file.path}."
                    )
            if any(
                re.fullmatch(argument.pattern, word.text.partition("=")[0])
                for layer in launchers_of(run)[1]
                for word in layer.words
            ):
                notes.append(
                    f"The launcher in {self.file.path} has {argument.name} too, and keeps its value."
                )
        refusal = self._place(goal, f"The trainer needs `{shlex.join(argument.words)}`")
        self.notes += [] if refusal else notes
        return refusal

    def remove_switch(self, switch: str) -> str:
        goal = RemovalGoal(switch, self.given, self.has_switch(switch))
        return self._place(goal, f"The trainer must not get `{switch}`")

    def has_switch(self, switch: str) -> bool:
        return any(map(RemovalGoal(switch).places, self._first.trainers))

    def set_block(self, lines: Sequence[str]) -> str:
        """Put lines that extend PYTHONPATH before the launch, in place of those from an earlier preset."""
        advice = "`autotune export --format sh` shows the lines of Python to add to the trainer"
        if self._doubt:
            return f"{self._doubt}. {advice}."
        head, _, rest = self.file.text.partition(_BEGIN)
        bare = Script(
            head + rest.partition(_END)[2] if _END in rest else self.file.text, (), self._job.select
        )
        first = (bare.ray_starts or bare.trainers)[:1]
        edit = line_above(
            bare.text,
            first[0].statement if first else len(bare.text),
            "\n".join([_BEGIN[:-1], *lines, _END[:-1]]),
        )
        script = Script(applied(bare.text, [edit]), ["PYTHONPATH"], self._job.select)
        for run in script.trainers:
            for origin in run.env["PYTHONPATH"]:
                at = origin.word.pieces[0].sites[0][0] if isinstance(origin, Setter) else -1
                if not edit[0] <= at < edit[0] + len(edit[2]):
                    why = origin.reason if isinstance(origin, Gap) else "it is set again"
                    return f"{self._where(run, bare)}: a start-up file on PYTHONPATH may not reach the trainer, as {why}. {advice}."
        self._script, self.file.text = script, script.text
        return ""

    def _place(self, goal: Goal, need: str, watched: Sequence[str] = ()) -> str:
        if self._doubt:
            return f"{self._doubt}. {need}."
        script = reach(Script(self.file.text, watched, self._job.select), goal)
        for run in goal.targets(script):
            if obstacle := goal.obstacle(script, run):
                return f"{self._where(run, script)}: {obstacle}. {goal.advice(run)}."
        self._script, self.file.text = script, script.text
        return ""

    def _where(self, run: Run, script: Script | None = None) -> str:
        """Name the line of a command as the file has it now, before any edit."""
        trainers = (script or self._script).trainers
        index = next((index for index, other in enumerate(trainers) if other is run), 0)
        places = [other.at for other in self._first.trainers] or [len(self._first.text)]
        return f"{self.file.path}, line {self._first.line(places[min(index, len(places) - 1)])}"
