"""A space, and the translation between its configurations and what a job is given."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from autotune.flags import compound
from autotune.flags.conditions import Condition
from autotune.flags.constraints import Constraint
from autotune.flags.experts import Expert
from autotune.flags.flag import LOSS_TOLERANCES, Flag
from autotune.flags.kinds import settings_for, value_in
from autotune.records.config import Config, Domain, Settings
from autotune.records.formats import NEWEST
from autotune.scalars import number


@dataclass(frozen=True)
class Space:
    flags: dict[str, Flag]
    constraints: tuple[Constraint, ...] = ()
    experts: tuple[Expert, ...] = ()
    context: dict[str, Flag] = field(default_factory=dict)
    """The flags that are watched and never changed: debugging aids, and those that constraints name."""
    timers: dict[str, str] = field(default_factory=dict)
    """The file's `parts:`, which gives the pattern of each timer that the job prints."""
    work: tuple[str, ...] = ()
    """The flags and numbers whose product is the work of a step."""
    small_copy: dict[str, Any] = field(default_factory=dict)
    """The file's section on how to shrink the job."""

    @cached_property
    def known(self) -> dict[str, Flag]:
        return self.context | self.flags

    def rules(self) -> list[Constraint]:
        """Return the constraints, and one more for each flag whose `when` depends on other flags."""
        return [
            *self.constraints,
            *(
                Constraint(
                    f"{flag.name} does nothing unless {flag.when}.",
                    Condition({"not": flag.when.data}, "when"),
                    inert=(flag.name,),
                    severity="warning",
                )
                for flag in self.flags.values()
                if flag.when and any(name in self.known for name in flag.when.names)
            ),
        ]

    def watched(self) -> set[str]:
        """Return the variables to read back inside the ranks."""
        variables = filter(None, (flag.variable for flag in self.known.values()))
        return {name for variable in variables for name in compound.names_of(variable)}

    def settings(self, config: Config, baseline_env: Mapping[str, str]) -> Settings:
        """Return what a configuration does to a job that has `baseline_env`."""
        changes = ((flag, config[name]) for name, flag in self.flags.items() if name in config)
        return settings_for(changes, baseline_env)

    def config_of(self, settings: Settings) -> Config:
        """Return the flags that `settings` gives a value, and as None those that it removes."""
        config: Config = {name: text for name, text in self._read_back(settings).items() if text is not None}
        switches = (name for name, flag in self.flags.items() if flag.arg in settings.remove_args)
        return config | dict.fromkeys((*settings.unset, *switches))

    def values_in(self, env: Mapping[str, str], argv: Sequence[str] | None) -> Config:
        """Return each flag's value in a job, None if absent. Flags that cannot be seen are left out."""
        hidden = ("python", "file-key", "argument") if argv is None else ("python", "file-key")
        values = self._read_back(Settings(dict(env), args=tuple(argv or ())), hidden)
        # Taking an option out is how such a flag is given its default.
        return values | {
            name: values[name] or self.known[name].default for name in values if self.known[name].args
        }

    def _read_back(self, settings: Settings, hidden: Sequence[str] = ()) -> Config:
        return {
            name: value_in(settings, flag)
            for name, flag in self.known.items()
            if flag.kind not in hidden and not (flag.launcher and flag.arg)
        }

    def work_of(self, config: Config, env: Mapping[str, str], argv: Sequence[str]) -> float | None:
        """Return the declared work of a step in a job with `config`, if each of its factors has a value."""
        values = self.values_in(env, argv) | config if self.work else {}
        texts = (self.known[x].meaning(values.get(x)) if x in self.known else x for x in self.work)
        product = math.prod(number(text) or 0 for text in texts)
        return product if self.work and 0 < product < math.inf else None

    def loss_tolerance(self, config: Config) -> float:
        """Return how far, as a fraction, these changes may move the loss."""
        return max(
            LOSS_TOLERANCES[name] for name in ("none", *(self.flags[flag].numerics for flag in config))
        )

    def collection(self, config: Config, domain: Domain) -> tuple[int, int] | None:
        """Return the interval in steps and the generation of the job's periodic garbage collection."""
        baseline = {dimension.name: dimension.baseline for dimension in domain.dimensions}
        for name, value in (*config.items(), *(item for item in baseline.items() if item[0] not in config)):
            flag = self.flags[name]
            if flag.collects is not None and (interval := int(number(flag.meaning(value)) or 0)) > 0:
                return interval, flag.collects
        return None

    def config_files(self) -> list[str]:
        """Return the files of which a bound space searches keys."""
        bound = (flag for flag in self.flags.values() if flag.present is not None)
        return list(dict.fromkeys(flag.file for flag in bound if flag.file))

    def stored(self) -> dict[str, Any]:
        """Return plain data, from which `restore_space` rebuilds the space without any file."""

        def pack(flags: dict[str, Flag]) -> list[dict[str, Any]]:
            return [
                {"name": flag.name, "part": flag.part, "listed": flag.listed, "entry": flag.entry}
                | ({} if flag.present is None else {"file": flag.file, "present": flag.present})
                for flag in flags.values()
            ]

        return {
            "format": NEWEST,
            "flags": pack(self.flags),
            "context": pack(self.context),
            "constraints": [constraint.entry for constraint in self.constraints],
            "priors": [expert.entry for expert in self.experts],
            "parts": self.timers,
            "work": list(self.work),
            "small_copy": self.small_copy,
        }
