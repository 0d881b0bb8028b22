"""The table that nccl-tests prints, whose columns depend on its version and options."""

import re

from autotune.probe.readers.sample import NUMBER
from autotune.records.events import Sample

_ROW = re.compile(
    r"(?<![\w.])\d+ +\d+ +(?:u?int\d+|half|float\d*|double|bfloat16|f(?:p)?8\w{4,5})"
    r"(?: +(?:sum|prod|max|min|avg|mulsum|none))?(?= |$)"
)
_CELL = re.compile(rf"{NUMBER}|N/A")
_LABELS = re.compile(r".*:(?=\s)")
_FAILED = re.compile(r"Out of bounds values\s*:\s*\d+ FAILED")
_USUAL_COLUMNS = ["time", "algbw", "busbw", "#wrong"] * 2


class Table:
    def __init__(self) -> None:
        self._columns: list[str] | None = None
        self._cut_row: list[str] | None = None

    def __call__(self, line: str) -> Sample | None:
        if "busbw" in line:
            self._read_header(line.replace("cputime", "time").split())
            return None
        if not (self._columns or self._cut_row is not None or "  float " in line or "  half " in line):
            return None
        if _FAILED.search(line):
            return Sample("nccl-tests", wrong=True)
        if row := _ROW.search(line):
            return self._read_row(_cells(line[row.end() :]))
        # A row is printed in parts, and NCCL's own messages can land between them.
        if self._cut_row is not None:
            labels = _LABELS.match(line)
            if len(rest := _cells(line[labels.end() if labels else 0 :])) >= 4:
                return self._read_row(self._cut_row + rest)
        return None

    def _read_header(self, words: list[str]) -> None:
        if {"size", "time", "busbw"} <= set(words) and words.index("time") < words.index("busbw"):
            self._columns = ["root"] * ("root" in words) + words[words.index("time") :]

    def _read_row(self, cells: list[str]) -> Sample | None:
        columns = self._columns or ["root"] * (len(cells) % 2) + _USUAL_COLUMNS
        if len(cells) <= columns.index("busbw"):
            self._cut_row = cells
            return None
        self._cut_row = None
        time, bandwidth = cells[columns.index("time")], cells[columns.index("busbw")]
        if "N/A" in (time, bandwidth):
            return None
        # Old builds print the largest rounding error in this column, which is below 1 in a sound run.
        checks = [cell for name, cell in zip(columns, cells, strict=False) if name == "#wrong"]
        return Sample(
            "nccl-tests",
            value=float(bandwidth),
            unit="bus_bandwidth_GB_per_s_out_of_place",
            seconds=float(time) / 1e6,
            wrong=any(cell != "N/A" and float(cell) >= 1 for cell in checks),
        )


def _cells(text: str) -> list[str]:
    words = text.split(maxsplit=40)
    return words[: next((i for i, word in enumerate(words) if not _CELL.fullmatch(word)), len(words))]
