"""Text that is fitted to a terminal. A file or a pipe gets every line whole."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

_UNIT = re.compile(r"(?<=\d) (?=(?:ms|s|min|h|[MG]iB|GPU-hours|GPUs|steps)\b)")
_GLUE = "\ue000"  # stands for a space at which no line may break
_LAST_COLUMN = re.compile(r".*  (?=\S)(?:- )?|[A-Z]\w{7}: |")
_COMMAND = re.compile(r"^Command:|: autotune \w+ ")


class Whole(str):
    """A line to copy, which is never broken."""


def show(lines: Iterable[str], indent: int | None = None, file: TextIO | None = None) -> None:
    """Print lines. A terminal would break them anywhere, so there they are broken between words."""
    file = file or sys.stdout
    for line in lines:
        breaks = file.isatty() and not isinstance(line, Whole)
        fitted = wrapped(line, shutil.get_terminal_size().columns, indent) if breaks else line
        print(fitted, file=file, flush=True)


def wrapped(text: str, width: int, indent: int | None = None) -> str:
    """Return text whose lines go on under their last column. A command stays whole, to be copied."""
    return "\n".join(
        line if len(line) <= width or _COMMAND.search(line) else _broken(line, width, indent)
        for line in text.split("\n")
    )


def cropped(line: str, width: int) -> str:
    """Return as many whole words of a line as fit."""
    return line if len(line) <= width else _broken(line, width - 4, 0).partition("\n")[0] + " ..."


def table(rows: Sequence[Sequence[str]], crop: bool = False) -> Iterator[str]:
    """Yield aligned rows. With `crop`, a terminal shows only as much of each as fits."""
    cells = [["".join(c if c.isprintable() else " " for c in cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        yield cropped(line, shutil.get_terminal_size().columns) if crop and sys.stdout.isatty() else line


def _broken(line: str, width: int, indent: int | None) -> str:
    if indent is None:
        indent = columns.end() if (columns := _LAST_COLUMN.match(line[: width * 3 // 5])) else 0
    return textwrap.fill(
        _UNIT.sub(_GLUE, line),
        max(width, 20),
        subsequent_indent=" " * min(indent, width * 3 // 5),
        break_long_words=False,
        break_on_hyphens=False,
    ).replace(_GLUE, " ")
