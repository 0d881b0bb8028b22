"""Cutting a job's output into plain lines."""

import codecs
import re

MAX_LINE = 128 * 1024
"""Characters. A longer line is handed on in pieces."""

# Colours and cursor moves, then window titles and links.
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")


class LineSplitter:
    """Turns chunks of bytes, cut anywhere, into lines without ends or terminal codes. Drops empty lines."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._rest = ""

    def feed(self, data: bytes) -> list[str]:
        text = self._rest + self._decoder.decode(data).replace("\r", "\n")
        whole, _, self._rest = text.rpartition("\n")
        if len(self._rest) > MAX_LINE:
            *pieces, self._rest = _pieces(self._rest)
            whole = "\n".join([whole, *pieces])
        return _lines(whole)

    def flush(self) -> list[str]:
        """The last line, if the output did not end it."""
        rest, self._rest = self._rest + self._decoder.decode(b"", final=True), ""
        return _lines(rest)


def _lines(text: str) -> list[str]:
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    lines = [line for line in text.split("\n") if line]
    if max(map(len, lines), default=0) > MAX_LINE:
        return [piece for line in lines for piece in _pieces(line)]
    return lines


def _pieces(line: str) -> list[str]:
    """Cuts at a space where there is one, because half a number would be read as a different number."""
    pieces, start = [], 0
    while len(line) - start > MAX_LINE:
        end = line.rfind(" ", start + MAX_LINE // 2, start + MAX_LINE) + 1 or start + MAX_LINE
        pieces.append(line[start:end])
        start = end
    return [*pieces, line[start:]]
