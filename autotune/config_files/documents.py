"""A config file and its keys, such as `zero_optimization.stage` or `layers[0].width`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from autotune.config_files.python_spans import PythonText
from autotune.config_files.values import as_text, same
from autotune.config_files.yaml_spans import YamlText
from autotune.errors import InputError, suggest
from autotune.files import EditedText
from autotune.scalars import boolean

LANGUAGES = {".json": "JSON", ".jsonc": "JSON", ".yaml": "YAML", ".yml": "YAML", ".toml": "TOML"}
LANGUAGES |= {".py": "Python"}
ABSENT: Any = object()

_MOST_SUGGESTED = 5000


class ConfigFile:
    """A JSON, YAML, TOML or Python file, edited in memory. A key that starts with `+` may be added to it."""

    def __init__(self, path: Path, shown: object = None) -> None:
        self.name = str(shown or path)
        self.file = EditedText(path)
        sniffed = "JSON" if self.file.text.lstrip().startswith("{") else None
        if not (language := LANGUAGES.get(path.suffix.lower(), sniffed)):
            endings = ".json, .yaml, .toml or .py"
            raise InputError(f"{self.name} is not a config file: its name must end in {endings}.")
        self._language = language
        self.is_python = language == "Python"
        self._parse()

    def has(self, key: str) -> bool:
        return not self._find(key)[2]

    def get(self, key: str) -> Any:
        """Return a key's value, or ABSENT for one that may be added. Raise InputError for any other."""
        _, node, missing = self._find(key)
        if not missing:
            return node
        if isinstance(self._document, PythonText) and (why := self._document.refusals.get(parts_of(key)[0])):
            raise InputError(f"{parts_of(key)[0]} is not a constant of {self.name}: {why}.")
        can_add = isinstance(node, dict) and not self.is_python
        if key.startswith("+") and can_add:
            return ABSENT
        keys, wanted = list(islice(_keys(self._document.data), _MOST_SUGGESTED)), key.lstrip("+")
        moved = [known for known in keys if known.endswith(f".{wanted}")]
        hint = f" Did you mean {moved[0]}?" if moved else suggest(wanted, keys)
        advice = f" To add it, write +{key}." if can_add else ""
        raise InputError(f"{self.name} has no key {wanted}.{hint}{advice}")

    def set(self, key: str, value: Any) -> None:
        """Give a key a value, unless it has it already. After an InputError the text is as it was.

        A key that starts with `~` is taken out.
        """
        if key.startswith("~"):
            if self.has(key[1:]) and not isinstance(self._document, PythonText):
                self.file.text = self._document.without(self._find(key[1:])[0])
                self._parse()
            if self.has(key[1:]):
                raise InputError(f"Cannot take {key[1:]} out of {self.name}.")
            return
        present = self.get(key)
        if isinstance(present, bool) and isinstance(value, str) and boolean(value) is not None:
            value = boolean(value)
        if same(present, value):
            return
        steps, _, missing = self._find(key)
        nested, before = value, self.file.text
        for name in reversed(missing[1:]):
            nested = {name: nested}
        try:
            self.file.text = self._document.edited([*steps, *missing[:1]], nested)
            self._parse()
            if not same(self.get(key), value):
                raise ValueError("the file would not read back with it")
        except (ValueError, InputError) as error:
            self.file.text = before
            self._parse()
            reason = str(error).rstrip(".")
            raise InputError(f"Cannot set {key} to {as_text(value)} in {self.name}: {reason}.") from None

    def constants(self, keys: Iterable[str]) -> dict[str, str]:
        """Return the code for the value of each constant of a Python file that holds one of these keys."""
        assert isinstance(self._document, PythonText)
        return {name: self._document.code(name) for name in (parts_of(key)[0] for key in keys)}

    def _parse(self) -> None:
        text, language = self.file.text, self._language
        try:
            self._document: _TomlText | YamlText | PythonText = _READERS[language](text)
        except (ValueError, TOMLKitError, RecursionError) as error:
            reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"{self.name} is not valid {language}: {reason}.") from None

    def _find(self, key: str) -> tuple[list[str | int], Any, list[str]]:
        """Follow a key as far as the file has it.

        Return the steps that were taken, the value that they lead to, and the names that the file lacks.
        """
        node: Any = self._document.data
        rest = parts_of(key)
        steps: list[str | int] = []
        while rest:
            joined = (".".join(rest[:count]) for count in range(len(rest), 0, -1))  # a name may hold dots
            if isinstance(node, dict) and (name := next((n for n in joined if n in node), None)):
                steps.append(name)
            elif isinstance(node, list) and re.fullmatch("[0-9]{1,9}", rest[0]) and int(rest[0]) < len(node):
                steps.append(int(rest[0]))
            else:
                break
            step: Any = steps[-1]
            node, rest = node[step], rest[str(step).count(".") + 1 :]
        return steps, node, rest


def parts_of(key: str) -> list[str]:
    """Return the names and indices in a key. `a[0].b` and `a.0.b` are the same."""
    return re.sub(r"\[([0-9]+)\]", r".\1", key.lstrip("+")).removeprefix(".").split(".")


class _TomlText:
    def __init__(self, text: str) -> None:
        self._document = tomlkit.parse(text)
        self.data = self._document.unwrap()

    def edited(self, steps: Sequence[str | int], value: Any) -> str:
        if value is None:
            raise ValueError("TOML has no null")
        node: Any = self._document
        for step in steps[:-1]:
            node = node[step]
        node[steps[-1]] = value
        return self._document.as_string()

    def without(self, steps: Sequence[str | int]) -> str:
        node: Any = self._document
        for step in steps[:-1]:
            node = node[step]
        del node[steps[-1]]
        return self._document.as_string()


_READERS: dict[str, Callable[[str], _TomlText | YamlText | PythonText]] = {
    "JSON": partial(YamlText, is_json=True),
    "YAML": partial(YamlText, is_json=False),
    "TOML": _TomlText,
    "Python": PythonText,
}


def _keys(node: Any, above: str = "") -> Iterator[str]:
    for name, item in (
        node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    ):
        yield f"{above}{name}"
        yield from _keys(item, f"{above}{name}.")
