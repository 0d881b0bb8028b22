"""Proposing a `--step-regex` for a log in no known format."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from autotune.probe.readers.custom import printed_number
from autotune.records import units

_LEAST_MATCHES = 3
_MOST_LINES, _MOST_CHARACTERS, _MOST_TRIED = 2000, 2000, 50
_DIGITS = r"\d[\d.,]*(?:e[-+]\d+)?"
_STEP = r"(?:step|it|iter|iteration|batch|update)"
_SECONDS = r"(?:s|secs?|seconds?)"
_MILLISECONDS = r"(?:ms|msecs?|millis|milliseconds?)"
_WORK = r"(?:tok|toks|tokens|words|samples|examples|sequences|seqs?|images|imgs?|its?|iters?|steps|batches)"
_WORDS = r"[a-z][\w/.-]{0,40}(?: [a-z][\w/-]{0,20}){0,3}(?: ?[(\[][a-z/]{1,20}[)\]])?"
_PER = rf"(?:(?:{_MILLISECONDS}|{_SECONDS})/{_STEP}|{_WORK}/{_SECONDS})\b(?![:=]| \d[\d.]*(?:$|[,;]| \|))"
_FIGURE = re.compile(
    rf"(?i)(?:(?<![\w/])(?P<label>{_WORDS})(?P<gap>['\"]? ?[:=] *['\"]?| +)|(?<![\w.,:/-])(?<!\d[mh] ))"
    rf"\d(?:[\d.,]{{0,20}}\d)?(?:e[-+]\d+)?(?P<unit> ?(?:{_PER}|(?:{_MILLISECONDS}|{_SECONDS})\b(?!/)))?"
    r"(?![\w:%/]|[.,]\d| (?:m|min|minutes|h|hours|us)\b)"
)
_RATE = re.compile(rf"\b{_WORK} (?:per )?{_SECONDS}\b|\b(?:throughput|tps|wps|tgs)\b")
_STEP_TIME = re.compile(
    rf"\b(?:{_STEP} ?(?:time|duration|latency|took)"
    rf"|(?:time|{_SECONDS}|{_MILLISECONDS}) (?:per )?{_STEP}|dt)\b"
)
_ANY_TIME = re.compile(rf"\b(?:time|took|duration|elapsed|{_SECONDS}|{_MILLISECONDS})$")
_IN_MILLISECONDS = re.compile(rf"\b{_MILLISECONDS}\b")
# A mean since the start, a part of the step, or another unit.
_SOMETHING_ELSE = re.compile(
    r"\b(?:avg|average|mean|total|eta|remaining|left|data\w*|load\w*|sav\w+|checkpoint|ckpt|val\w*|eval\w*|test"
    r"|forward|backward|fwd|bwd|optim\w*|comm\w*|wait\w*|min|mins|minutes|max|h|hours|us|ns)\b"
)
_COUNTS_STEPS = re.compile(rf"(?i)(?<![a-z]){_STEP}s?\W{{0,12}}\d|\d/\d|loss")
_EVALUATION = re.compile(r"(?i)\b(?:val|valid\w*|eval\w*|test)\b(?![ _/]?loss)")


class Proposal(NamedTuple):
    pattern: str
    found: str

    def __str__(self) -> str:
        return f"--step-regex {shlex.quote(self.pattern)} would read {self.found}."


def propose(lines: Sequence[str]) -> Proposal | None:
    """Return the likeliest pattern that finds a step's time or a rate in three or more of the last lines."""
    lines = [line[:_MOST_CHARACTERS] for line in lines if _COUNTS_STEPS.search(line, 0, _MOST_CHARACTERS)]
    lines = [line for line in lines if "%|" not in line][-_MOST_LINES:]  # a training bar is a known format
    training = [line for line in lines if not _EVALUATION.search(line)]
    seen = Counter(found for line in training[-100:] for found in _candidates(line))
    # A figure whose unit changes with its size would be read in part.
    units_of = Counter(label for _, label, _ in seen if label)
    tried = (found for found, _ in seen.most_common(_MOST_TRIED) if units_of[found[1]] < 2)
    for rank, label, figure in sorted(tried, key=lambda found: found[0]):
        pattern = label + figure
        matches = [match for line in training if (match := re.search(pattern, line))]
        values = [value for match in matches if (value := printed_number(match[1])) > 0]
        is_running_total = rank == 2 and values == sorted(values) and values[:1] != values[-1:]
        if len(values) < _LEAST_MATCHES or is_running_total:
            continue
        others = (_EVALUATION.search(line) for line in lines if re.search(pattern, line))
        if words := sorted({word[0] for word in others if word}):
            pattern = rf"^(?!.*\b(?:{'|'.join(words)})\b).*?{pattern}"
        usual, groups = median(values), matches[0].groupdict()
        if "rate" in groups:
            return Proposal(pattern, f"rates of about {usual:.6g} a second")
        return Proposal(pattern, f"steps of about {units.duration(usual / (1000 if groups else 1))}")
    return None


def _candidates(line: str) -> Iterator[tuple[int, str, str]]:
    """Yield the rank, the lowest being the surest, and the two halves of a pattern for each likely figure."""
    for figure in _FIGURE.finditer(line):
        label, unit = figure["label"] or "", figure["unit"] or ""
        words = " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", f"{label} {unit}").lower()))
        meanings = (_STEP_TIME, _RATE, _ANY_TIME)
        rank = next((rank for rank, meaning in enumerate(meanings) if meaning.search(words)), None)
        if rank is None or _SOMETHING_ELSE.search(words):
            continue
        group = "?P<rate>" if rank == 1 else "?P<ms>" if _IN_MILLISECONDS.search(words) else ""
        before = rf"(?<![\w/]){_literal(label + figure['gap'].rstrip())}\s*" if label else ""
        yield rank, before, f"({group}{_DIGITS}){_literal(unit)}"


def _literal(text: str) -> str:
    return re.sub(r"['\"]", ".", re.escape(text).replace("\\ ", " ").replace("\\-", "-"))
