"""A preset's arguments, one setting at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from autotune.shell.switches import OVERRIDE

_OPTION = re.compile(r"--?[A-Za-z]")


@dataclass(frozen=True)
class Argument:
    """An option with its values, a switch, or one of Hydra's overrides."""

    words: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.words[0].partition("=")[0]

    @property
    def values(self) -> tuple[str, ...]:
        _, equals, value = self.words[0].partition("=")
        return (value,) if equals else self.words[1:]

    @cached_property
    def pattern(self) -> str:
        """A regular expression for each spelling of its name."""
        if not self.name.startswith("-"):
            return r"\+{0,2}" + re.escape(self.name.lstrip("+"))
        dashes, name = self.name[:2], self.name[2:]
        return re.escape(dashes) + "[-_]".join(map(re.escape, re.split("[-_]", name)))

    @property
    def opposite(self) -> str:
        """A regular expression for the switch that undoes it, as `--a.no-b` does `--a.b`."""
        group, name = re.findall(r"(-*(?:.*\.)?)(.*)", self.name)[0]
        other = name[3:] if re.match("no[-_]", name) else f"no-{name}"
        return Argument((group + other,)).pattern

    @property
    def setting(self) -> "Argument | None":
        """The override in `--set a.b=1`. It may as well be a switch and then an override."""
        return Argument(self.values) if len(self.words) == 2 and OVERRIDE.fullmatch(self.words[1]) else None

    def is_named_by(self, word: str) -> bool:
        return bool(re.fullmatch(self.pattern, word.partition("=")[0]))

    def __str__(self) -> str:
        return " ".join(self.words)


def split_arguments(args: Sequence[str]) -> list[Argument]:
    groups: list[list[str]] = []
    for word in args:
        is_open = groups and _OPTION.match(groups[-1][0]) and "=" not in groups[-1][0]
        is_override = is_open and OVERRIDE.fullmatch(word) and (word.startswith("+") or len(groups[-1]) > 1)
        if is_open and not _OPTION.match(word) and not is_override:
            groups[-1].append(word)
        else:
            groups.append([word])
    return [Argument(tuple(group)) for group in groups]
