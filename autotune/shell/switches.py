"""Finding a switch, or one of Hydra's overrides, among the words of a command."""

import re
from collections.abc import Iterator, Sequence

OVERRIDE = re.compile(r"(\+{0,2})([A-Za-z_][\w.@/\[\]-]*)=(.*)", re.DOTALL)
"""Hydra's `a.b=1`, `+a.b=1` and `++a.b=1`, which all set the key a.b."""


def spelling(word: str) -> str:
    """Return one spelling for all that parsers take alike: `--a_b` and `--a-b`, or `a=1` and `+a=1`."""
    if word.startswith("--"):
        return word.replace("_", "-")
    return word.lstrip("+") if OVERRIDE.fullmatch(word) else word


def spans(switch: Sequence[str], words: Sequence[str], truth: str = "true") -> Iterator[tuple[int, int]]:
    """Yield where a switch starts and ends. A lone `--name` may be followed by its `truth`."""
    wanted = _parts(switch)
    takes_truth = len(wanted) == 1 and wanted[0].startswith("--")
    for start in range(len(words)):
        ends = range(min(start + len(wanted) + 1, len(words)), start, -1)
        for end in ends:
            parts = _parts(words[start:end])
            if takes_truth and parts == [*wanted, truth]:
                yield start, end
                break
            is_off = takes_truth and _parts(words[end : end + 1]) == ["false"]
            if parts == wanted and truth == "true" and not is_off:
                yield start, end
                break


def is_switched_off(switch: Sequence[str], words: Sequence[str]) -> bool:
    """Return whether the last word on a switch is `--name false`."""
    return max(spans(switch, words, "false"), default=(-1, 0)) > max(spans(switch, words), default=(-1, 0))


def _parts(words: Sequence[str]) -> list[str]:
    parts = (part for word in words for part in (word.split("=", 1) if word.startswith("-") else [word]))
    return [
        re.sub("(?:^|(?<==))(?:True|False|TRUE|FALSE)$", lambda m: m[0].lower(), spelling(p)) for p in parts
    ]
