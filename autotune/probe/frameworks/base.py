"""What describes a framework, and how it edits a command."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from itertools import pairwise
from pathlib import Path

from autotune.config_files.documents import ConfigFile
from autotune.config_files.values import as_text
from autotune.errors import InputError
from autotune.scalars import boolean
from autotune.shell.commands import Call

NEVER = "1000000000"
ANY_FOLDER = "a fresh output folder ($AUTOTUNE_PROBE_DIR)"

Lookup = Callable[[str], str | None]


class Why(Enum):
    EVERY_STEP = "logs every step"
    NO_EVALUATION = "does not evaluate"
    NO_SAVING = "saves no checkpoint"
    NO_RESUMING = "does not resume"
    WEIGHTS_ONLY = "takes a checkpoint's weights, without the optimizer's state or the counters"
    OWN_FOLDER = "writes to a folder of its own"
    NO_TRACKER = "opens no experiment tracker"
    WRAPPED = "logs every step from a fixed seed, and neither saves, resumes, evaluates nor opens a tracker"
    FIXED_SEED = "has a fixed seed"
    NO_QUESTIONS = "does not wait for an answer"


class Edits:
    """Changes a call and remembers why. Unless `certain`, only options that are already there change."""

    def __init__(self, call: Call, certain: bool) -> None:
        self.call = call
        self.certain = certain
        self._done: dict[Why, list[str]] = {}
        self._warnings: list[str] = []

    def set(self, why: Why, name: str, value: str | None = None) -> None:
        if self.certain or self.call.has(name):
            self._done.setdefault(why, []).append(self.call.set(self._as_typed(name), value))

    def add(self, why: Why, name: str, value: str) -> None:
        if self.certain:
            self._done.setdefault(why, []).append(self.call.add(name, value))

    def change(self, why: Why, name: str, value: str) -> None:
        if self.call.may_have(name):
            self.set(why, name, value)

    def remove(self, why: Why, *names: str) -> None:
        for name in names:
            if self.call.remove(name):
                self._done.setdefault(why, []).append(f"without {name}")

    def warn(self, sentence: str) -> None:
        self._warnings.append(sentence)

    def notes(self) -> list[str]:
        done = [f"A probe {why.value}: {', '.join(how)}." for why, how in self._done.items()]
        return done + self._warnings

    def _as_typed(self, name: str) -> str:
        """The user's own spelling is the one that their script is known to take."""
        keys = (word.partition("=")[0] for word in self.call.words)
        return next((key for key in keys if key.replace("_", "-") == name.replace("_", "-")), name)


class Framework:
    name: str
    title: str
    aliases: tuple[str, ...] = ()
    built_on = ""  # the framework that it counts as, where only its command differs
    logging: str  # how to make it log every step
    safe = ""  # what to set by hand where its arguments are out of reach
    takes_options = "(?!)"  # matches a command that is sure to take the framework's own options
    resembles = "(?!)"  # matches a command that uses the framework, but may parse its arguments by itself
    parser = "(?!)"  # matches the source of a script that takes the framework's own options
    user = "(?!)"  # matches the source of a script that only uses the framework
    batch_options: tuple[tuple[str, int | None], ...] = ()  # with their defaults; the product is the batch
    batch_is_global = True  # or else it is one rank's
    length_option = ""

    @property
    def fact(self) -> str:
        return self.built_on or self.name

    def override(self, edits: Edits) -> None:
        """Changes the arguments so that a probe is quick to read and harmless."""

    def facts(self, call: Call) -> dict[str, str]:
        """Returns what the arguments tell of the job, by the names of `FACTS`, and omits the rest."""
        return {}


def config_at(name: str | None) -> Lookup:
    """Return a function for a key's value in a config file. One that cannot be read has no keys."""
    config = None
    if name and os.path.isfile(name):
        with suppress(InputError):  # the trainer will say what is wrong with it
            config = ConfigFile(Path(name))

    def given(key: str) -> str | None:
        value = config.get(key) if config and config.has(key) else None
        return None if value is None else as_text(value)

    return given


def config_in(call: Call) -> Lookup:
    """Return the same for the file that a call names with `--config`, or outside any option."""
    pairs = pairwise(call.words)
    bare = (word for before, word in pairs if not before.startswith("--") or "=" in before)
    return config_at(
        next((word for word in bare if re.fullmatch(r"[^=]+\.(?:ya?ml|json)", word)), call.get("--config"))
    )


def is_on(config: Lookup, key: str) -> bool:
    return bool(boolean(config(key) or ""))
