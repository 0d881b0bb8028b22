"""The variables that a shell script, an sbatch script or an env file sets, found without running it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from autotune.presets.shell_words import NAME, Command, Scanner, Word

_ASSIGNMENT = re.compile(rf"({NAME})(\+?)=(.*)", re.DOTALL)
_ENV_LINE = re.compile(rf"\s*({NAME})\s*=(.*)")
_SPACED = re.compile(rf"^([ \t]*(?:export[ \t]+)?{NAME})[ \t]+=[ \t]*", re.MULTILINE)
_EXPORT_ITEM = re.compile(r"""'([^']*)'(?=,|$)|"([^"]*)"(?=,|$)|([^,]+)""")
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "time", "exec", "nohup", "$"}
_DECLARERS = {"export", "declare", "typeset", "readonly", "local"}
_SHELLS = {"bash", "sh", "zsh", "sbatch"}
_CONTAINERS = {"docker", "podman", "nerdctl", "enroot", "singularity", "apptainer"}
_OPTIONS = dict.fromkeys(_CONTAINERS, ("-e", "--env")) | dict.fromkeys(("mpirun", "mpiexec"), ("-x",))
_LAUNCHER = re.compile(
    r"(?:.*/)?(?:python[\d.]*|torchrun|srun|sbatch|mpirun|mpiexec|accelerate|deepspeed|bash|sh|env|uv|docker"
    r"|export|.*\.(?:sh|py))|\./.*"
)
_SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".sbatch", ".slurm", ".sub")
_VERBATIM = re.compile(r"^#.*Values are taken literally", re.MULTILINE)


@dataclass(frozen=True)
class Assignment:
    name: str
    value: str | None
    """None where the variable is unset."""
    line: int
    literal: bool = True
    """False if the value depends on an expansion."""
    known: bool = True
    """Whether `value` is what the variable gets when nothing is set outside the file, as with
    `${X:-default}`. Otherwise `value` still has the expansion in it."""


def read_assignments(text: str, file_name: str = "") -> list[Assignment]:
    """In the order of the file. Its name helps to tell a script from an env file."""
    if _VERBATIM.search(text):
        lines = (_ENV_LINE.fullmatch(line) for line in text.split("\n"))
        return [Assignment(line[1], line[2], number) for number, line in enumerate(lines, 1) if line]
    text = _SPACED.sub(r"\1=", text)
    if not file_name.endswith(_SCRIPT_SUFFIXES) and _is_env_file(text):
        return list(_env_file(text))
    return list(_script(Scanner(text)))


def _is_env_file(text: str) -> bool:
    lines = [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")]
    if text.startswith("#!") or any(line.endswith("\\") for line in lines):
        return False
    return all(_ENV_LINE.match(line) or re.fullmatch(NAME, line) for line in lines)


def _env_file(text: str) -> Iterator[Assignment]:
    """A line that makes sense to a shell is read as a shell would. In any other, the value is the rest."""
    outer = Scanner("")
    for number, line in enumerate(text.split("\n"), 1):
        if not (entry := _ENV_LINE.fullmatch(line)):
            continue
        words = [word for command in Scanner(line).commands() for word in command.words]
        stray = next((word for word in words if not _ASSIGNMENT.match(word.source)), None)
        if all(word.closed for word in words) and (not stray or _LAUNCHER.fullmatch(stray.text)):
            yield from _script(Scanner(line, number, outer))
        else:
            yield Assignment(entry[1], re.split(r"\s#", entry[2])[0].strip(), number)


def _script(scanner: Scanner) -> Iterator[Assignment]:
    for command in scanner.commands():
        if command.comment and command.comment.text.startswith("#SBATCH"):
            directive = replace(command.comment, text="sbatch " + command.comment.text[len("#SBATCH") :])
            yield from _script(scanner.within(directive))
        yield from _command(command, scanner)


def _command(command: Command, scanner: Scanner) -> Iterator[Assignment]:
    words = command.words
    start = next((at for at, word in enumerate(words) if not _is_prefix(word)), len(words))
    program, arguments = words[start].text if words[start:] else "", words[start + 1 :]
    own = [found for word in words[:start] for found in _assignment(word)]
    if program in _DECLARERS:
        own += [found for word in arguments for found in _assignment(word)]
    elif program == "setenv" and len(arguments) == 2:
        own += _assignment(replace(arguments[1], text=f"{arguments[0].text}={arguments[1].text}"))
    elif program in ("unset", "unsetenv") and all(word.text != "-f" for word in arguments):
        own += [Assignment(word.text, None, word.line) for word in arguments if re.fullmatch(NAME, word.text)]
    elif program == ":":
        for word in arguments:
            if default := re.match(rf'"?\$\{{({NAME}):?=', word.source):
                own.append(Assignment(default[1], word.text, word.line, False, word.known))
    elif program:  # the assignments before it hold for this command alone
        yield from own
        yield from _passed_on(replace(command, words=words[start:]), scanner)
        return
    yield from own
    for found in own:
        if found.value is None:
            scanner.variables.pop(found.name, None)
        else:
            scanner.variables[found.name] = found.value if found.known else None


def _passed_on(command: Command, scanner: Scanner) -> Iterator[Assignment]:
    """What a command line gives to the programs that it starts."""
    words = command.words
    options: set[str] = set()
    shell = in_env = False
    for before, word in pairwise([Word(0), *words]):
        program = word.text.rpartition("/")[2]
        option, _, rest = word.text.partition("=")
        if in_env and before.text in ("-u", "--unset"):
            yield Assignment(word.text, None, word.line)
        elif before.text in options or (in_env and _ASSIGNMENT.match(word.text)):
            yield from _assignment(word)
        elif option in options:
            yield from _assignment(replace(word, text=rest))
        elif "--export" in (before.text, option):
            for item in _EXPORT_ITEM.finditer(rest if option == "--export" else word.text):
                yield from _assignment(_item(word, item[1] or item[2] or item[3] or ""))
        elif (shell and re.fullmatch(r"-[a-z]*c", before.text)) or before.text == "--wrap":
            yield from _script(scanner.within(word))
        elif option == "--wrap":
            yield from _script(scanner.within(replace(word, text=rest)))
        else:
            options.update(_OPTIONS.get(program, ()))
            shell |= program in _SHELLS
            in_env = program in ("env", "sudo") or (in_env and word.text.startswith("-"))
    for document in command.inputs if shell else ():
        yield from _script(scanner.within(document))


def _item(word: Word, text: str) -> Word:
    """One of the items of `word`, which need not share the expansions of the others."""
    known = word.known or not re.search(r"[$`]", text)
    return replace(word, text=text, known=known, literal=word.literal or (known and text in word.source))


def _is_prefix(word: Word) -> bool:
    return word.source in _KEYWORDS or bool(_ASSIGNMENT.match(word.source))


def _assignment(word: Word) -> list[Assignment]:
    if not (match := _ASSIGNMENT.fullmatch(word.text)):
        return []
    name, appends, value = match.groups()
    if appends:
        return [Assignment(name, f"${{{name}}}{value}", word.line, literal=False, known=False)]
    return [Assignment(name, value, word.line, word.literal and word.closed, word.known and word.closed)]
