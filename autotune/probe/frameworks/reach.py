"""How options can reach the trainer that the first launch ran: as arguments, or in its config file."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.config_files.documents import ConfigFile
from autotune.errors import InputError
from autotune.shell.commands import calls_in
from autotune.shell.interpreter import follow
from autotune.shell.placeholders import with_args
from autotune.shell.scanner import SCRIPT_SUFFIXES
from autotune.shell.switches import spelling
from autotune.shell.syntax import Unreadable
from autotune.shell.trainers import likely_trainers, name_of

SUBCOMMAND = re.compile(r"[a-z][\w.-]*[-_]checkpoint:[\w-]+")
"""One of torchtitan 0.3's, which takes all the options that follow it for its own."""
_MARK = "--autotune-mark"
_ALL_ARGUMENTS = re.compile(r"\$\{?[@*]")
_SHELL = re.compile(r"#![^\n]*\b(?:ba|da|k|z)?sh\b")
_MOST_CHARACTERS = 500_000


def reach(seen: Mapping[str, str], command: Sequence[str], argv: Sequence[str], cwd: str) -> dict[str, str]:
    """Return the facts `options`, `options_via` and `config_file`, given the facts that the hook has `seen`.

    A candidate reports the values that it really ran with, so a wrong answer costs a launch and no more.
    """
    options, file = seen.get("options", "").split(), _editable(seen.get("config_file", ""), cwd)
    parses_argv = seen.get("options_via") == "arguments"
    if parses_argv and passes_arguments(command, argv):
        via = "arguments"
    elif file:
        via, given = "file", {_option(word) for word in argv if parses_argv}  # these beat the file
        options = [option for option in options if _option(f"--{option}") not in given]
    else:
        via, options = "none", []
    return {"options": " ".join(options), "options_via": via, "config_file": file}


def _editable(file: str, cwd: str) -> str:
    """Return a config file's name as a preset holds it, or "" if it cannot be edited from here."""
    if not os.path.isfile(file):
        return ""
    try:
        ConfigFile(path := Path(file))
    except InputError:
        return ""
    return str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)


def passes_arguments(command: Sequence[str], argv: Sequence[str]) -> bool:
    """Return whether arguments that are added to the command would end up in the trainer's `argv`."""
    if any("{args}" in word for word in command):
        return True
    if any(map(SUBCOMMAND.fullmatch, argv)):
        return False
    marked = with_args(command, [_MARK])
    words = next((call.words for call in calls_in(marked) if _MARK in call.words), marked)
    script = argv[0] if argv else ""
    is_module = "-m" in words and any(f"/{word.replace('.', '/')}" in script for word in words if word)
    if is_module or os.path.basename(script) in map(os.path.basename, words):
        return True
    if texts := list(filter(None, map(_shell_text, words))):
        return _hands_on(texts[-1], script)
    # What is left is a program such as `trl sft`, or a script inside a container.
    return any(word.startswith("--") and _option(word) in map(_option, argv) for word in words)


def _hands_on(text: str, script: str) -> bool:
    """Return whether a shell script gives its own arguments to the command that starts the job."""
    try:
        runs = follow(text).runs
    except Unreadable:
        return bool(_ALL_ARGUMENTS.search(text))
    named = [run for run in runs if name_of(run) == os.path.basename(script)]
    words = (word for run in named or likely_trainers(runs) or runs for word in run.words)
    return any(_ALL_ARGUMENTS.search(str(word)) for word in words)


def _shell_text(word: str) -> str:
    if not (os.path.isfile(word) and os.access(word, os.R_OK)):
        return ""
    with open(word, encoding="utf-8", errors="replace") as file:
        text = file.read(_MOST_CHARACTERS)
    return text if word.endswith(SCRIPT_SUFFIXES) or _SHELL.match(text) else ""


def _option(word: str) -> str:
    """Return the option that a word gives, which is the same for `--no-a_b` and `--a-b=1`."""
    return re.sub(r"(?<=[-.])no-", "", spelling(word.partition("=")[0]))
