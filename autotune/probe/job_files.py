"""What a job's own scripts and config files tell before it runs."""

import contextlib
import os
import re
import shlex
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from string import Template

from autotune.hook.guard.plan import CACHE_VARIABLES
from autotune.masking import secrets_in_settings
from autotune.shell.assignments import read_assignments
from autotune.shell.scanner import SCRIPT_SUFFIXES, Scanner

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".env", ".py")
_MOST_FILES, _MOST_CHARACTERS = 100, 200_000
_WORD_GAP = re.compile(r"""[\s=,:;|&<>()\[\]"'`]+""")
_AFRESH = re.compile(r"""\bPYTHONPATH["'\]]* ?=(?![^\n;]*PYTHONPATH)|unset PYTHONPATH""")
_SHELL = re.compile(rb"#![^\n]*\b(?:ba|da|k|z)?sh\b")
_CACHE_ROOTS = ("HF_HOME", "TORCH_HOME", "XDG_CACHE_HOME")


def is_shell_script(path: str) -> bool:
    """Return whether a file can be read, and is a shell script by its name or its first line."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return path.endswith(SCRIPT_SUFFIXES) or bool(_SHELL.match(file.read(200)))


class JobFiles:
    """A command, the files that it names, and those that they name in turn. `configs` names more."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], cwd: str, configs: Sequence[str] = ()
    ) -> None:
        self._command, self._cwd = shlex.join(command), cwd
        self._variables = {**env, "PWD": cwd}
        self._texts = {"": "\n".join(command)}
        self._words: set[str] = set()
        hydras = islice(Path(cwd).glob("conf*/**/*.y*ml"), _MOST_FILES // 2)
        self._shells = {path for word in command if is_shell_script(path := os.path.join(cwd, word))}
        waiting = deque(
            [*self._named_in("", self._texts[""]), *sorted(self._shells), *configs, ".env", *map(str, hydras)]
        )
        while waiting and len(self._texts) < _MOST_FILES:
            if (path := os.path.join(cwd, waiting.popleft())) in self._texts or not os.path.isfile(path):
                continue
            with contextlib.suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
                self._texts[path] = file.read(_MOST_CHARACTERS)
                waiting += self._named_in(path, self._texts[path])

    @property
    def paths(self) -> list[str]:
        return [path for path in self._texts if path]

    def secrets(self) -> set[str]:
        files = ((path, text) for path, text in self._texts.items() if path)
        return {secret for path, text in files for secret in secrets_in_settings(text, path.endswith(".py"))}

    def scripts(self) -> Iterator[Scanner]:
        """Yield a scanner for the command and for each shell script, which knows the job's variables."""
        scripts = (text for path, text in self._texts.items() if self._is_shell(path))
        for text in (self._command, *scripts):
            scanner = Scanner(text)
            scanner.variables.update(self._variables)
            yield scanner

    def cache_variables(self) -> dict[str, str]:
        """Return where the job puts the libraries' caches, as far as that can be told without running it."""
        found = {name: self._variables.get(name, "") for name in (*CACHE_VARIABLES, *_CACHE_ROOTS)}
        return {name: value for name, value in found.items() if value and not re.search(r"[$`{]", value)}

    def sets_python_path_afresh(self) -> bool:
        return any(map(_AFRESH.search, self._texts.values()))

    def program_folders(self) -> list[str]:
        """Return the `bin` folders of the environments that the job names, or that lie in its folder."""
        folders = {os.path.dirname(word) for word in self._words if os.path.dirname(word).endswith("/bin")}
        return sorted(os.path.join(self._cwd, folder) for folder in (*folders, ".venv/bin", "venv/bin"))

    def _named_in(self, path: str, text: str) -> Iterator[str]:
        if not path or path.endswith(".env") or self._is_shell(path):
            for found in read_assignments(text if path else self._command, path or ".sh", self._variables):
                if found.value is not None and found.closed:
                    self._variables[found.name] = self._expanded(found.value)
        for word in dict.fromkeys(_WORD_GAP.split(text)):
            if "/bin/" in word or word.endswith((*SCRIPT_SUFFIXES, *_CONFIG_SUFFIXES)):
                self._words.add(word := self._expanded(word))
            if word.endswith((*SCRIPT_SUFFIXES, *_CONFIG_SUFFIXES)) and "\0" not in word:
                beside = os.path.dirname(path)  # after a `cd`, or behind `$(dirname "$0")`
                yield from (word, os.path.join(beside, word.lstrip("/")))

    def _is_shell(self, path: str) -> bool:
        return path.endswith(SCRIPT_SUFFIXES) or path in self._shells

    def _expanded(self, text: str) -> str:
        return os.path.expanduser(Template(text).safe_substitute(self._variables).replace("\0", ""))
