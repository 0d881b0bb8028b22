"""Expanding the words of a command as a shell would, as far as the script alone decides them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from autotune.shell.scanner import NAME
from autotune.shell.syntax import Node, Part, Unreadable
from autotune.shell.traced import A_PATTERN, UNKNOWN, Piece, Traced, cut, sites_of
from autotune.shell.variables import (
    ELEMENT_END,
    Choice,
    Scope,
    Value,
    either,
    guarded,
    has_text,
    pick,
    through,
    ways_of,
)

_PATTERN = re.compile(r"[*?]|\{[^{}]*(?:,|\.\.)|(?<![^=:])~")
_SPLIT = re.compile(r"([ \t\r\n\1]+)|[^ \t\r\n\1]+")


class Expander:
    """Expands the words of `source`. Where branches left a variable several values, it takes the `way`th."""

    def __init__(self, source: Traced, scope: Scope, output: Callable[[list[Node]], Value | None]) -> None:
        self.source, self._scope, self._output = source, scope, output
        self.shell = self.sealed = 0
        """How many shells deep this is, and how deep the innermost is that may not inherit variables."""
        self.way, self.ways = 0, 1
        self.reads: list[tuple[str, Value | None]] = []
        """Each variable that was read, with what it held."""
        self.computed: set[str] = set()
        """The variables that go into arithmetic, or into another expansion that is not followed."""
        self._work_left = 100_000 + 10 * len(source.text)

    def spend(self, work: int) -> None:
        """Keep the time linear in the script, though `A=$A$A` doubles a value with each line."""
        self._work_left -= work
        if self._work_left < 0:
            raise Unreadable("its loops, functions or variables expand too far")

    def typed(self, word: Sequence[Part]) -> str:
        return self.source.text[word[0].start : word[-1].end]

    def fields(self, word: Sequence[Part]) -> list[Traced]:
        """Return the words that a typed word becomes."""
        fields: list[list[Piece]] = [[]]
        for part in word:
            value = self._part(part)
            self.ways = max(self.ways, ways_of(value))
            for piece in self._separated(part, list(pick(value, self.way))):
                if piece is None:
                    fields.append([])
                elif not part.quoted and (pattern := _PATTERN.search(piece.text)):
                    at = pattern.start()
                    fields[-1] += [
                        cut(piece, 0, at),
                        cut(piece._replace(guards=piece.guards | {A_PATTERN}), at, len(piece.text)),
                    ]
                else:
                    fields[-1].append(piece)
        return [Traced([piece for piece in pieces if piece.text] or pieces) for pieces in fields if pieces]

    def value(self, word: Sequence[Part], of: str = "") -> Value:
        """Return what a word gives the variable `of`, with no splitting."""
        value: list[Piece | Choice] = []
        for part in word:
            if part.kind == "array":
                value += [
                    item
                    for n, element in enumerate(part.words)
                    for item in self._elements(element, "" if n else of)
                ]
            else:
                found = self._part(part, "" if value else of)
                if part.kind == "text" and not part.quoted and re.search("[{~]", self.typed([part])):
                    found = through(found, (), frozenset({A_PATTERN}))  # which `export` expands
                value += _joined(found) if part.subscript or part.name in ("@", "*") else found
        return tuple(value)

    def one(self, value: Value) -> Traced:
        self.ways = max(self.ways, ways_of(value))
        return Traced(pick(value, self.way))

    def unknown(self, start: int, end: int) -> Piece:
        place = self.source.cut(start, end)
        return Piece(UNKNOWN, sites_of(place.pieces), place.guards, str(place))

    def _elements(self, word: Sequence[Part], of: str) -> Value:
        if len(word) == 1 and word[0].subscript and word[0].quoted:
            return self._part(word[0], of)
        end = self.source.cut(word[-1].end, word[-1].end).pieces[0]._replace(text=ELEMENT_END, typed="")
        outer, readings = (self.way, self.ways), []
        self.way, self.ways = 0, 1
        while self.way < self.ways:
            readings.append(tuple(piece for field in self.fields(word) for piece in (*field.pieces, end)))
            self.way += 1
        self.way, self.ways = outer
        return either(readings)

    def _separated(self, part: Part, pieces: list[Piece]) -> Iterator[Piece | None]:
        """Yield the pieces of an expanded part, with None where a word ends."""
        if part.quoted and (part.name == "@" or part.subscript == "[@]"):
            last = len(pieces) - 1
            yield from (
                None if p.text == ELEMENT_END else p
                for n, p in enumerate(pieces)
                if n < last or p.text != ELEMENT_END
            )
        elif part.quoted or part.kind == "text":
            yield from (
                pick(_joined(tuple(pieces)), 0)
                if pieces
                else [self.unknown(part.start, part.end)._replace(text="", typed="")]
            )
        else:
            for piece in pieces[: len(pieces) - (bool(pieces) and pieces[-1].text == ELEMENT_END)]:
                yield from (
                    None if run[1] else cut(piece, *run.span()) for run in _SPLIT.finditer(piece.text)
                )

    def _part(self, part: Part, of: str = "") -> Value:
        if part.kind == "text":
            value: Value = self.source.cut(part.start, part.end).pieces
        elif part.kind == "escape":
            pieces = self.source.cut(part.start, part.end).pieces
            value = (pieces[-1]._replace(text=pieces[-1].text[-1], sites=sites_of(pieces)),)
        else:
            found = self._parameter(part) if part.kind == "parameter" else self._output(part.body)
            if found is None or part.kind == "other":
                names = re.findall(NAME, self.typed([part])) if part.kind != "parameter" else ()
                self.reads += [(name, self._scope[name].value) for name in names]
                self.computed.update(names)
                value = (self.unknown(part.start, part.end),)
            elif not of or part.name != of:  # `A="$A more"` leaves what A had as it is
                place = self.unknown(part.start, part.end)
                value = through(found, place.sites, place.guards)
            else:
                return found
        self.spend(_size(value))
        return value

    def _parameter(self, part: Part) -> Value | None:
        name = "@" if part.name == "*" or (part.name.isdecimal() and part.name != "0") else part.name
        variable = self._scope[name]
        is_seen = variable.exported or variable.shell == self.shell
        self.reads.append((name, variable.value if is_seen else None))
        value = variable.held(name) if is_seen else None
        if value and part.name.isdecimal():
            value = _element(value, int(part.name) - 1)
        elif value and not part.subscript and name != "@" and _is_array(value):
            value = _element(value, 0)
        if value and variable.shell < self.sealed:
            value = guarded(value)
        if not part.operator or part.operator.endswith("?"):
            return value
        other = self.value(part.words[0])
        if part.operator.endswith("+"):
            return either([other, ()])
        if value is None:
            value = guarded(other) if has_text(other) else None
        elif not has_text(value):
            value = other if part.operator[0] == ":" else value
        elif len(value) == 1 and isinstance(value[0], Choice) and not all(map(has_text, value[0].values)):
            value = either([option if has_text(option) else other for option in value[0].values])
        if part.operator.endswith("=") and value is not None:
            self._scope[name] = replace(variable, value=value, shell=self.shell)
        return value


def _size(value: Value) -> int:
    sizes = (
        1 + len(item.text) // 20 if isinstance(item, Piece) else sum(map(_size, item.values))
        for item in value
    )
    return sum(sizes)


def _is_array(value: Value) -> bool:
    last = value[-1]
    return (
        last.text == ELEMENT_END if isinstance(last, Piece) else any(_is_array(v) for v in last.values if v)
    )


def _element(value: Value, index: int) -> Value | None:
    """Return an element of an array, or None if it is not sure which that is."""
    runs = groupby(value, lambda item: isinstance(item, Piece) and item.text == ELEMENT_END)
    elements = [tuple(run) for is_end, run in runs if not is_end][: index + 1]
    if any(isinstance(item, Choice) or item.typed in ("$@", "$*") for each in elements for item in each):
        return None
    return elements[index] if elements[index:] else ()


def _joined(value: Value) -> Value:
    """Return an array as one text, with a blank after each element."""
    return tuple(
        item._replace(values=tuple(map(_joined, item.values)))
        if isinstance(item, Choice)
        else item._replace(text=item.text.replace(ELEMENT_END, " "))
        for item in value
    )
