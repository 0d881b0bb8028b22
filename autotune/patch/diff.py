"""Showing the changes to a file, without its secrets."""

import difflib
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from rapidfuzz.distance import Levenshtein

from autotune.files import EditedText
from autotune.masking import mask_file


class _Lines(difflib.SequenceMatcher[str]):
    """Matches lines with rapidfuzz, since difflib takes quadratic time when every other line changes."""

    def __init__(self, before: list[str], after: list[str]) -> None:
        self._opcodes = Levenshtein.opcodes(before, after).as_list()

    def get_opcodes(self) -> list[Any]:
        return self._opcodes


def diff(file: EditedText) -> str:
    return "".join(_unified(file)) if file.changed else ""


def _unified(file: EditedText) -> Iterator[str]:
    before, after = _split(file.original), _split(file.text)
    old, new = _split(mask_file(file.original)), _split(mask_file(file.text))
    yield f"--- {file.path}\n+++ {file.path}\n"
    for hunk in _Lines(before, after).get_grouped_opcodes():
        yield f"@@ -{_range(hunk[0][1], hunk[-1][2])} +{_range(hunk[0][3], hunk[-1][4])} @@\n"
        for is_same, run in groupby(hunk, lambda opcode: opcode[0] == "equal"):
            codes = list(run)
            removed, added = old[codes[0][1] : codes[-1][2]], new[codes[0][3] : codes[-1][4]]
            for mark, lines in [(" ", removed)] if is_same else [("-", removed), ("+", added)]:
                for line in lines:
                    ending = "" if line.endswith("\n") else "\n\\ No newline at end of file\n"
                    yield mark + file.with_line_ends(line) + ending


def _split(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
