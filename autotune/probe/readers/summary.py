"""Reading a whole log file, for `autotune read-log`."""

import codecs
import gzip
import math
import sys
import zlib
from array import array
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from autotune.errors import InputError
from autotune.files import plain_spaces
from autotune.masking import mask
from autotune.probe.failures import FailureWatch
from autotune.probe.lines import LineSplitter
from autotune.probe.readers.proposal import Proposal, propose
from autotune.probe.readers.reader import LogReader, choose_format
from autotune.records.events import Failure, Sample

_CHUNK_BYTES = 1 << 18
_MAX_BARS = 100
_SHOWN = 8
_KEPT_CHUNKS = 4


@dataclass
class Records:
    """The values that a log has in one format and unit. Only they grow with the log, by eight bytes each."""

    values: "array[float]" = field(default_factory=lambda: array("d"))
    first_step: int | None = None
    last_step: int | None = None
    seconds: float = 0.0

    def add(self, value: float, sample: Sample) -> None:
        if not self.values:
            self.first_step = sample.step
        self.values.append(value)
        self.last_step = sample.step
        self.seconds += sample.seconds or 0


@dataclass
class LoggedLosses:
    first: float | None = None
    last: float | None = None
    unsound: Sample | None = None
    overflow: Sample | None = None
    """Where the gradient norm stopped being finite for good. An fp16 run overflows now and then."""

    def add(self, sample: Sample) -> None:
        if sample.loss is not None:
            self.first, self.last = sample.loss if self.first is None else self.first, sample.loss
        if sample.wrong or not math.isfinite(sample.loss or 0):
            self.unsound = self.unsound or sample
        if sample.grad_norm is not None:
            self.overflow = None if math.isfinite(sample.grad_norm) else self.overflow or sample


@dataclass(frozen=True)
class LogSummary:
    """What a log tells of its job."""

    format: str | None
    unit: str | None
    records: Records
    losses: LoggedLosses
    failure: Failure | None
    resumed: str | None
    proposal: Proposal | None
    """For a log in which no step was found."""


def read_file(path: Path, step_regex: str | None = None) -> LogSummary:
    reader, watch = LogReader(step_regex), FailureWatch()
    series: dict[tuple[str, str | None, int | None], Records] = defaultdict(Records)
    losses: dict[str, LoggedLosses] = defaultdict(LoggedLosses)
    latest: deque[list[str]] = deque(maxlen=_KEPT_CHUNKS)
    for lines in _lines(path):
        latest.append(lines)
        watch.feed_all(lines)
        for sample in reader.feed_all(lines):
            losses[sample.format].add(sample)
            if sample.value is not None:
                key = (sample.format, sample.unit, sample.total)
                if sample.total is None or key in series or len(series) < _MAX_BARS:
                    series[key].add(sample.value, sample)

    counts = {name: 1 for name, _, _ in series}
    if "deepspeed" in counts and losses.get("hf-trainer", LoggedLosses()).last is None:
        counts.pop("hf-trainer", None)  # any script can draw a bar
    name = "regex" if step_regex else choose_format(counts) or choose_format(dict.fromkeys(losses, 1))
    # Of several bars training takes the longest, and a time says more than a rate.
    best = max((key for key in series if key[0] == name), key=lambda key: series[key].seconds, default=None)
    loss = losses[name] if name else LoggedLosses()
    unsound = next(filter(None, (each.unsound for each in (loss, *losses.values()))), None)
    return LogSummary(
        "megatron-bridge" if name == "megatron" and "megatron-bridge" in counts else name,
        best[1] if best else None,
        series[best] if best else Records(),
        loss,
        watch.cause(None) or _divergence(unsound or loss.overflow),
        watch.resumed,
        None if best else propose([line for lines in latest for line in lines]),
    )


def describe(log: LogSummary) -> str:
    records, values = log.records, log.records.values
    rows = {"format": log.format or "not recognised", "records": str(len(values))}
    if records.first_step is not None:
        rows["records"] += f" (steps {records.first_step} to {records.last_step})"
    if values:
        shown = [f"{value:.6g}" for value in values[:_SHOWN]]
        if len(values) > _SHOWN:
            shown[-2:] = ["...", f"{values[-1]:.6g}"]
        rows["unit"] = (log.unit or "").replace("_", " ")
        rows["values"] = "  ".join(shown)
        rows["range"] = f"{min(values):.6g} to {max(values):.6g}"
    if log.losses.first is not None and math.isfinite(log.losses.first):
        rows["loss"] = f"{log.losses.first:.6g} at first, {log.losses.last:.6g} at last"
    if log.resumed:
        rows["resumed"] = log.resumed
    rows["failure"] = f"{log.failure.outcome}: {log.failure.cause}" if log.failure else "none seen"
    if log.failure and log.failure.line:
        rows[""] = log.failure.line
    printable = ("".join(filter(str.isprintable, f"{label:<9}{text}")) for label, text in rows.items())
    return mask("\n".join(printable))


def _divergence(sample: Sample | None) -> Failure | None:
    if sample is None:
        return None
    what = "the job reports wrong results" if sample.wrong else "the loss or gradient norm is not finite"
    return Failure("diverged", what + (f" at step {sample.step}" if sample.step is not None else ""), "", 0)


def _lines(path: Path) -> Iterator[list[str]]:
    """Yield the lines of a UTF-8 file in batches. It may be gzipped, and `-` stands for standard input."""
    splitter, is_stdin = LineSplitter(), str(path) == "-"
    try:
        with open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(3).startswith(b"\x1f\x8b\x08") else raw
            while chunk := file.read(_CHUNK_BYTES):
                yield [*map(plain_spaces, splitter.feed(chunk.removeprefix(codecs.BOM_UTF8)))]
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    yield [*map(plain_spaces, splitter.flush())]
