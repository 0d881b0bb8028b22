"""What is seen of a job's settings, and the edits that take a preset out of it."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from autotune.config_files.documents import LANGUAGES, ConfigFile
from autotune.errors import InputError
from autotune.probe.job_files import JobFiles, is_shell_script
from autotune.records.config import Config, Settings

_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")


@dataclass
class PutBack:
    """The edits so far. Those of the first four fields take the route that a search's flags take."""

    env: Config = field(default_factory=dict)
    command_words: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)
    """The words to take out of the command, with those to add. Words that start with "" take nothing out."""
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By real path, so that each file has one copy."""
    python: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    """For the hook: the value that each has in the job, and the one that it is to get."""
    words: list[tuple[Sequence[str], Sequence[str]]] = field(default_factory=list)
    """For the hook: replacements among the arguments of `script`."""
    script: str = ""
    idle: set[str] = field(default_factory=set)
    """For the hook: the functions of `gc` that are to do nothing."""
    texts: dict[str, str] = field(default_factory=dict)
    """Replacements in the command and in copies of its scripts, by pattern."""

    def replace_words(self, job: "Job", old: Sequence[str], new: Sequence[str]) -> None:
        if (old, new) not in self.words:
            self.words.append((old, new))
        self.script = job.argv[0]

    def edited(self, text: str) -> str:
        for pattern, new in self.texts.items():
            text = re.sub(pattern, new, text)
        return text

    @property
    def settings(self) -> Settings:
        env = {name: value for name, value in self.env.items() if value is not None}
        unset = tuple(name for name in self.env if name not in env)
        args = tuple(word for words in self.command_words.values() for word in words)
        removed = tuple(shlex.join(old) for old in self.command_words if old[0])
        return Settings(env, unset, args, self.python, removed, self.files)


@dataclass
class Job:
    """One launch, as one of its ranks saw it. Without a rank, `env` and `argv` are those of the command."""

    command: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    argv: Sequence[str]
    facts: Mapping[str, str] = field(default_factory=dict)
    is_hooked: bool = False
    edits: PutBack = field(default_factory=PutBack)
    """Those with which it was launched."""

    @cached_property
    def paths(self) -> list[str]:
        """The real paths of the files that its command and its ranks' arguments lead to."""
        named = [word.rpartition("=")[2] for word in (*self.argv, self.facts.get("config_file", ""))]
        own = [name for name in named if Path(name).suffix.lower() in LANGUAGES]
        files = JobFiles(self.command, os.environ, self.cwd, own)
        return list(dict.fromkeys(map(os.path.realpath, files.paths)))

    @cached_property
    def scripts(self) -> dict[str, str]:
        """The text of each shell script, by its real path."""
        return {path: os.fsdecode(Path(path).read_bytes()) for path in self.paths if is_shell_script(path)}

    @cached_property
    def shell_text(self) -> str:
        """The command and its scripts as they were launched, without comments."""
        return _COMMENT.sub("", self.edits.edited("\n".join([*self.command, *self.scripts.values()])))

    @cached_property
    def python_text(self) -> str:
        return "\n".join(
            Path(path).read_text(errors="replace") for path in self.paths if path.endswith(".py")
        )

    @cached_property
    def configs(self) -> list[ConfigFile]:
        """Its JSON, YAML and TOML files, with the one that the trainer's parser read first."""
        first = os.path.realpath(os.path.join(self.cwd, self.facts.get("config_file", "")))
        return list(_readable(sorted(self.paths, key=lambda path: path != first)))


def _readable(paths: Sequence[str]) -> Iterator[ConfigFile]:
    for path in map(Path, paths):
        if LANGUAGES.get(path.suffix.lower(), "Python") != "Python":
            with contextlib.suppress(InputError):
                yield ConfigFile(path)
