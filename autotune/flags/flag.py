"""A flag: one setting that a search may change, with the conditions under which it has an effect."""

import json
import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from autotune.config_files.values import EXAMPLES, as_text, typed_like
from autotune.flags.arguments import PLACE, as_typed, name_of, spell
from autotune.flags.conditions import VERSIONS, Condition, Facts, Implied
from autotune.flags.values import Grammar

Kind = Literal["variable", "key", "argument", "file-key", "python"]
"""How a flag reaches the job. A `key` is one option of a compound variable, such as the allocator's."""
LOSS_TOLERANCES = {"none": 0.001, "rounding": 0.01, "sampling": 0.05, "precision": 0.05, "unsafe": 0.01}
"""How far each numerics class may move the loss, as a fraction, beyond the baseline's own spread."""
STATUSES = {
    "searched": "searched wherever it applies",
    "fixed": "not searched unless your space lists it",
    "layout": "part of the parallel layout, which `--space layout` searches",
    "debug": "a debugging aid, never switched on by a search",
    "site": "a setting of the site or the job, passed through untouched",
    "dead": "ignored by current libraries",
}
QUANTITIES = ("step-time", "startup", "memory")


@dataclass(frozen=True)
class Need:
    """Something that a job must have for a flag to do anything."""

    what: str
    when: Condition
    rare: bool = False
    """Whether few jobs have it. A catalogue flag is then left out unless the job is known to have it."""
    selects: bool = False
    """Whether it chooses between the forms of one option. Without it, the flag counts as unset."""


@dataclass(frozen=True)
class Flag:
    name: str
    kind: Kind
    description: str = ""
    values: tuple[str | None, ...] = ()
    default: str | None = None
    """What the library does when the flag is unset."""
    ordered: bool = False
    numerics: str = "rounding"
    status: str = "searched"
    source: str = ""
    part: str = ""
    """The part of the catalogue that describes it."""
    listed: bool = False
    """Whether the user named the flag in a space, as opposed to including its part of the catalogue."""

    arg: str = ""
    args: dict[str, str] = field(default_factory=dict)
    """In place of `arg`, the words for each value. A word such as `~--name` takes that option out."""
    launcher: bool = False
    """The argument goes to the launcher, so the ranks never see it."""
    file: str = ""
    """The config file that it is a key of, or the options that name one."""
    file_key: str = ""
    present: str | None = None
    """What the job has, as `bind` found it.

    For a key of a config file it is the value as JSON, or "" if the file lacks the key. For a switch that a
    search may remove it is "true". For a flag with `args` it is the words that they could take out.
    """
    fact: str = ""
    """The fact that gives the job's own value, wherever the job sets it."""
    layout: bool = False
    """Whether it is searched as part of the parallel layout."""
    follows: bool = False
    """Whether it is in the space only because some layouts cannot start unless it changes too."""
    option: str = ""
    """The option of Megatron Core that it is one framework's form of."""
    config_field: str = ""
    """The field of Megatron Core's configs that holds its value."""
    means: tuple[tuple[str, Condition], ...] = ()
    """Each value with the fields that amount to it. The first that holds counts."""
    grammar: Grammar = field(default_factory=Grammar)
    versions: Condition | None = None
    needs: tuple[Need, ...] = ()
    when: Condition | None = None
    """When the flag does anything. Unlike `needs`, this may depend on other flags."""
    affects: tuple[str, ...] = QUANTITIES
    acts_on: tuple[str, ...] = ()
    """The parts of a step that it is expected to change."""
    takes_memory: str = "false"
    """`true` if changing or raising it takes more of the GPU's memory, and `fewer` if lowering it does."""
    screened: bool = True
    """False if its effect depends on depth or on free memory, which a small copy of the job cannot show."""
    promise: float = 1.0
    promising: Condition | None = None
    harmful: Condition | None = None
    """The values that slow a job down, as a condition on the name `value`."""
    collects: int | None = None
    """If set, the flag's value is the number of steps between collections of this gc generation."""
    entry: dict[str, Any] = field(default_factory=dict)
    """The plain data that all of the above was read from."""

    @property
    def variable(self) -> str:
        """The variable that it is, or is a key of. It is "" if the flag is not in the environment."""
        return self.name.partition(".")[0] if self.kind in ("variable", "key") else ""

    @property
    def key(self) -> str:
        """Its name within a compound variable, or within `Settings.python`."""
        return self.name.partition(".")[2]

    @property
    def is_switch(self) -> bool:
        return bool(self.arg) and PLACE not in self.arg

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """All the fields that its value is read from."""
        names = (self.config_field, *(name for _, when in self.means for name in when.names))
        return tuple(dict.fromkeys(filter(None, names)))

    @cached_property
    def named(self) -> frozenset[str]:
        """The options and keys that its `args` add or take out."""
        words = (word for value in self.args for part in spell(self.args, value) for word in part)
        return frozenset(name_of(word) for word in words if word.startswith("--") or "=" in word)

    def edits(self, value: str) -> tuple[list[str], list[str]]:
        """Return the words that one of its `args` adds, and what that takes out of this job's command."""
        added, removed = spell(self.args, self.grammar.canonical(value))
        return added, as_typed(removed, shlex.split(self.present or ""))

    def bound(self, file: str, present: str) -> "Flag":
        """Return the flag for a job that has `present`. What its config file holds becomes the default."""
        flag = replace(self, file=file, present=present)
        return replace(flag, default=flag.meaning(as_text(json.loads(present)))) if file and present else flag

    def typed(self, value: str) -> Any:
        """Return a value as its config file takes it. Raise ValueError, naming the type, if it does not."""
        value = "null" if value == "None" and self.file.endswith(".py") else value
        return typed_like(EXAMPLES.get(self.entry.get("type", ""), json.loads(self.present or "null")), value)

    def meaning(self, value: str | None) -> str | None:
        """Return the canonical spelling of a value, so that values which the library treats alike are equal.

        None stands for an unset flag, which means the same as its default.
        """
        if value is None or (not value and self.grammar.type == "nccl-integer"):
            return None if self.default is None else Implied(self._canonical(self.default))
        return self._canonical(value)

    def as_fact(self, value: str | None) -> str | None:
        """Return the flag's fact in a job that has `value`."""
        return str(value is not None).lower() if self.is_switch else self.meaning(value)

    def _canonical(self, value: str) -> str:
        if not self.file:
            return self.grammar.canonical(value)
        with suppress(ValueError):  # the space's own spelling, which its constraints use
            return self._spellings.get(text := as_text(self.typed(value)), text)
        return value

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {as_text(self.typed(value)): value for value in map(str, reversed(self.values))}

    def export(self, value: str) -> str:
        """Return the flag with `value`, as a user writes it in a script."""
        if self.args:
            added, removed = spell(self.args, self.grammar.canonical(value))
            return shlex.join(added) or f"no {removed[0] if removed else self.key}"
        if self.kind == "argument":
            return self.arg.replace(PLACE, value)
        if self.kind == "file-key":
            return f"{self.file_key.lstrip('+')}: {value} in {self.file}"
        return f"{self.key}:{value}" if self.kind == "key" else f"{self.name}={value}"

    def is_harmful(self, value: str | None) -> bool:
        if value is None or self.meaning(value) == self.meaning(None):
            return False
        if self.harmful:
            return bool(self.harmful.holds({"value": self.meaning(value)}))
        return self.status == "debug" and value not in ("", "0")

    def why_dead(self, facts: Facts) -> str | None:
        """Return why the versions in `facts` do not read the flag, or None if they may."""
        if self.status == "dead":
            return STATUSES["dead"]
        if not self.versions or self.versions.holds(facts) is not False:
            return None
        known = [name for name in self.versions.data if facts.get(name)]
        have = " and ".join(f"{VERSIONS[name]} {facts[name]}" for name in known)
        return f"only read by {self.version_text()}, and this is {have}"

    def version_text(self) -> str:
        ranges = self.versions.data if self.versions else {}
        return " and ".join(f"{VERSIONS[name]} {bounds}" for name, bounds in ranges.items())
