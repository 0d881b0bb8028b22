"""The kinds of flag. A new kind is one row of `KINDS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal

from autotune.config_files.values import as_text
from autotune.flags import arguments, compound
from autotune.records.config import Settings

if TYPE_CHECKING:
    from autotune.flags.flag import Flag


@dataclass
class Changes:
    """What the flags that were applied so far do to a job."""

    baseline_env: Mapping[str, str]
    env: dict[str, str | None] = field(default_factory=dict)
    options: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """All the options of each compound variable that changes."""
    args: list[str] = field(default_factory=list)
    python: dict[str, Any] = field(default_factory=dict)
    remove_args: list[str] = field(default_factory=list)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)

    def settings(self) -> Settings:
        env = dict(self.env)
        for variable, options in self.options.items():
            inherited = (name for name in compound.names_of(variable) if name in self.baseline_env)
            env |= {variable: compound.join(options)} if options else dict.fromkeys(inherited)
        unset = tuple(name for name, value in env.items() if value is None)
        given = {name: value for name, value in env.items() if value is not None}
        return Settings(given, unset, tuple(self.args), self.python, tuple(self.remove_args), self.files)


@dataclass(frozen=True)
class Kind:
    """How the flags of one kind reach a job."""

    carrier: Literal["env", "args", "python", "files"]
    """The field of `Settings` that they travel in."""
    apply: Callable[["Flag", str | None, Changes], None]
    """Adds a value, or with None the flag's removal, to the changes."""
    read_back: Callable[["Flag", Settings], str | None]
    """Returns the value that settings give the flag, or None."""
    export: Callable[["Flag", str], str]
    """Returns the flag with a value, as a user writes it in a script."""


def _apply_variable(flag: "Flag", value: str | None, changes: Changes) -> None:
    changes.env[flag.name] = value


def _apply_key(flag: "Flag", value: str | None, changes: Changes) -> None:
    inherited = compound.options_in(changes.baseline_env, flag.variable)
    options = changes.options.setdefault(flag.variable, inherited)
    if value is None:
        options.pop(flag.key, None)
    else:
        options[flag.key] = value


def _apply_argument(flag: "Flag", value: str | None, changes: Changes) -> None:
    if value is not None:
        changes.args += arguments.fill(flag.arg, value)
    elif flag.present:
        changes.remove_args.append(flag.arg)


def _apply_file_key(flag: "Flag", value: str | None, changes: Changes) -> None:
    if value is not None:
        key = flag.file_key.lstrip("+") if flag.present else flag.file_key
        changes.files.setdefault(flag.file, {})[key] = flag.typed(value)


def _read_file_key(flag: "Flag", given: Settings) -> str | None:
    for file, keys in given.files.items():
        for key, value in keys.items() if PurePath(file).name == PurePath(flag.file).name else ():
            if key.lstrip("+") == flag.file_key.lstrip("+"):
                return flag.meaning(as_text(value))
    return None


def _apply_python(flag: "Flag", value: str | None, changes: Changes) -> None:
    if value is not None and flag.meaning(value) != "false":
        changes.python[flag.key] = (
            value if flag.grammar.type == "text" else flag.meaning(value) == "true" or int(value)
        )


KINDS = {
    "variable": Kind(
        "env",
        _apply_variable,
        lambda flag, given: given.env.get(flag.name),
        lambda flag, value: f"{flag.name}={value}",
    ),
    "key": Kind(
        "env",
        _apply_key,
        lambda flag, given: compound.options_in(given.env, flag.variable).get(flag.key),
        lambda flag, value: f"{flag.key}:{value}",
    ),
    "argument": Kind(
        "args",
        _apply_argument,
        lambda flag, given: arguments.find(flag.arg, given.args, flag.values),
        lambda flag, value: flag.arg.replace(arguments.PLACE, value),
    ),
    "file-key": Kind(
        "files",
        _apply_file_key,
        _read_file_key,
        lambda flag, value: f"{flag.file_key.lstrip('+')}: {value} in {flag.file}",
    ),
    "python": Kind(
        "python",
        _apply_python,
        lambda flag, given: str(given.python[flag.key]).lower() if flag.key in given.python else None,
        lambda flag, value: f"{flag.name}={value}",
    ),
}
