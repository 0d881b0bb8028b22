"""Reading every known format at once. Each has a parser in `_formats` and a place in `_TRAITS`."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from autotune.probe.readers import clocks, formats
from autotune.probe.readers.bars import TrainingBar
from autotune.probe.readers.blocks import BLOCKS, Block
from autotune.probe.readers.corrections import MegatronSecondRecord, MicroBatches, Unsmoothed
from autotune.probe.readers.custom import UserPattern
from autotune.probe.readers.fields import ROWS
from autotune.probe.readers.nccl_tests import Table
from autotune.probe.readers.repeats import Repeats
from autotune.records.events import Sample

Parser = Callable[[str], Sample | None]
Correction = Callable[[int, float, str], float | None]


class _Traits(NamedTuple):
    every_rank: bool = False
    """Several ranks print each step, in any order."""
    correction: Callable[[], Correction] | None = None
    running_total: bool = False
    """Its figure is the time since the start, which only the correction makes a record."""


# Most trusted first: the application's own line, then what a library inside it prints.
_TRAITS = {
    "regex": _Traits(),
    "megatron": _Traits(correction=MegatronSecondRecord),
    "megatron-bridge": _Traits(),
    "nemo": _Traits(),
    "torchtitan": _Traits(every_rank=True),
    "litgpt": _Traits(every_rank=True, correction=MicroBatches),
    "nanogpt": _Traits(),
    "nanochat": _Traits(),
    "modded-nanogpt": _Traits(correction=clocks.Clock, running_total=True),
    "nanotron": _Traits(),
    "maxtext": _Traits(every_rank=True),
    "automodel": _Traits(),
    "torchtune": _Traits(),
    "verl": _Traits(),
    "composer": _Traits(),
    "levanter": _Traits(every_rank=True, correction=clocks.LevanterClock),
    "mmengine": _Traits(),
    "olmo": _Traits(every_rank=True),
    "mlperf": _Traits(),
    "nccl-tests": _Traits(),
    "hf-trainer": _Traits(correction=Unsmoothed),
    "swift": _Traits(correction=clocks.SwiftClock, running_total=True),
    "deepspeed": _Traits(),
    "lightning": _Traits(),
}
TRUST = tuple(_TRAITS)


def _formats() -> list[tuple[str, Parser]]:
    """Each parser with a text that its lines contain, so that other lines cost next to nothing."""
    bar = TrainingBar()
    return [
        ("elapsed time per iteration", formats.megatron),
        ("train_", formats.nemo),
        ("ps:", formats.torchtitan),
        *((row.marker, row) for row in ROWS),
        ("Progress on:", clocks.levanter),
        ("elapsed_time", clocks.swift),
        ("data_time:", formats.mmengine),
        *(parser for name in BLOCKS for parser in Block(name).parsers),
        (":::MLLOG", _once(formats.mlperf)),
        ("iter time (s)", formats.deepspeed_pipeline),
        (" [", bar),
        ("{'", bar.note_metrics),
        ("loss'", formats.hf_metrics),
        (" ", Table()),
    ]


def choose_format(counts: Mapping[str, int]) -> str | None:
    """The format to time a job by, given how many records of each were seen."""
    return next((name for name in TRUST if counts.get(name)), None)


class LogReader:
    """Takes the lines of one run in order. A step that several ranks print is returned once."""

    def __init__(self, step_regex: str | None = None) -> None:
        self._parsers = _formats()
        if step_regex is not None:
            self._parsers.append(("", UserPattern(step_regex)))
        self._repeats: dict[str, Repeats] = {}
        self._corrections: dict[str, Correction] = {}

    def feed(self, line: str) -> list[Sample]:
        return self._read([line], self._parsers)

    def feed_all(self, lines: list[str]) -> list[Sample]:
        """The same as feeding each, but quicker."""
        text = "\n".join(lines).encode("ascii", "ignore").decode()  # every marker is ASCII
        found = {marker for marker in {marker for marker, _ in self._parsers} if marker in text}
        return self._read(lines, [parser for parser in self._parsers if parser[0] in found])

    def _read(self, lines: list[str], parsers: list[tuple[str, Parser]]) -> list[Sample]:
        return [
            news
            for line in lines
            for marker, parse in parsers
            if marker in line and (sample := parse(line)) and (news := self._merge(_checked(sample), line))
        ]

    def _merge(self, sample: Sample, line: str) -> Sample | None:
        name, step = sample.format, sample.step
        if step is None:
            return sample
        every_rank, correction, running_total = _TRAITS[name]
        if name not in self._repeats:
            self._repeats[name] = Repeats(every_rank)
        if self._repeats[name].restarts(step, line):
            self._corrections.pop(name, None)
        news = self._repeats[name].news(step, sample)
        if news is None or news.value is None or correction is None:
            return news
        if name not in self._corrections:
            self._corrections[name] = correction()
        seconds = self._corrections[name](step, news.value, line) or None
        if running_total:
            return replace(news, value=seconds, seconds=seconds)
        return news if seconds == news.seconds else replace(news, seconds=seconds)


def _checked(sample: Sample) -> Sample:
    """A timer that has not started prints 0 or inf, and nothing can be divided by either."""
    if sample.value is not None and not 0 <= sample.value < math.inf:
        return replace(sample, value=None, seconds=None, rate=None)
    if 0 in (sample.seconds, sample.rate):
        return replace(sample, seconds=sample.seconds or None, rate=sample.rate or None)
    return sample


def _once(parse: Parser) -> Parser:
    """For JSON events, which have a time but no step: an exact copy is another rank's or handler's."""
    recent: deque[int] = deque(maxlen=256)

    def parse_new(line: str) -> Sample | None:
        event = hash(line[line.find("{") :])
        if event in recent:
            return None
        recent.append(event)
        return parse(line)

    return parse_new
