"""The catalogue's constraints, applied to settings that are already written down."""

from autotune.flags import compound
from autotune.flags.catalogue import catalogue
from autotune.flags.conditions import world_of
from autotune.flags.constraints import Constraint
from autotune.records.config import Settings
from autotune.records.stack import Stack


def conflicts(settings: Settings, stack: Stack) -> list[tuple[Constraint, list[str]]]:
    """Each broken constraint, with its flags that `settings` gives. What it leaves out is not known."""
    space = catalogue()
    values = space.values_in(settings.env, settings.args)
    values |= {f"python.{name}": str(value) for name, value in settings.python.items()}
    mentioned = {*settings.env, *settings.unset}
    known = {
        name: flag.meaning(values.get(name))
        for name, flag in space.flags.items()
        if values.get(name) is not None or mentioned.intersection(compound.names_of(flag.variable or ""))
    }
    changed = [name for name, value in known.items() if value != space.flags[name].meaning(None)]
    found = []
    for rule in space.rules():
        own = [name for name in rule.names if values.get(name) is not None or name in settings.unset]
        if own and rule.is_broken(world_of(stack) | known, changed):
            found.append((rule, own))
    return found
