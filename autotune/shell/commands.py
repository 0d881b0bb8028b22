"""Reading and editing the arguments of a command, also one inside `bash -c '...'`."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence

from autotune.scalars import boolean
from autotune.shell.launchers import PYTHON, STARTS_RANKS
from autotune.shell.scanner import SCRIPT_SUFFIXES, Command, Scanner, Word, program_index, script_indices
from autotune.shell.switches import OVERRIDE, spans

_SOURCE_BYTES = 500_000
_TRAINERS = re.compile("|".join([PYTHON, *STARTS_RANKS, r".*\.py"]))
_TRACKERS = {"wandb", "mlflow", "tensorboard", "comet_ml", "clearml", "neptune", "swanlab", "trackio"}
_TRACKERS |= {"azure_ml", "codecarbon", "dagshub", "dvclive", "flyte"}
_LOOKS_LIKE_OPTION = re.compile(r"--|-[A-Za-z]|\{args\}$")


class Call:
    """One program with its arguments. Option names match with `-` or `_`, and with or without `=`."""

    def __init__(self, words: Sequence[Word], rebuild: Callable[[list[Word]], list[Word]] = list) -> None:
        self._words = list(words)
        self._rebuild = rebuild
        self.detached = False
        """Whether it ends in `&`."""
        self._tail: list[Word] = []

    @property
    def words(self) -> list[str]:
        return [word.text for word in self._words]

    @property
    def program(self) -> str:
        """The word that names the program, or "" if the call only sets variables."""
        return [*self.words, ""][program_index(self._words)]

    @property
    def may_train(self) -> bool:
        """Whether it starts Python, a launcher or a script."""
        return any(_TRAINERS.fullmatch(name) or name.endswith(SCRIPT_SUFFIXES) for name in self.names)

    @property
    def names(self) -> list[str]:
        """The base name of each word that could be a program."""
        return [os.path.basename(word) for word in self.words if not word.startswith("-") and "=" not in word]

    @property
    def hides_options(self) -> bool:
        """Whether a shell variable or a shell script may add options that cannot be seen."""
        if self.script and self.script.endswith(SCRIPT_SUFFIXES):
            return True
        return any(re.match(r'[$`]|"\$(?:@|\{\w*\[?@)', word.source) for word in self._words)

    @property
    def script(self) -> str | None:
        """The first Python script among its words, or else the last shell script.

        The last is taken because a wrapper script comes before the script that it starts.
        """
        found = [word for word in self.words if word.endswith((".py", *SCRIPT_SUFFIXES)) and "=" not in word]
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
        return bool(script_indices(self.words))

    def command(self) -> tuple[str, ...]:
        """The whole command that this call is part of, with the edits."""
        return tuple(word.text for word in self._rebuild(self._words + self._tail))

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
        given = {key: boolean(self.get(name) or "true") for key, name in options.items() if self.has(name)}
        return {key: str(truth).lower() for key, truth in given.items() if truth is not None}

    def remove(self, name: str) -> bool:
        """Takes out an option and its value."""
        places = self._places(name)
        for start, end in reversed(places):
            del self._words[start:end]
        return bool(places)

    def remove_switch(self, switch: Sequence[str]) -> bool:
        """Remove a switch, and return whether the call had it.

        If both the launcher and its script are given the switch, only the script's is removed.
        """
        found = list(spans(switch, self.words))
        for start, end in reversed([span for span in found if span[0] > self._job_start] or found):
            del self._words[start:end]
        return bool(found)

    def override(self, word: str) -> bool:
        """Gives the value in `a.b=1` to the call's own override of that key, if it has one.

        That one keeps its plus signs, which tell Hydra whether the config has the key.
        """
        if not (new := OVERRIDE.fullmatch(word)):
            return False
        for index in reversed(range(self._job_start + 1, len(self._words))):
            old = OVERRIDE.fullmatch(self._words[index].text)
            if old and old[2] == new[2] and (self.script or not old[2].isupper()):
                self._words[index] = Word(f"{old[1]}{new[2]}={new[3]}")
                return True
        return False

    @property
    def _job_start(self) -> int:
        return self.words.index(self.script) if self.script else program_index(self._words)

    def set(self, name: str, value: str | None = None) -> str:
        """Replaces or adds an option, and returns it as one would type it."""
        self.remove(name)
        return self.add(name, value)

    def add(self, name: str, value: str | None = None) -> str:
        """Adds an option after the others, and returns it as one would type it."""
        texts = [name] if value is None else [name, value] if name.startswith("--") else [f"{name}={value}"]
        self.append(texts)
        return " ".join(text if "{probe_dir}" in text else _quote(text) for text in texts)

    def append(self, texts: Sequence[str]) -> None:
        """Adds words at the end, but before a final `{args}`."""
        end = len(self._words) - (self.words[-1:] == ["{args}"])
        self._words[end:end] = map(Word, texts)

    def end_options_at(self, word: str, after: str) -> None:
        """Set aside the rest from the first `word` that follows `after`, and keep a place for arguments."""
        if after in self.words and word in self.words[self.words.index(after) :]:
            at = self.words.index(word, self.words.index(after))
            self._words, self._tail = self._words[:at], self._words[at:]
            if not any("{args}" in text for text in self.command()):
                self._words.append(Word("{args}"))

    def keep_place_for_args(self) -> None:
        """Add `{args}` to a call inside a script, so that argument flags go to it and not to another call."""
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
        """Returns whether a word is an option's value. Only `--report_to wandb mlflow` takes several."""
        text = self._words[index].text
        return not _LOOKS_LIKE_OPTION.match(text) if first else text in _TRACKERS


def calls_in(command: Sequence[str]) -> list[Call]:
    """Return the command itself or, if it hands a script to a shell, each simple command of that script."""
    return list(_calls([Word(word) for word in command], list))


def _calls(words: list[Word], rebuild: Callable[[list[Word]], list[Word]]) -> Iterator[Call]:
    index = min(script_indices([word.text for word in words]), default=0)
    # Quoting an inner script anew would stop the outer shell from expanding variables in it.
    if not index or not words[index].literal:
        yield Call(words, rebuild)
        return
    script = words[index].text
    for command in Scanner(script, as_typed=True).commands():

        def rebuild_script(edited: list[Word], command: Command = command) -> list[Word]:
            return rebuild([*words[:index], Word(_replaced(script, command, edited)), *words[index + 1 :]])

        for call in _calls(command.words, rebuild_script) if command.words and not command.document else ():
            call.detached |= command.detached
            yield call


def _replaced(script: str, command: Command, words: list[Word]) -> str:
    """Return `script` with new words for one command. Redirections among them move behind them."""
    start, end = command.words[0].start, command.words[-1].end
    moved = [word for word in command.redirections if start < word.start < end]
    texts = [word.source or _quote(word.text) for word in words + moved]
    return script[:start] + " ".join(texts) + script[end:]


def _quote(text: str) -> str:
    """Return `text` quoted for a shell, except for placeholders, which are quoted when filled in."""
    if re.fullmatch(r"\S*\{(?:probe_dir|args)\}\S*", text):
        pieces = re.split(r"(\{(?:probe_dir|args)\})", text)
        return "".join(piece if n % 2 or not piece else shlex.quote(piece) for n, piece in enumerate(pieces))
    return shlex.quote(text)


def _plain(name: str) -> str:
    return name.lstrip("+").replace("_", "-")
