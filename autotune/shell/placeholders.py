"""Filling in a command's placeholders, and finding the place for a preset's arguments."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import pairwise

from autotune.shell.commands import Call, calls_in
from autotune.shell.scanner import SCRIPT_SUFFIXES, Word, script_indices
from autotune.shell.switches import OVERRIDE

_PLACEHOLDER = re.compile(r"\{(probe_dir|args|shim|python)\}")
_ALL_ARGUMENTS = re.compile(r"\$\{?[@*]")
_HELPERS = re.compile(  # programs that prepare for a job or tidy up after it
    r"|\.|:|\[\[?|\}|cd|set|export|unset|source|trap|shift|ulimit|umask|exit|wait|test|true|for|fi|done"
    r"|echo|printf|date|hostname|sleep|tee|cat|grep|head|tail|ls|cp|mv|rm|mkdir|touch|module|pip|nvidia-smi"
)


def with_args(
    command: Sequence[str], args: Sequence[str], fillings: Mapping[str, Sequence[str]] = {}
) -> list[str]:
    """Return `command`, filled in, with `args` at `{args}` or else after the job's own arguments."""
    command, args = _overridden(command, args)
    filled = _fill(command, {**fillings, "args": args})
    if not args or any("{args}" in word for word in command):
        return filled
    start, jobs = _jobs(filled)
    jobs[-1].append(args)
    return [*filled[:start], *jobs[-1].command()]


def without_args(command: Sequence[str], switches: Sequence[str]) -> list[str]:
    """Return `command` with each switch, written as for a shell, taken out of the job that has it."""
    for switch in switches:
        start, jobs = _jobs(command)
        if job := next((job for job in reversed(jobs) if job.remove_switch(shlex.split(switch))), None):
            command = [*command[:start], *job.command()]
    return list(command)


def doubt_about_args(command: Sequence[str]) -> str | None:
    """Return a warning if the arguments that `with_args` adds may not reach the job."""
    if any("{args}" in word for word in command):
        return None
    *others, job = _jobs(command)[1]
    if others:
        doubt = f"The script runs several programs, and arguments go only to `{' '.join(job.words)}`."
    elif job.wraps_script:
        doubt = "Arguments may not reach the job inside the quoted script."
    elif (job.script or "").endswith(SCRIPT_SUFFIXES) and _ignores_arguments(job.source):
        return f'{job.script} does not read its arguments. Put "$@" after the job\'s own there.'
    else:
        return None
    return f"{doubt} Write {{args}} where they belong."


def _overridden(command: Sequence[str], args: Sequence[str]) -> tuple[Sequence[str], list[str]]:
    """Apply those of `args` that are Hydra overrides of a key which the command sets already.

    Return the edited command, and the arguments that are still to be added.
    """
    rest = []
    for before, word in pairwise(["", *args]):
        may_be_value = before.startswith("-") and "=" not in before and not word.startswith("+")
        if command and OVERRIDE.fullmatch(word) and not may_be_value:
            start, jobs = _jobs(command)
            job = max(reversed(jobs), key=lambda call: "{args}" in call.words)
            if job.override(word):
                command = [*command[:start], *job.command()]
                continue
        rest.append(word)
    return command, rest


def _fill(command: Sequence[str], fillings: Mapping[str, Sequence[str]]) -> list[str]:
    """Return `command` with its placeholders replaced, in one pass so that one in a filling stays text."""

    def fill_word(word: str, is_script: bool) -> list[str]:
        def text(match: re.Match[str]) -> str:
            if (words := fillings.get(match[1])) is None:
                return match[0]
            return shlex.join(words) if is_script or match[1] in ("args", "shim") else words[0]

        if not is_script and (whole := _PLACEHOLDER.fullmatch(word)):
            return list(fillings.get(whole[1], [word]))
        return [_PLACEHOLDER.sub(text, word)]

    scripts = script_indices(command)
    return [filled for index, word in enumerate(command) for filled in fill_word(word, index in scripts)]


def _jobs(command: Sequence[str]) -> tuple[int, list[Call]]:
    """Return the index at which the job's command starts, and the calls that may be the job.

    The likeliest call comes last. The index is 0 unless a shell script only hands on the words after it.
    """
    start = 0
    for index in script_indices(command):
        if _ALL_ARGUMENTS.search(command[index]) and command[index + 2 :]:  # it hands on the words after $0
            start = index + 2
    calls = calls_in(command[start:]) or [Call([Word(word) for word in command[start:]])]
    jobs = [call for call in calls if not _is_helper(call)]
    return start, sorted(jobs or calls, key=lambda call: call.may_train)


def _is_helper(call: Call) -> bool:
    return bool(_HELPERS.fullmatch(os.path.basename(call.program)))


def _ignores_arguments(script: str) -> bool:
    return bool(script) and not re.search(r"\$\{?[@*1-9]|getopts", script)
