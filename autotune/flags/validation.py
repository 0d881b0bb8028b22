"""The mistakes in a space that show only once all of its files are read."""

from dataclasses import dataclass, field

from autotune.errors import suggest
from autotune.flags.catalogue import catalogue
from autotune.flags.conditions import STACK_NAMES, Condition
from autotune.flags.constraints import Constraint, Rules
from autotune.flags.experts import Expert
from autotune.flags.flag import Flag
from autotune.flags.space import Space
from autotune.flags.stacks import fact_problem
from autotune.flags.yaml_text import Mistake, reading
from autotune.scalars import number


@dataclass
class Origins:
    """The user's own entries, each with its file and the node that knows its line."""

    flags: dict[str, tuple[str, object]] = field(default_factory=dict)
    constraints: dict[Constraint, tuple[str, object]] = field(default_factory=dict)
    experts: list[tuple[Expert, str, object]] = field(default_factory=list)
    work: tuple[str, object] = ("", None)


def check_space(space: Space, origins: Origins) -> None:
    """Raise InputError for the first of the user's entries that does not fit the rest of the space."""
    for name, (source, node) in origins.flags.items():
        with reading(source):
            _check_flag(name, space, node)
    for rule, (source, node) in origins.constraints.items():
        with reading(source):
            _check_constraint(rule, space, node)
    for expert, source, node in origins.experts:
        with reading(source):
            _check_expert(expert, space, node)
    with reading(origins.work[0]):
        _check_work(space, origins.work[1])
    _check_satisfiable(space, origins)


def _check_work(space: Space, node: object) -> None:
    for factor in space.work:
        if not (flag := space.flags.get(factor)) and (number(factor) or 0) <= 0:
            hint = suggest(factor, space.flags)
            raise Mistake(
                node, f"work is a product such as `mbs * ga * 4096`, and {factor!r} is no flag.{hint}"
            )
        for value in flag.values if flag else ():
            if value is not None and (number(value) or 0) <= 0:
                raise Mistake(node, f"work needs positive numbers, and {factor} can be {value}.")


def _check_flag(name: str, space: Space, node: object) -> None:
    if flag := space.flags.get(name):
        _check_condition(flag.when, space, node)
        if key := next((key for key in space.flags.values() if key.key and key.variable == name), None):
            raise Mistake(node, f"{name} would overwrite {key.name}. Search its keys one by one.")


def _check_constraint(rule: Constraint, space: Space, node: object) -> None:
    _check_condition(rule.premise, space, node)
    _check_condition(rule.demand, space, node)
    for name in rule.inert:
        if name not in space.known:
            raise Mistake(name, f"there is no flag {name}.{suggest(name, space.known)}")
    if not any(name in space.flags for name in rule.names):
        raise Mistake(node, "this constraint names no flag of the space.")


def _check_condition(condition: Condition | None, space: Space, node: object) -> None:
    for name in condition.names if condition else ():
        if name not in space.known and name not in STACK_NAMES:
            hint = suggest(name, [*space.known, *STACK_NAMES])
            raise Mistake(_placed(name, node), f"{name} is neither a flag nor a fact.{hint}")
    for name, value in condition.literals if condition else ():
        if name in space.flags and space.flags[name].listed:
            _check_value(space.flags[name], value, _placed(name, node))
        elif name not in space.known and value is not None and (problem := fact_problem(name, value)):
            raise Mistake(_placed(name, node), problem)


def _check_expert(expert: Expert, space: Space, node: object) -> None:
    for when, config in expert.clauses:
        _check_condition(when, space, node)
        for name, value in config.items():
            if name in space.flags:
                if value is not None and space.flags[name].status == "searched":
                    _check_value(space.flags[name], value, name)
            elif name not in catalogue().flags:
                hint = suggest(name, [*space.flags, *catalogue().flags])
                raise Mistake(name, f"there is no flag {name}.{hint}")


def _check_value(flag: Flag, value: str | None, node: object) -> None:
    possible = [text for choice in (*flag.values, None) if (text := flag.meaning(choice)) is not None]
    if value is not None and flag.values and value.lower() not in map(str.lower, possible):
        hint = suggest(value, possible)
        raise Mistake(node, f"{value} is not among the values of {flag.name}.{hint}")


def _check_satisfiable(space: Space, origins: Origins) -> None:
    """Raise InputError if the user's own constraints rule out a value that the user listed."""
    rules = Rules(origins.constraints, space.flags, {}, {})
    choices = {name: flag.values for name, flag in space.flags.items()}
    for name, flag in space.flags.items():
        for value in flag.values if flag.listed else ():
            if flag.meaning(value) != flag.meaning(None) and (rule := rules.obstacle(name, value, choices)):
                problem = f"no configuration can have {name}={value}, which the space lists"
                source, node = origins.constraints[rule]
                with reading(source):
                    raise Mistake(node, f"this constraint is contradictory: {problem}.")


def _placed(name: str, fallback: object) -> object:
    return name if hasattr(name, "line") else fallback
