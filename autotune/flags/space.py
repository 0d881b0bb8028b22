"""A space, and the translation between its configurations and what a job is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from autotune.flags import arguments, compound
from autotune.flags.conditions import parse_condition
from autotune.flags.constraints import Constraint
from autotune.flags.experts import Expert
from autotune.flags.flag import LOSS_TOLERANCES, Flag
from autotune.records.config import Config, Domain, Settings
from autotune.scalars import number

FORMAT = 1


@dataclass(frozen=True)
class Space:
    flags: dict[str, Flag]
    constraints: tuple[Constraint, ...] = ()
    experts: tuple[Expert, ...] = ()
    context: dict[str, Flag] = field(default_factory=dict)
    """Flags that are never changed but are watched: debugging aids, and those that constraints name."""

    @cached_property
    def known(self) -> dict[str, Flag]:
        return self.context | self.flags

    def rules(self) -> list[Constraint]:
        """The constraints, and one more for each flag whose `when` depends on other flags."""
        return [
            *self.constraints,
            *(
                Constraint(
                    f"{flag.name} does nothing unless {flag.when}.",
                    parse_condition({"not": flag.when.data}, flag.name, "when"),
                    inert=(flag.name,),
                    severity="warning",
                )
                for flag in self.flags.values()
                if flag.when and any(name in self.known for name in flag.when.names)
            ),
        ]

    def watched(self) -> set[str]:
        """The variables to read back inside the ranks."""
        variables = (flag.variable for flag in self.known.values())
        return {name for variable in variables if variable for name in compound.names_of(variable)}

    def settings(self, config: Config, baseline_env: Mapping[str, str]) -> Settings:
        env: dict[str, str] = {}
        unset: list[str] = []
        args: list[str] = []
        python: dict[str, int] = {}
        compounds: dict[str, dict[str, str | None]] = {}
        for flag in (flag for flag in self.flags.values() if flag.name in config):
            value = config[flag.name]
            if flag.kind == "key" and flag.variable:
                options = compounds.setdefault(
                    flag.variable, compound.options_in(baseline_env, flag.variable)
                )
                if value is None:
                    options.pop(flag.key, None)
                else:
                    options[flag.key] = value
            elif value is None:
                unset += [flag.name] if flag.kind == "variable" else []
            elif flag.kind == "variable":
                env[flag.name] = value
            elif flag.kind == "argument":
                args += arguments.fill(flag.arg, value)
            elif flag.meaning(value) != "false":
                python[flag.key] = True if flag.meaning(value) == "true" else int(value)
        for variable, options in compounds.items():
            if options:
                env[variable] = compound.join(options)
            else:
                unset += [name for name in compound.names_of(variable) if name in baseline_env]
        return Settings(env, tuple(unset), tuple(args), python)

    def values_in(self, env: Mapping[str, str], argv: Sequence[str] | None) -> dict[str, str | None]:
        """The value that each flag has in a job, None if absent. Flags that cannot be seen are left out."""
        values: dict[str, str | None] = {}
        for name, flag in self.known.items():
            if flag.kind == "variable":
                values[name] = env.get(name)
            elif flag.kind == "key" and flag.variable:
                values[name] = compound.options_in(env, flag.variable).get(flag.key)
            elif flag.kind == "argument" and argv is not None and not flag.launcher:
                values[name] = arguments.find(flag.arg, argv, flag.values)
        return values

    def loss_tolerance(self, config: Config) -> float:
        """How far, as a fraction, these changes may move the loss."""
        return max(
            LOSS_TOLERANCES[name] for name in ("none", *(self.flags[flag].numerics for flag in config))
        )

    def collection(self, config: Config, domain: Domain) -> tuple[int, int] | None:
        """The interval in steps and the generation of the periodic collection that the job will run."""
        baseline = {dimension.name: dimension.baseline for dimension in domain.dimensions}
        for name, value in (*config.items(), *(item for item in baseline.items() if item[0] not in config)):
            flag = self.flags[name]
            if flag.collects is not None and (interval := int(number(flag.meaning(value)) or 0)) > 0:
                return interval, flag.collects
        return None

    def stored(self) -> dict[str, Any]:
        """Plain data, from which `restore_space` rebuilds the space without its files or the catalogue."""

        def pack(flags: dict[str, Flag]) -> list[dict[str, Any]]:
            return [
                {"name": flag.name, "part": flag.part, "listed": flag.listed, "entry": flag.entry}
                for flag in flags.values()
            ]

        return {
            "format": FORMAT,
            "flags": pack(self.flags),
            "context": pack(self.context),
            "constraints": [constraint.entry for constraint in self.constraints],
            "priors": [expert.entry for expert in self.experts],
        }
