"""The goal that the trainer has a variable with a given value, or lacks it."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autotune.patch.search import (
    Edit,
    Goal,
    Script,
    insertions,
    line_above,
    removals,
    replacements,
    spellings,
)
from autotune.shell.environment import INHERITED, UNSET, Gap, Origin, Setter
from autotune.shell.interpreter import Run
from autotune.shell.traced import Traced
from autotune.shell.trainers import launchers_of


@dataclass
class VariableGoal(Goal):
    name: str
    value: str | None
    """None to unset it."""
    files: Sequence[str] = ()
    """The names of the other files that have been given the variable."""

    @property
    def watched(self) -> list[str]:
        return [self.name]

    @property
    def line(self) -> str:
        return f"unset {self.name}" if self.value is None else f"export {self.name}={shlex.quote(self.value)}"

    def targets(self, script: Script) -> list[Run]:
        """Return the trainer's commands, and those that start the Ray cluster of its workers."""
        if not script.trainers:  # the script is there to be sourced
            end = len(script.text)
            return [Run([], (), script.reading.env, end, end)]
        return [*script.ray_starts, *script.trainers]

    def obstacle(self, script: Script, run: Run) -> str:
        submits = any(layer.program == "ray" for layer in run.layers)
        if script.trainers and script.count("RAY_ADDRESS=") and not (submits or script.ray_starts):
            return "Ray's workers have the environment of the cluster at RAY_ADDRESS"
        if self.name in script.reading.inherits and self._is_used(script):
            return "the script takes it from its caller, and works out more from it"
        faults = self._faults(run)
        gaps = [fault.reason for fault in faults if isinstance(fault, Gap)]
        return gaps[-1] if gaps else "it is set where it cannot be changed alone" if faults else ""

    def distance(self, script: Script, run: Run) -> int:
        faults = self._faults(run)
        # Taking out one assignment may uncover another, which is nearer to the goal all the same.
        uncovered = self._assignments(script) if faults and self.value is None else 0
        return sum(1 if fault is INHERITED else 2 for fault in faults) + 4 * uncovered

    def proposals(self, script: Script, run: Run) -> Iterator[Edit]:
        faults, text = self._faults(run), script.text
        for fault in reversed(faults):
            if isinstance(fault, Setter):
                yield from self._changes(text, fault)
            elif fault.after and self.value is not None:
                yield from self._passes(text, fault, fault.after, self.value)
        if not all(isinstance(fault, Setter) or fault in (INHERITED, UNSET) for fault in faults):
            yield from self._with_env(text, run)
        first = (script.ray_starts or script.trainers or [run])[0]
        yield line_above(text, (first if self._faults(first) else run).statement, self.line)
        yield from self._with_env(text, run)

    def advice(self, script: Script, run: Run) -> str:
        if self.name in script.reading.inherits and self._is_used(script):
            return f"If that should follow too, put `{self.line}` at the top of the script"
        files = [fault.file for fault in self._faults(run) if isinstance(fault, Gap) and fault.file]
        if files and self.value is not None:
            return f"Give {files[-1]} as a FILE too, or set {self.name} to {shlex.quote(self.value)} there"
        return f"Have `{self.line}` run on each node just before the trainer starts"

    def launcher_words(self, run: Run) -> list[str]:
        return [word for word in super().launcher_words(run) if word != "env"]

    def disturbs(self, before: Script, after: Script) -> bool:
        return not after.reading.reads <= before.reading.reads

    @property
    def _env_words(self) -> list[str]:
        return ["-u", self.name] if self.value is None else [f"{self.name}={self.value}"]

    def _is_used(self, script: Script) -> bool:
        return any(read.partition("=")[0] == self.name for read in script.reading.reads)

    def _assignments(self, script: Script) -> int:
        return script.count(rf'{self.name}[="\\]')

    def _faults(self, run: Run) -> list[Origin]:
        workers = (origin for layer in run.layers for origin in layer.workers_env.get(self.name, ()))
        return [
            origin for origin in dict.fromkeys([*workers, *run.env[self.name]]) if not self._is_right(origin)
        ]

    def _is_right(self, origin: Origin) -> bool:
        if isinstance(origin, Gap):
            return origin.file in self.files or (self.value is None and origin.only_drops)
        return origin.value.text == self.value and origin.value.guards <= origin.word.pieces[0].guards

    def _changes(self, text: str, setter: Setter) -> Iterator[Edit]:
        if self.value is not None:
            yield from replacements(text, setter.value.pieces, [self.value], setter.word.pieces[:1])
        elif setter.is_statement:
            edits = replacements(text, setter.whole[0].pieces, ["unset", self.name])
            yield from sorted(edits, key=lambda edit: -edit[1])
        elif setter.whole:
            yield from removals(text, setter.whole)

    def _passes(self, text: str, gap: Gap, after: Traced, value: str) -> Iterator[Edit]:
        """Yield edits that have a launcher pass the variable on with its own option."""
        table = {self.name: value}
        if not gap.extends:
            words = {
                "--container-env": [f"--container-env={self.name}"],
                "--runtime-env-json": [gap.option, json.dumps({"env_vars": table})],
            }
            yield from insertions(text, after, words.get(gap.option, [gap.option, f"{self.name}={value}"]))
        elif gap.option == "--container-env":
            yield from ((end, end, f",{self.name}") for _, end in after.pieces[-1].sites)
        else:
            item = json.dumps(table if gap.option == "env_vars" else {"env_vars": table})[1:-1]
            at = after.pieces[0].sites[-1][0] + 1
            indent = re.compile(r"\n[ \t]*").match(text, at)
            for form in (f"{indent[0]}{item}," if indent else f"{item}, ", item):
                yield from ((at, at, typed) for typed in spellings([form])[1:])

    def _with_env(self, text: str, run: Run) -> Iterator[Edit]:
        """Yield edits that make `env` the last thing before Python, its launcher or a framework's command."""
        outer, own = launchers_of(run)
        if not run.words or any(layer.program == "ray" for layer in outer):
            return  # a Ray job's driver would have it, and its workers would not
        if outer and outer[-1].program == "env":
            yield from insertions(text, outer[-1].words[0 if self.value is None else -1], self._env_words)
        # What stands before a script with no `python` may be waiting for that script, and not for a command.
        if own[0].program if own else not (outer and run.words[0].text.endswith(".py")):
            yield from insertions(text, (own[0] if own else run).words[0], ["env", *self._env_words], True)
