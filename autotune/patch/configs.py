"""Finding the config file whose key an argument of the trainer stands for."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from autotune.config_files.documents import ABSENT, ConfigFile
from autotune.config_files.values import as_text, typed_like
from autotune.errors import InputError
from autotune.patch.arguments import Argument, split_arguments
from autotune.records.preset import Preset
from autotune.shell.interpreter import Run
from autotune.shell.traced import UNKNOWN

CONFIG_SUFFIXES = (".json", ".yaml", ".yml", ".toml")
_NAMES_OWN_FILE = re.compile(r"-c|--(?:job\.)?(?:config|cfg|recipe|yaml)(?:[-_](?:file|path))?")
_OF_ANOTHER_PROGRAM = (
    "zero_optimization",
    "train_micro_batch_size_per_gpu",
    "train_batch_size",
    "distributed_type",
)
"""Keys that show a file to be DeepSpeed's or Accelerate's."""


def own_files(run: Run) -> list[str]:
    """Return the words that name a trainer's config file, each from where it is known."""
    found = []
    for before, word in pairwise(word.text for word in run.words):
        option, _, path = word.partition("=") if word.startswith("-") else (before, "", word)
        if _NAMES_OWN_FILE.fullmatch(option) or (
            before == option and not (before.startswith("-") and "=" not in before)
        ):
            found.append(path.rpartition(UNKNOWN)[2].lstrip("/") if UNKNOWN in path else path)
    return [path for path in found if path.endswith(CONFIG_SUFFIXES)]


def is_named(config: ConfigFile, run: Run) -> bool:
    whole = Path(os.path.abspath(config.file.path)).parts
    tails = (
        tuple(part for part in Path(os.path.normpath(path)).parts if part != "..") for path in own_files(run)
    )
    return any(whole[-len(tail) :] == tail for tail in tails)


def trainers_files(configs: Sequence[ConfigFile], runs: Sequence[Run], preset: Preset) -> list[ConfigFile]:
    """Return the files that may be the trainer's own, given the commands that start it, if there are any."""
    if any(map(own_files, runs)):
        return [config for config in configs if all(is_named(config, run) for run in runs)]
    seen = [config for config in configs if config.file.path.name == Path(preset.trainers_file).name]
    if seen or runs:
        return seen
    others = [config for config in configs if not any(map(config.has, _OF_ANOTHER_PROGRAM))]
    arguments = split_arguments(preset.settings.args)
    counts = [sum(bool(key_in(config, argument)) for argument in arguments) for config in others]
    return [config for config, count in zip(others, counts, strict=True) if count == max(counts)]


def key_in(config: ConfigFile, argument: Argument) -> str | None:
    """Return the key of a file that `a.b=1` or `--a.b 1` overrides."""
    name = argument.name.lstrip("-+")
    if len(argument.values) > 1 or name.endswith("+"):
        return None
    return next(
        (key for key in (name, name.replace("-", "_")) if config.has(key) and not _defers(config, key)), None
    )


def contradicts(config: ConfigFile, argument: Argument) -> bool:
    key = key_in(config, argument)
    return bool(key) and as_text(config.get(key or "")).lower() != (argument.values or ("true",))[0].lower()


def _defers(config: ConfigFile, key: str) -> bool:
    """Return whether a key is "auto" in a JSON file, with which DeepSpeed takes the trainer's value."""
    return config.file.path.suffix == ".json" and config.get(key) == "auto"


def set_key(config: ConfigFile, key: str, argument: Argument) -> bool:
    """Give a key an argument's value, and return whether the key can hold it."""
    try:
        present = config.get(key)
        if not argument.values and not (present is ABSENT or present is None or isinstance(present, bool)):
            return False
        config.set(key, typed_like(None if present is ABSENT else present, (argument.values or ("true",))[0]))
    except (ValueError, InputError):
        return False
    return True
