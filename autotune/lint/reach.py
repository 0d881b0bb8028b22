"""Settings of a shell script that never reach the job: those not exported, and those that Slurm drops."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from autotune.lint.names import is_library_name
from autotune.shell.assignments import EXPORT_ITEM, Assignment
from autotune.shell.launchers import FRAMEWORKS, LAUNCHER
from autotune.shell.scanner import Scanner, Word, program_index

Loss = tuple[Assignment, str]

_STARTS_A_JOB = "|".join([LAUNCHER, *FRAMEWORKS, "eval"])
_LAUNCH = re.compile(rf'(?m)(?<![\w$-])(?:{_STARTS_A_JOB})[ \t]|\.py\b|^[ \t]*(?:\./|"?\$)')
_NO_JOB = {"hostname", "nvidia-smi", "mkdir", "echo", "ls", "cp", "rm"}
_TAKES_WORDS = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_DEBUG_SUBSYS")


def lost_in_shell(text: str, code: str, assignments: list[Assignment]) -> Iterator[Loss]:
    """Yield each lost setting with the reason. `code` is the script without its comments."""
    settings = [found for found in assignments if found.value is not None and is_library_name(found.name)]
    # A file that starts nothing may be sourced by one that exports it all.
    if _LAUNCH.search(code):
        yield from _never_exported(code, settings)
    if "--export" in code or "EXPORT_ENV" in code:
        yield from _through_slurm(text, assignments)


def _never_exported(code: str, settings: list[Assignment]) -> Iterator[Loss]:
    lines = code.split("\n")
    own = {found.name for found in settings} - {found.name for found in settings if found.exported}
    commands = "\n".join(line for line in lines if not re.match(r"\s*(?:echo|printf)\b[^>]*$", line))
    passed_on = set(re.findall(r"\b\w+\b(?!=|:?[-=][^\n]{0,200}\})", commands))
    for found in settings:
        if found.name in own and found.name not in passed_on:
            advice = "Put `export` before it."
            yield found, f"{found.name} is never exported, so the job does not see it. {advice}"


def _through_slurm(text: str, assignments: list[Assignment]) -> Iterator[Loss]:
    scanner = Scanner(text)
    scanner.variables.update({found.name: found.value for found in assignments if found.known})
    inherited, has_several = "ALL", text.count("--export") > 1
    exported: dict[str, Assignment] = {}
    dropped: dict[Assignment, str] = {}
    arrived: set[Assignment] = set()
    for command in scanner.commands():
        directive = next(scanner.within(command.directive).commands()).words if command.directive else []
        if option := _export_option(directive):
            inherited = option.text
            yield from _cut_values(option)
        start, texts = program_index(command.words), [word.text for word in command.words]
        program = "".join(texts[start : start + 1]).rpartition("/")[2]
        given = [word for word in command.words if "=" in word.text] if program == "export" else []
        before = {found.name: found for found in map(_setting, given or command.words[:start])}
        if program == "unset":
            before = {name: Assignment(name, "ALL", 0) for name in texts if name.endswith("_EXPORT_ENV")}
        choice = before.get("SRUN_EXPORT_ENV") or before.get("SLURM_EXPORT_ENV")
        listed = (choice.value or "ALL") if choice else inherited
        if program in ("export", "unset", ""):
            inherited = listed
            exported |= {name: before[name] for name in before if given and is_library_name(name)}
        elif option := _export_option(command.words) if program in ("srun", "sbatch", "salloc") else None:
            listed = option.text
            yield from _cut_values(option)
        if program == "srun" and not command.document and not _NO_JOB.intersection(texts):
            # Options in a variable or an array may hold an --export of their own.
            hidden = "$" in listed or (has_several and any(map(_is_opaque, command.words)))
            passes_all = hidden or "ALL" in listed.upper().split(",")
            named = set(re.findall(r"\w+", " ".join([listed, *texts[start:]])))
            for found in (exported | before).values():
                if passes_all or found.name in named:
                    arrived.add(found)
                else:
                    dropped.setdefault(found, listed)
    for found, listed in dropped.items():
        if found not in arrived and is_library_name(found.name):
            why = f"--export={listed} leaves it out of srun's tasks"
            yield found, f"{found.name} does not reach the job: {why}. Give srun --export=ALL."


def _is_opaque(word: Word) -> bool:
    return word.text.startswith("$") or (not word.literal and "--export" in word.text)


def _setting(word: Word) -> Assignment:
    name, _, value = word.text.partition("=")
    return Assignment(name, value, word.line)


def _export_option(words: list[Word]) -> Word | None:
    """Return the list that is given to `--export`."""
    for before, word in pairwise(words):
        if before.text == "--export" or word.text.startswith("--export="):
            return replace(word, text=word.text.removeprefix("--export="))
    return None


def _cut_values(option: Word) -> Iterator[Loss]:
    for item, following in pairwise(match[0] for match in EXPORT_ITEM.finditer(option.text)):
        found = _setting(replace(option, text=item))
        if not found.value or not is_library_name(found.name):
            continue
        is_variable = re.fullmatch(r"""['"]?(?:\w+=.*|[A-Z_][A-Z0-9_]*|\w+_proxy|\$.*)""", following)
        is_word = found.name in _TAKES_WORDS and re.fullmatch(r"(?!ALL$|PATH$|HOME$)[A-Z0-9]+", following)
        if found.value[0] in "\"'":
            what = f"keeps the quotes inside its list, so {found.name} gets them as part of its value"
        elif is_word or not is_variable:
            what = f"splits its list at every comma, so {found.name} is cut to {found.value}"
        else:
            continue
        yield found, f"Slurm's --export {what}. Export the variable before this command instead."
