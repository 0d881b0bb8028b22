"""Fitting a space to one job's command: what its config files hold, and which switches it has."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace

from autotune.config_files.documents import ABSENT, ConfigFile, parts_of
from autotune.config_files.mentions import locate, named_by, not_named, overrides
from autotune.errors import InputError
from autotune.flags.arguments import as_typed, spell
from autotune.flags.copy_section import keys_of
from autotune.flags.flag import Flag
from autotune.flags.space import Space
from autotune.shell.commands import calls_in
from autotune.shell.placeholders import without_args


def bind(space: Space, command: Sequence[str]) -> Space:
    """Return the space with each flag's value in this job recorded in `Flag.present`.

    That covers the keys of config files, and the switches that a search may remove. Raise InputError if a key
    that the user listed cannot be set.
    """
    flags = dict(space.flags)
    for key in keys_of(space.small_copy):
        try:
            bound_key(key, command)
        except InputError as error:
            raise InputError(f"small_copy cannot set {key.name}. {error}") from None
    for words in space.small_copy.get("remove_args", ()):
        if without_args(command, [words]) == list(command):
            raise InputError(f"small_copy cannot remove `{words}`: the command does not have those words.")
    owners: dict[tuple[str, ...], str] = {}
    for name, flag in sorted(space.flags.items(), key=lambda item: not item[1].listed):
        if flag.file:
            try:
                bound = bound_key(flag, command)
                if (other := owners.setdefault((bound.file, *parts_of(flag.file_key)), name)) != name:
                    raise InputError(f"It is the same key as {other}.")
                flags[name] = bound
            except InputError as error:
                if flag.listed:
                    raise InputError(f"The flag {name} cannot be searched. {error}") from None
        elif words := _removable(flag, command):
            flags[name] = flag.bound("", words)
        elif (
            flag.is_switch
            and (flag.listed or flag.layout or flag.follows or flag.is_harmful(flag.values[0]))
            and without_args(command, [flag.arg]) != list(command)
        ):
            flags[name] = flag.bound("", "true")
    return replace(space, flags=flags)


def _removable(flag: Flag, command: Sequence[str]) -> str:
    """Return the words of the command that any of a flag's `args` would take out."""
    options = {option for value in flag.args for option in spell(flag.args, value)[1]}
    found = (
        (words for call in calls_in(command) for words in as_typed(options, call.words)) if options else ()
    )
    return " ".join(words for words in found if without_args(command, [words]) != list(command))


def bound_key(flag: Flag, command: Sequence[str]) -> Flag:
    """Return a key of a config file with the value that the job has, or raise InputError."""
    file = named_by(flag.file, command) if flag.file.startswith("-") else flag.file
    if not file:
        raise InputError(f"The command names no file with {' or '.join(flag.file.split())}.")
    path, mentions = locate(file, command, cwd := os.getcwd())
    config = ConfigFile(path, file)
    present = config.get(flag.file_key)
    if not (mentions or config.is_python):
        raise InputError(not_named(file))
    if overrides(flag.file_key, command, config.is_python):
        raise InputError(f"The command sets {flag.file_key} itself, which beats {file}. Use `arg`.")
    name = str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)
    flag = flag.bound(name, "" if present is ABSENT else json.dumps(present, default=str))
    for value in map(str, flag.values):
        try:
            typed = flag.typed(value)
        except ValueError as error:
            advice = "If the job takes both, give the flag a `type`, such as `text`."
            raise InputError(f"{flag.file_key} is {error} in {file}, and {value} is not. {advice}") from None
        if typed is None or value in flag.values[:2]:  # enough to show that the key can be edited
            config.set(flag.file_key, typed)
    return flag
