"""What is wrong with the variables that a file sets."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from autotune.files import read_text
from autotune.flags import compound
from autotune.flags.catalogue import catalogue, conflicts, option_problem, value_problem
from autotune.flags.conditions import facts_of
from autotune.flags.flag import Flag
from autotune.flags.spelling import meant_by
from autotune.lint.names import RETIRED, expected_reader, is_of_interest, range_problem
from autotune.lint.overrides import misspelt
from autotune.lint.sources import FileReading, read_source
from autotune.probe.frameworks.recognition import (
    CERTAIN,
    agreed_facts,
    best_match,
    call_of,
    calls_of,
    trainers_among,
)
from autotune.records.config import Settings
from autotune.records.stack import MEGATRON_CORE, Stack
from autotune.shell.assignments import Assignment, refuse_stray_bytes
from autotune.shell.commands import Call
from autotune.versions import compare, is_older

Severity = Literal["error", "warning", "note"]
Remark = tuple[Severity, str]
Placed = tuple[Assignment, Remark]

OLDEST_TORCH = "2.6"
_MAX_OPTIONS = 100
"""How many of the allocator's options are checked. torch has about twenty."""
_MAX_EARLIER = 200
"""How many overwritten values, such as those in another branch, are checked against the constraints."""
_IGNORE = re.compile(r"#\s*autotune:\s*ignore\b")
_REFERENCE = re.compile(r"(?:\$\{?|\boc\.env:)(\w+)")
_GETENV = re.compile(r"""(?<!\] = os\.)(?:getenv\(|environ\.get\()["'](\w+)""")
_SOURCED = re.compile(r"""(?m)^[ \t]*(?:source|\.)[ \t]+["']?(?!=|\S*(?:activate|conda))([^\s;"']+)""")
_AMD = re.compile(r"\b(?:RCCL|HSA|ROCR|HIP|MIOPEN)_[A-Z]|(?i:(?<![a-z])(?:rocm|mi[23]\d\d[xa]?\b))")


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    flag: str
    severity: Severity
    message: str


@dataclass(frozen=True)
class Review:
    """What lint found in a file, and how far it could see."""

    findings: list[Finding]
    checked: int
    """How many settings of known libraries had a value to check."""
    unchecked: list[str]


def lint_file(path: Path, stack: Stack) -> list[Finding]:
    return review_file(path, stack).findings


def review_file(path: Path, stack: Stack) -> Review:
    text = read_text(path)
    source = read_source(path, text)
    refuse_stray_bytes(source.assignments, path)
    calls = calls_of(text)
    checker = _Checker(text, source, calls, stack)
    remarks = [(found, remark) for found in source.assignments for remark in checker.remarks(found)]
    # That a setting is lost matters only if it would have done something, and then its value does not.
    idle = {(found.name, found.line) for found, _ in remarks if checker.is_unread(found.name)}
    lost = {(found.name, found.line): (found, why) for found, why in source.lost}
    remarks = [
        (found, remark)
        for found, remark in remarks
        if (found.name, found.line) in idle or (found.name, found.line) not in lost or remark[0] == "error"
    ]
    remarks += [(found, ("warning", why)) for place, (found, why) in lost.items() if place not in idle]
    remarks += _misspelt_options(calls, source.code)
    settings = [
        found for found in source.assignments if found.value is not None and is_of_interest(found.name)
    ]
    findings = dict.fromkeys(
        Finding(str(path), found.line, found.name, severity, message)
        for found, (severity, message) in (*remarks, *checker.conflicts(), *_doubts(source, settings, stack))
        if not _IGNORE.search(checker.line_of(found))
    )
    return Review(
        sorted(findings, key=lambda finding: finding.line),
        sum(found.known for found in settings),
        list(_unchecked(source, settings, checker.is_amd)),
    )


def _misspelt_options(calls: Sequence[Call], code: str) -> Iterator[Placed]:
    for call in calls:
        match = best_match([call])
        for key, meant in misspelt(call):
            written = re.search(rf"(?<![\w.-]){re.escape(key)}(?![\w.-])", code)
            place = Assignment(key, "", code.count("\n", 0, written.start() if written else 0) + 1)
            if match and match.evidence == CERTAIN:
                yield place, ("error", f"{match.framework.title} has no {key}. Did you mean {meant}?")
            else:
                yield place, ("warning", f"{key} looks misspelt. Did you mean {meant}?")


def _doubts(source: FileReading, settings: list[Assignment], stack: Stack) -> Iterator[Placed]:
    """Yield a note if the file could not be judged at all, since silence would read as approval."""
    if settings and is_older(stack.torch, OLDEST_TORCH):
        message = (
            f"torch {stack.torch} is older than {OLDEST_TORCH}, the oldest that the catalogue covers. "
            "It may not read this file's settings, or may refuse them."
        )
        yield settings[0], ("note", message)
    if source.unread and not settings:
        first = source.unread[0]
        message = f"{first.name} is named here, but no value for it could be read, so nothing was checked."
        yield first, ("note", message)


def _unchecked(source: FileReading, settings: list[Assignment], is_amd: bool) -> Iterator[str]:
    if computed := dict.fromkeys(found.name for found in settings if not found.known):
        yield f"values that only a run would tell: {', '.join(computed)}"
    if unread := dict.fromkeys(mention.name for mention in source.unread):
        yield f"names with no value beside them: {', '.join(unread)}"
    if sourced := dict.fromkeys(_SOURCED.findall(source.code)):
        yield f"the files that it sources: {', '.join(sourced)}"
    if is_amd and settings:
        yield "the defaults and names of RCCL and the other ROCm libraries"
    if not settings:
        yield "anything: no setting of a library that the catalogue covers was found"


class _Checker:
    def __init__(self, text: str, source: FileReading, calls: Sequence[Call], stack: Stack) -> None:
        assignments = source.assignments
        self.is_amd = bool(_AMD.search(f"{source.code} {stack.gpu} {stack.torch}"))
        self._lines = text.split("\n")
        self._stack = stack
        self._facts = facts_of(stack)
        lost = {(found.name, found.line) for found, _ in source.lost}
        self._last = {found.name: found for found in assignments if (found.name, found.line) not in lost}
        self._earlier = [
            found
            for found in assignments
            if found.known
            and found.name in catalogue().flags
            and found is not self._last.get(found.name, found)
        ]
        self._values: dict[str, set[str | None]] = defaultdict(set)
        for found in assignments:
            self._values[found.name].add(found.value)
        code = source.code.split("\n")
        self._job, self._arguments = _job_in(calls, code)
        # A variable that the file goes on to use is its own, whatever it resembles.
        self._used = {
            name
            for line in code
            for name in _REFERENCE.findall(line[:2000])
            if f"{name}=" not in line[:2000] and not line.lstrip().startswith("echo ")
        }
        self._used.update(_GETENV.findall(source.code))

    def line_of(self, found: Assignment) -> str:
        return self._lines[min(found.line, len(self._lines)) - 1]

    def is_unread(self, name: str) -> bool:
        flag = catalogue().flags.get(name)
        return bool(flag.why_dead(self._facts)) if flag else name in RETIRED

    def remarks(self, found: Assignment) -> Iterator[Remark]:
        name, value, flag = found.name, found.value, catalogue().flags.get(found.name)
        if value is None:
            return
        if name in RETIRED:
            if not self.is_amd and compare(self._stack.nccl or "2.21", RETIRED[name]) == 1:
                yield "warning", f"{name} does nothing: NCCL {RETIRED[name]} was the last to read it."
        elif flag is None and (meant := meant_by(name)):
            if name not in self._used and (
                not name.islower() or re.search(r"\b(export|ENV) ", self.line_of(found))
            ):
                yield "error", f"No library reads {name}. Did you mean {meant}?"
        elif reader := expected_reader(name):
            if found.exported and name not in self._used and not (self.is_amd and name.startswith("NVTE_")):
                others = "It does nothing, unless a plugin, an older release or your own code does."
                yield "note", f"No current release of {reader} reads {name}. {others}"
        elif name in compound.ALLOCATOR_NAMES:
            yield from self._allocator(found, value)
        elif flag and (reason := flag.why_dead(self._facts)):
            if flag.status != "dead" or name not in self._used:
                yield "warning", f"{name} does nothing: {reason}. {flag.description}"
        elif found.known and (problem := value_problem(name, value)):
            yield "error", f"{name}={value} is invalid. {problem}"
        elif found.known and (problem := range_problem(name, value)):
            yield "warning", f"{name}={value} is out of range. {problem}"
        elif found.known and flag:
            other_default = self.is_amd and flag.part in ("nccl", "te")
            yield from _value_remarks(flag, value, overrides=other_default or len(self._values[name]) > 1)

    def conflicts(self) -> list[Placed]:
        """Return the constraints that the final values break together, or an earlier value by itself."""
        final = {name: found for name, found in self._last.items() if found.known}
        broken = self._broken_by(final)
        for found in islice(self._earlier, _MAX_EARLIER):
            broken += [each for each in self._broken_by({found.name: found}) if each[1][0] == "error"]
        return broken

    def _broken_by(self, final: dict[str, Assignment]) -> list[Placed]:
        env = {name: found.value for name, found in final.items() if found.value is not None}
        settings = Settings(env, tuple(final.keys() - env.keys()), self._arguments)
        flags = catalogue().flags
        reported: dict[tuple[Assignment, str], Remark] = {}
        broken = conflicts(settings, replace(self._stack, facts=self._job | self._stack.facts))
        errors = [(rule.id, set(names)) for rule, names in broken if rule.severity == "error"]
        for rule, names in broken:
            if rule.severity != "error" and any(id == rule.id and more >= set(names) for id, more in errors):
                continue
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


def _job_in(calls: Sequence[Call], code: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the facts of the job that a file starts and, under Megatron Core, its arguments."""
    # A manifest or a template has no command that can be followed, so all its words stand for one.
    every = [word.strip("\"'") for line in code if re.search(r"--|\w\.\w", line) for word in line.split()]
    found = trainers_among(calls) or trainers_among([call_of(["$@", *every])])
    # A script that only uses a framework may set anything in its code. Megatron-LM's options are its own.
    trainers = [each for each in found if each.evidence == CERTAIN or each.framework.name == "megatron"]
    if (facts := agreed_facts(trainers)).get("framework") not in MEGATRON_CORE:
        return facts, ()
    words = [word for trainer in trainers for word in trainer.call.words]
    backends = set(re.findall(r"attention.backend[ =](\S+)", " ".join(words)))
    if len(backends) > 1 or "$" in "".join(backends):  # the one in force may agree with the variables
        del facts["framework"]
    if not any(re.search("[-_]fsdp", word) for word in words):
        facts["fsdp"] = "false"
    return facts, tuple(trainers[0].call.words)


def _value_remarks(flag: Flag, value: str, *, overrides: bool) -> Iterator[Remark]:
    """Yield the remarks on a valid value, such as that it is harmful or is the default.

    `overrides` says that the job might otherwise get another value, so that setting the default has a
    purpose.
    """
    setting = flag.export(value)
    is_default = flag.default is not None and flag.meaning(value) == flag.meaning(None)
    if flag.is_harmful(value) and flag.affects == ("startup",):
        yield "note", f"{setting} makes the job slower to start. {flag.description}"
    elif flag.is_harmful(value):
        kind = (
            "is likely to slow the job down" if flag.status == "searched" else "is a debugging aid, left on"
        )
        yield "warning", f"{setting} {kind}. {flag.description}"
    elif is_default and flag.status in ("searched", "fixed") and not overrides:
        yield "note", f"{setting} is the default, so it changes nothing."
    elif flag.numerics == "precision" and flag.meaning(value) == "1" and not is_default:
        yield "warning", f"{setting} lowers precision. {flag.description}"
