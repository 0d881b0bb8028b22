"""What a script's variables may hold at one point of it, whichever branches it took to get there."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from autotune.shell.environment import INHERITED, Origin
from autotune.shell.traced import OVERWRITTEN, UNKNOWN, Piece, Span

ELEMENT_END = "\1"
"""The text of the piece that follows each element of an array."""
_MOST_WAYS = 32
_guards = count()


class Choice(NamedTuple):
    """A part of a value that differs between branches."""

    values: "tuple[Value, ...]"
    guard: int
    ways: int
    """How many readings it takes to see each of its values, and each value of the choices in them."""


Value = tuple[Piece | Choice, ...]


@dataclass(frozen=True)
class Variable:
    value: Value | None = None
    """None if the script has not set it."""
    exported: bool = False
    origins: tuple[Origin, ...] = (INHERITED,)
    readonly: bool = False
    shell: int = 0
    """How many shells deep it was set."""
    is_doubted: bool = False
    """Whether a file that could not be read has been sourced since then."""

    def held(self, name: str) -> Value | None:
        """Return its value, marked if that may have been replaced."""
        if self.value is None or not self.is_doubted:
            return self.value
        return through(self.value, (), frozenset({OVERWRITTEN})) if has_text(self.value) else unknown(name)


Changes = dict[str, Variable]


class Scope:
    def __init__(self) -> None:
        self._variables: ChainMap[str, Variable] = ChainMap()

    def __getitem__(self, name: str) -> Variable:
        return self._variables.get(name) or Variable()

    def __setitem__(self, name: str, variable: Variable) -> None:
        self._variables[name] = variable

    def doubt(self) -> int:
        """Allow for any variable having been changed, and return how many there are."""
        variables = dict(self._variables)
        for name, variable in variables.items():
            if name.isidentifier() and not (variable.readonly or variable.is_doubted):
                self[name] = replace(variable, is_doubted=True)
        return len(variables)

    @contextmanager
    def branch(self) -> Iterator[int]:
        """Forget what the block changes. It is given a mark for `changes`."""
        self._variables.maps.insert(0, {})
        try:
            yield len(self._variables.maps) - 1
        finally:
            del self._variables.maps[0]

    def changes(self, mark: int) -> Changes:
        return dict(ChainMap(*self._variables.maps[:-mark]))

    def join(self, branches: Sequence[Changes]) -> None:
        """Give each variable all that it may hold after any one of the branches."""
        if len(branches) == 1:
            self._variables.update(branches[0])
            return
        for name in dict.fromkeys(name for changes in branches for name in changes):
            ends = [changes.get(name) or self[name] for changes in branches]
            values = [end.value for end in ends]
            self[name] = replace(
                max(ends, key=lambda end: end.shell),
                value=None if all(v is None for v in values) else either([v or () for v in values]),
                exported=all(end.exported for end in ends),
                origins=tuple(dict.fromkeys(origin for end in ends for origin in end.origins)),
                readonly=any(end.readonly for end in ends),
                is_doubted=any(end.is_doubted for end in ends),
            )


def either(values: Sequence[Value]) -> Value:
    """Return the value that is one of `values`. What they all start with stays sure."""
    shortest = min(values, key=len)
    same = len(shortest)
    for value in values:
        if value[:same] != shortest[:same]:
            same = next(index for index in range(same) if value[index] != shortest[index])
    rests = tuple(dict.fromkeys(value[same:] for value in values))
    if len(rests) == 1:
        return values[0]
    choice = Choice(rests, next(_guards), sum(map(ways_of, rests)))
    if choice.ways > _MOST_WAYS:
        piece = next(piece for way in range(choice.ways) for piece in pick((choice,), way))
        return (*shortest[:same], Piece(UNKNOWN, piece.sites, typed="$MANY_OPTIONS"))
    return (*shortest[:same], choice)


def guarded(value: Value) -> Value:
    """Return a value that holds unless something outside the script changes it."""
    return (Choice((value,), next(_guards), ways_of(value)),)


def unknown(name: str) -> Value:
    return (Piece(UNKNOWN, ((0, 0),), typed=f"${name}"),)


def has_text(value: Value) -> bool:
    return any(isinstance(item, Choice) or item.text for item in value)


def ways_of(value: Value) -> int:
    return max((item.ways for item in value if isinstance(item, Choice)), default=1)


def pick(value: Value, way: int, guards: frozenset[int] = frozenset()) -> Iterator[Piece]:
    """Yield the pieces of one reading of a value."""
    for item in value:
        if isinstance(item, Piece):
            yield item._replace(guards=item.guards | guards) if guards else item
            continue
        left = min(way, item.ways - 1)
        for option in item.values:
            if left < ways_of(option):
                yield from pick(option, left, guards | {item.guard})
                break
            left -= ways_of(option)


def through(value: Value, sites: tuple[Span, ...], guards: frozenset[int]) -> Value:
    """Return a value as it comes out of the expansion that stands at `sites`."""
    return tuple(
        Piece(item.text, sites + item.sites, item.guards | guards, item.typed)
        if isinstance(item, Piece)
        else item._replace(values=tuple(through(option, sites, guards) for option in item.values))
        for item in value
    )
