"""Reads the events of a Chrome trace one by one, so that a trace of any length takes little memory."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import IO, Any

MOST_EVENT_CHARS = 2**24
_CHUNK = 2**20
_GAP = re.compile(r"[\s,:]*")


class TraceError(ValueError):
    """Its text completes a sentence that begins with the file's name."""


class TraceEvents:
    def __init__(self, file: IO[str]) -> None:
        self.header: dict[str, Any] = {}
        """The fields beside the events, as far as they have been read."""
        self._file = file
        self._text, self._at, self._dropped = "", 0, 0
        # Kineto leaves control characters as they are.
        self._decode = json.JSONDecoder(strict=False).raw_decode

    def __iter__(self) -> Iterator[Any]:
        first = self._peek()
        if first == "[":
            yield from self._array()
        elif first == "{":
            self._at += 1
            while self._peek() != "}":
                key = str(self._value())
                if self._peek() == "[" and key == "traceEvents":
                    yield from self._array()
                else:
                    self.header[key] = self._value()
            self._at += 1
        else:
            raise TraceError("is not a trace of torch.profiler, which is JSON" if first else "is empty")
        if self._peek():
            raise TraceError("is not a trace of torch.profiler: more follows its first JSON value")

    def _array(self) -> Iterator[Any]:
        self._at += 1
        while self._peek() != "]":
            yield self._value()
        self._at += 1

    def _peek(self) -> str:
        """Return the first character of what comes next, or nothing at the end."""
        while True:
            self._at = _GAP.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                where = f"after character {self._dropped + self._at:,}"
                if len(self._text) - self._at > MOST_EVENT_CHARS:
                    raise TraceError(f"is damaged {where}, or has an event there of over 16 MiB") from None
                is_last = len(self._text) - getattr(error, "pos", 0) < 8 or "Unterminated" in str(error)
                if not self._read_on():
                    raise TraceError(f"is {'cut off' if is_last else 'damaged'} {where}") from None
            else:
                if len(self._text) - end > 2 or not self._read_on():  # a number may go on in the next chunk
                    self._at = end
                    return value

    def _read_on(self) -> bool:
        more = self._file.read(_CHUNK)
        if more:
            self._dropped += self._at
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
