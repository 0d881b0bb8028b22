"""Which settings of a preset make sense only together, so that none is written without the others."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from autotune.config_files.values import as_text
from autotune.flags.catalogue import catalogue
from autotune.flags.config_route import flags_in
from autotune.patch.arguments import split_arguments
from autotune.records.config import Settings
from autotune.records.preset import Preset
from autotune.records.work import batch_like

_SHARES_MEMORY = re.compile(
    r"(?i)parallel|(?<![a-z])[tpcde]p(?![a-z])|recomput|checkpointing|checkpoint.activ|activation.checkpoint"
    r"|offload|zero.*stage|packing"
)


@dataclass(frozen=True, eq=False)
class Setting:
    """One argument, variable, key or removal, or all of the in-process settings."""

    label: str
    settings: Settings
    option: str = ""
    """Its name, if it is one of the trainer's own."""


def settings_of(whole: Settings) -> Iterator[Setting]:
    for file, keys in whole.files.items():
        for key, value in keys.items():
            yield Setting(f"{key.lstrip('+')}={as_text(value)}", Settings(files={file: {key: value}}), key)
    for switch in whole.remove_args:
        yield Setting(
            f"the removal of {switch}", Settings(remove_args=(switch,)), re.split("[ =]", switch)[0]
        )
    for argument in split_arguments(whole.args):
        yield Setting(str(argument), Settings(args=argument.words), (argument.setting or argument).name)
    yield from (
        Setting(f"unset {name}", Settings(unset=(name,))) for name in whole.unset if name not in whole.env
    )
    yield from (Setting(name, Settings({name: value})) for name, value in whole.env.items())
    if whole.python:
        yield Setting(", ".join(f"python.{name}" for name in whole.python), Settings(python=whole.python))


def tied(preset: Preset, placed: Sequence[Setting], refused: Sequence[Setting]) -> dict[Setting, Setting]:
    """Return each placed setting that must be left out too, with the one that it belongs with."""
    every = [*placed, *refused]
    # One flag of a search may give several options, and the preset does not say which.
    is_joint = bool(preset.requires) or 0 < len(preset.flags) < len(every)
    subjects = {each: set(_subjects(each, preset, is_joint)) for each in every}
    found, waiting = dict[Setting, Setting](), list(refused)
    for out in waiting:
        for each in placed:
            if each not in found and subjects[each] & subjects[out]:
                found[each] = out
                waiting.append(each)
    return found


def _subjects(setting: Setting, preset: Preset, is_joint: bool) -> Iterator[str | int]:
    """Yield what a setting has a part in: the batch and its memory, a family of options, or a constraint."""
    shares_memory = _SHARES_MEMORY.search(setting.option or " ".join(setting.settings.env))
    if batch_like(setting.settings) or shares_memory or (is_joint and setting.option):
        yield "the batch"
    words = re.findall(r"[a-z0-9]+", setting.option.lower().rpartition(".")[2])
    yield from [word for word in words if word not in ("no", "use", "enable", "disable", "num")][:1]
    flags = flags_in(Preset(setting.settings, stack=preset.stack), catalogue())
    yield from (number for number, rule in enumerate(catalogue().rules()) if flags.keys() & set(rule.names))
