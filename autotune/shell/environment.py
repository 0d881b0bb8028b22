"""Where the value of a variable in a program's environment may come from."""

from dataclasses import dataclass

from autotune.shell.traced import Traced


@dataclass(frozen=True, eq=False)
class Setter:
    """A word `NAME=value`, or `"NAME": "value"` in JSON."""

    word: Traced
    value: Traced
    whole: tuple[Traced, ...]
    """What has to go to take it out, such as `-x` and the word. It is empty if nothing may."""
    is_statement: bool = False
    """Whether `whole` is all of a command."""


@dataclass(frozen=True, eq=False)
class Gap:
    """A reason why the script does not settle the value."""

    reason: str
    only_drops: bool = False
    """Whether it can take the variable away, but cannot give it a value."""
    option: str = ""
    """The launcher's option that closes the gap, such as `-x`."""
    after: Traced | None = None
    """The word after which that option goes or, with `extends`, the list or table that takes one more."""
    extends: bool = False
    file: str = ""
    """The name of the file in which the launcher looks for variables."""


INHERITED = Gap("it may come from outside the script")
UNSET = Gap("the script unsets it", only_drops=True)

Origin = Setter | Gap
Environment = dict[str, tuple[Origin, ...]]
"""For each variable of interest, all that may have the last word on it."""
