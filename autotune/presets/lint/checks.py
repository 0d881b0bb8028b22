"""What is wrong with the variables that a file sets."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from autotune.files import read_text
from autotune.flags import arguments, compound
from autotune.flags.catalogue import catalogue, conflicts, option_problem, value_problem
from autotune.flags.conditions import facts_of
from autotune.flags.flag import Flag
from autotune.flags.spelling import meant_by
from autotune.presets.lint.sources import assignments_in
from autotune.records.config import Settings
from autotune.records.stack import Stack
from autotune.shell.assignments import Assignment, refuse_stray_bytes

Severity = Literal["error", "warning", "note"]
Remark = tuple[Severity, str]

_MAX_OPTIONS = 100
"""How many of the allocator's options are checked. torch has about twenty."""
_IGNORE = re.compile(r"#\s*autotune:\s*ignore\b")
_REFERENCE = re.compile(r"(?:\$\{?|\boc\.env:)(\w+)")


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    flag: str
    severity: Severity
    message: str


def lint_file(path: Path, stack: Stack) -> list[Finding]:
    text = read_text(path)
    script = _Script(text, assignments_in(path, text), stack)
    refuse_stray_bytes(script.assignments, path)
    remarks = [(found, remark) for found in script.assignments for remark in script.remarks(found)]
    return sorted(
        dict.fromkeys(
            Finding(str(path), found.line, found.name, severity, message)
            for found, (severity, message) in (*remarks, *script.conflicts())
            if not _IGNORE.search(script.line_of(found))
        ),
        key=lambda finding: finding.line,
    )


class _Script:
    def __init__(self, text: str, assignments: list[Assignment], stack: Stack) -> None:
        self.assignments = assignments
        self._lines = text.split("\n")
        self._stack = stack
        self._facts = facts_of(stack)
        self._last = {found.name: found for found in assignments}
        self._values: dict[str, set[str | None]] = defaultdict(set)
        for found in assignments:
            self._values[found.name].add(found.value)
        code = [line for line in self._lines if not line.lstrip().startswith("#")]
        self._words = [word.strip("\"'") for line in code for word in line.split()]
        # A variable that the file goes on to use is its own, whatever it resembles.
        self._used = {
            name
            for line in code
            for name in _REFERENCE.findall(line[:2000])
            if f"{name}=" not in line[:2000] and not line.lstrip().startswith("echo ")
        }

    def line_of(self, found: Assignment) -> str:
        return self._lines[min(found.line, len(self._lines)) - 1]

    def remarks(self, found: Assignment) -> Iterator[Remark]:
        name, value, flag = found.name, found.value, catalogue().flags.get(found.name)
        if value is None:
            return
        if flag is None and (meant := meant_by(name)):
            if name not in self._used and (
                not name.islower() or re.search(r"\b(export|ENV) ", self.line_of(found))
            ):
                yield "error", f"No library reads {name}. Did you mean {meant}?"
        elif name in compound.ALLOCATOR_NAMES:
            yield from self._allocator(found, value)
        elif flag and (reason := flag.why_dead(self._facts)):
            if flag.status != "dead" or name not in self._used:
                yield "warning", f"{name} does nothing: {reason}. {flag.description}"
        elif found.known and (problem := value_problem(name, value)):
            yield "error", f"{name}={value} is invalid. {problem}"
        elif found.known and flag:
            yield from _value_remarks(flag, value, overrides=len(self._values[name]) > 1)

    def conflicts(self) -> list[tuple[Assignment, Remark]]:
        """Return the constraints that the file's final values break, each at its last assignment."""
        final = {name: found for name, found in self._last.items() if found.known}
        env = {name: found.value for name, found in final.items() if found.value is not None}
        megatron = self._megatron()
        settings = Settings(env, tuple(final.keys() - env.keys()), tuple(self._words) if megatron else ())
        flags = catalogue().flags
        reported: dict[tuple[Assignment, str], Remark] = {}
        for rule, names in conflicts(settings, replace(self._stack, facts=megatron | self._stack.facts)):
            variables = (flags[name].variable for name in names if name in rule.inert or not rule.inert)
            places = [final[name] for each in variables for name in compound.names_of(each) if name in final]
            if places:
                remark: Remark = ("error" if rule.severity == "error" else "warning", str(rule))
                reported.setdefault(
                    (max(places, key=lambda found: found.line), rule.id or rule.reason), remark
                )
        return [(place, remark) for (place, _), remark in reported.items()]

    def _allocator(self, found: Assignment, value: str) -> Iterator[Remark]:
        name, flags = found.name, catalogue().flags
        winner = self._last.get(compound.ALLOCATOR)
        if name != compound.ALLOCATOR and winner and winner.value is not None:
            if winner.known and found.known and winner.value != value:
                yield (
                    "warning",
                    f"{name} is ignored, because line {winner.line} sets {winner.name}. Merge them.",
                )
            return
        if name in flags and (reason := flags[name].why_dead(self._facts)):
            yield "warning", f"{name} does nothing: {reason}. Use {compound.ALLOCATOR}."
            return
        for key, item in islice(compound.split(value).items(), _MAX_OPTIONS if found.known else 0):
            flag = flags.get(f"{compound.ALLOCATOR}.{key}")
            if problem := option_problem(key, item):
                yield "error", f"{name}: {problem}"
            elif flag and (reason := flag.why_dead(self._facts)):
                yield "error", f"torch raises an error for the option {key}, which is {reason}."
            elif flag and item is not None:
                yield from _value_remarks(flag, item, overrides=len(self._values[name]) > 1)

    def _megatron(self) -> dict[str, str]:
        """Return what a script that launches Megatron-LM says of its layout."""

        def given(option: str) -> str | None:
            return arguments.find(f"{option} {arguments.PLACE}", self._words, ())

        sizes = {"tp": given("--tensor-model-parallel-size"), "cp": given("--context-parallel-size")}
        launches = sizes["tp"] or any(word.endswith("pretrain_gpt.py") for word in self._words)
        if not launches or "$" in (given("--attention-backend") or ""):
            return {}
        fsdp = any(
            re.fullmatch(r"--use-(megatron-fsdp|torch-fsdp2|custom-fsdp)", word) for word in self._words
        )
        facts = {name: size for name, size in sizes.items() if size and size.isdecimal()}
        return facts | {"framework": "megatron", "fsdp": str(fsdp).lower()}


def _value_remarks(flag: Flag, value: str, *, overrides: bool) -> Iterator[Remark]:
    """Yield what is wrong with a valid value. `overrides` is whether the file gives another one too."""
    setting = flag.export(value)
    is_default = flag.default is not None and flag.meaning(value) == flag.meaning(None)
    if flag.is_harmful(value):
        kind = (
            "is likely to slow the job down" if flag.status == "searched" else "is a debugging aid, left on"
        )
        yield "warning", f"{setting} {kind}. {flag.description}"
    elif is_default and flag.status in ("searched", "fixed") and not overrides:
        yield "note", f"{setting} is the default, so it changes nothing."
    elif flag.numerics == "precision" and flag.meaning(value) == "1" and not is_default:
        yield "warning", f"{setting} lowers precision. {flag.description}"
