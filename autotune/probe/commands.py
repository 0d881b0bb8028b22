"""Reading and editing the arguments of a command, also one inside `bash -c '...'`."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

SHELL_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")

_SOURCE_BYTES = 500_000
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_WORD = r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|"""
_WORD += r"""\$\((?:[^()]|\([^()]*\))*\)|\$\{[^}]*\}|`[^`]*`|[^\s'"`\\;&|()<>])+"""
_TOKEN = re.compile(
    rf"(?P<skip>\\\n|[ \t]+|#[^\n]*|(?:\d*[<>]+&?|&>>?)[ \t]*{_WORD})"
    rf"|(?P<end>&&|\|\||[;&|()\n])|(?P<word>{_WORD})",
    re.DOTALL,
)
_TRACKERS = {"wandb", "mlflow", "tensorboard", "comet_ml", "clearml", "neptune", "swanlab", "trackio"}
_TRACKERS |= {"azure_ml", "codecarbon", "dagshub", "dvclive", "flyte"}
_BOOLEANS = {"": "true", "true": "true", "1": "true", "false": "false", "0": "false"}
_CONSTANT = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\$`])*"|\\.|[^'"\\$`])*""", re.DOTALL)
_LOOKS_LIKE_OPTION = re.compile(r"--|-[A-Za-z]|\{args\}$")


@dataclass(frozen=True)
class Word:
    text: str
    source: str | None = None
    """As written in a shell script, so that its quotes and variables stay as they are."""


class Call:
    """One program with its arguments. Option names match with `-` or `_`, and with or without `=`."""

    def __init__(self, words: Sequence[Word], rebuild: Callable[[list[Word]], list[Word]]) -> None:
        self._words = list(words)
        self._rebuild = rebuild
        self.detached = False
        """It ends in `&`."""

    @property
    def words(self) -> list[str]:
        return [word.text for word in self._words]

    @property
    def names(self) -> list[str]:
        """The last part of each word that could be a program."""
        return [os.path.basename(word) for word in self.words if not word.startswith("-") and "=" not in word]

    @property
    def hides_options(self) -> bool:
        """Whether a shell variable or a shell script may add options that cannot be seen."""
        if self.script and self.script.endswith(SHELL_SUFFIXES):
            return True
        return any(re.match(r'[$`]|"\$(?:@|\{\w*\[?@)', word.source or "") for word in self._words)

    @property
    def script(self) -> str | None:
        """The first Python script, else the last shell script: a wrapper comes before what it starts."""
        found = [word for word in self.words if word.endswith((".py", *SHELL_SUFFIXES)) and "=" not in word]
        return next((script for script in found if script.endswith(".py")), found[-1] if found else None)

    @property
    def source(self) -> str:
        """The text of `script`, or "" if it cannot be read."""
        if self.script and os.path.isfile(self.script):
            with contextlib.suppress(OSError), open(self.script, encoding="utf-8", errors="replace") as file:
                return file.read(_SOURCE_BYTES)
        return ""

    @property
    def wraps_script(self) -> bool:
        """Whether it hands a shell a script that cannot be edited."""
        return _script_index(self._words) is not None

    def command(self) -> tuple[str, ...]:
        """The whole command that this call is part of, with the edits."""
        return tuple(word.text for word in self._rebuild(self._words))

    def has(self, *names: str) -> bool:
        return any(self._places(name) for name in names)

    def get(self, name: str) -> str | None:
        """The last value of `--name value`, `--name=value` or `name=value`; "" for a bare switch."""
        if not (places := self._places(name)):
            return None
        start, end = places[-1]
        return self.words[start + 1] if end - start > 1 else self.words[start].partition("=")[2]

    def may_have(self, name: str) -> bool:
        """Whether the option is given, or is written in a variable or script that may pass it on."""
        if self.has(name) or not self.hides_options:
            return self.has(name)
        text = f"{' '.join(self.command())} {self.source}"
        text += "".join(f" {os.environ.get(variable, '')}" for variable in re.findall(r"\$\{?(\w+)", text))
        return bool(re.search(rf"{re.escape(_plain(name))}(?![\w.-])", _plain(text)))

    def sizes(self, options: Mapping[str, str]) -> dict[str, str]:
        """Returns, for each key whose option is given a whole number, that number."""
        return {key: str(int(n)) for key, name in options.items() if (n := self.get(name) or "").isdecimal()}

    def switches(self, options: Mapping[str, str]) -> dict[str, str]:
        """Returns "true" or "false" for each key whose option is given."""
        given = {key: value for key, name in options.items() if (value := self.get(name)) is not None}
        return {key: _BOOLEANS[value.lower()] for key, value in given.items() if value.lower() in _BOOLEANS}

    def remove(self, name: str) -> bool:
        """Takes out an option and its value."""
        places = self._places(name)
        for start, end in reversed(places):
            del self._words[start:end]
        return bool(places)

    def set(self, name: str, value: str | None = None) -> str:
        """Replaces or adds an option, and returns it as one would type it."""
        self.remove(name)
        return self.add(name, value)

    def add(self, name: str, value: str | None = None) -> str:
        """Adds an option after the others, and returns it as one would type it."""
        texts = [name] if value is None else [name, value] if name.startswith("--") else [f"{name}={value}"]
        end = len(self._words) - (self.words[-1] == "{args}")
        self._words[end:end] = map(Word, texts)
        return " ".join(text if "{probe_dir}" in text else _quote(text) for text in texts)

    def keep_place_for_args(self) -> None:
        """Arguments appended to `bash -c SCRIPT` would go to the shell, and not to the program in it."""
        in_script = any(word.source for word in self._words)
        if in_script and not any("{args}" in word for word in self.command()):
            self._words.append(Word("{args}"))

    def _places(self, name: str) -> list[tuple[int, int]]:
        words, places = self.words, []
        for index, word in enumerate(words):
            key, equals, _ = word.partition("=")
            if _plain(key) == _plain(name) and (equals or name.startswith("-")):
                end = index + 1
                while not equals and end < len(words) and self._is_value(end, first=end == index + 1):
                    end += 1
                places.append((index, end))
        return places

    def _is_value(self, index: int, *, first: bool) -> bool:
        """Of the options that are edited, only one takes a list: `--report_to wandb mlflow`."""
        text = self._words[index].text
        return not _LOOKS_LIKE_OPTION.match(text) if first else text in _TRACKERS


def calls_in(command: Sequence[str]) -> list[Call]:
    """The command itself or, if it hands a script to a shell, each simple command of that script."""
    return list(_calls([Word(word) for word in command], lambda words: words))


def _calls(words: list[Word], rebuild: Callable[[list[Word]], list[Word]]) -> Iterator[Call]:
    index = _script_index(words)
    # Quoting an inner script anew would stop the outer shell from expanding variables in it.
    source = words[index].source if index else None
    if not index or (source and not _CONSTANT.fullmatch(source)):
        yield Call(words, rebuild)
        return
    script = words[index].text
    for tokens, ending in _simple_commands(script):

        def rebuild_script(edited: list[Word], tokens: list[re.Match[str]] = tokens) -> list[Word]:
            return rebuild([*words[:index], Word(_replaced(script, tokens, edited)), *words[index + 1 :]])

        for call in _calls([Word(_unquote(token[0]), token[0]) for token in tokens], rebuild_script):
            call.detached |= ending == "&"
            yield call


def _script_index(words: list[Word]) -> int | None:
    shell = False
    for index, word in enumerate(words[:-1]):
        if shell and re.fullmatch(r"-[a-z]*c[a-z]*", word.text):
            return index + 1
        is_shell_option = word.text.startswith(("-", "+")) or word.text == "pipefail"
        shell = os.path.basename(word.text) in _SHELLS or (shell and is_shell_option)
    return None


def _simple_commands(script: str) -> Iterator[tuple[list[re.Match[str]], str]]:
    tokens: list[re.Match[str]] = []
    for token in _TOKEN.finditer(script):
        if token["word"]:
            tokens.append(token)
        elif token["end"] and tokens:
            yield tokens, token["end"]
            tokens = []
    if tokens:
        yield tokens, ""


def _replaced(script: str, tokens: list[re.Match[str]], words: list[Word]) -> str:
    """Redirections between the words move behind them, where they mean the same."""
    start, end = tokens[0].start(), tokens[-1].end()
    skipped = (token["skip"] or "" for token in _TOKEN.finditer(script, start, end))
    redirections = [text for text in skipped if text.strip("\\\n \t")]
    texts = [word.source or _quote(word.text) for word in words]
    return script[:start] + " ".join(texts + redirections) + script[end:]


def _quote(text: str) -> str:
    """Placeholders are quoted when they are filled in."""
    if re.fullmatch(r"\S*\{(?:probe_dir|args)\}\S*", text):
        pieces = re.split(r"(\{(?:probe_dir|args)\})", text)
        return "".join(piece if n % 2 or not piece else shlex.quote(piece) for n, piece in enumerate(pieces))
    return shlex.quote(text)


def _unquote(source: str) -> str:
    try:
        return " ".join(shlex.split(source.replace("\\\n", "")))
    except ValueError:
        return source


def _plain(name: str) -> str:
    return name.lstrip("+").replace("_", "-")
