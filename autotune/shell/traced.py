"""Text that remembers where in a script each part of it was typed."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

UNKNOWN = "\0"
"""Stands for an expansion whose result only running the script would tell. No text file has it."""

A_PATTERN, OVERWRITTEN = -1, -2
"""The guards of text that the shell may expand, and of a value that an unread file may have replaced."""

Span = tuple[int, int]


class Piece(NamedTuple):
    text: str
    sites: tuple[Span, ...]
    """The place in the script of each `$NAME` that it came through, outermost first, and then its own."""
    guards: frozenset[int] = frozenset()
    """A number for each branch or `${NAME:-default}` on which it depends that the piece is there."""
    typed: str = ""
    """For `UNKNOWN`, the expansion as it was typed."""


class Traced:
    """A word of a command, or a script that was made from such words."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.pieces = tuple(pieces)
        self.text = "".join(piece.text for piece in self.pieces)
        self._ends: list[int] = []

    def __str__(self) -> str:
        return "".join(piece.typed or piece.text for piece in self.pieces)

    @property
    def name(self) -> str:
        """Its last part, if it is a path."""
        return os.path.basename(self.text)

    @property
    def guards(self) -> frozenset[int]:
        return frozenset().union(*(piece.guards for piece in self.pieces))

    def is_sure(self, beside: "Traced") -> bool:
        """Return whether it is there as it stands whenever another word is."""
        return self.guards <= beside.guards - {A_PATTERN, OVERWRITTEN}

    @property
    def is_unknown(self) -> bool:
        return set(self.text) == {UNKNOWN}

    def cut(self, start: int, end: int | None = None) -> "Traced":
        """Return the part between two indices of `text`. An empty part still has a place in the script."""
        end = len(self.text) if end is None else end
        self._ends = self._ends or list(accumulate(len(piece.text) for piece in self.pieces))
        parts: list[Piece] = []
        for index in range(min(bisect_right(self._ends, start), len(self.pieces) - 1), len(self.pieces)):
            piece = self.pieces[index]
            offset = self._ends[index] - len(piece.text)
            if parts and offset >= end:
                break
            low, high = max(start - offset, 0), min(end - offset, len(piece.text))
            parts.append(cut(piece, low, high))
        return Traced(parts)


def cut(piece: Piece, start: int, end: int) -> Piece:
    """Return a part of a piece. A piece is either as it was typed, or one character that stands for more."""
    if end - start == len(piece.text):
        return piece
    first, last = piece.sites[-1]
    site = (first + start, last if end == len(piece.text) else first + end)
    return Piece(piece.text[start:end], (*piece.sites[:-1], site), piece.guards)


def shared_depth(pieces: Sequence[Piece]) -> int:
    """Return how many expansions all of the pieces came through together."""
    levels = zip(*(piece.sites[:-1] for piece in pieces), strict=False)
    return len(list(takewhile(lambda sites: len(set(sites)) == 1, levels)))


def sites_of(pieces: Sequence[Piece], depth: int | None = None) -> tuple[Span, ...]:
    """Return the expansions that adjacent pieces share, and then the place where they stand side by side."""
    depth = shared_depth(pieces) if depth is None else depth
    first, last = pieces[0].sites, pieces[-1].sites
    return (*first[:depth], (first[depth][0], last[depth][1]))
