"""Progress on stderr: a line for each probe and, on a terminal, a live line below them."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from autotune.cli.terminal import wrapped
from autotune.masking import mask
from autotune.records import units
from autotune.records.probe import BLAMELESS, FAILED, Probe
from autotune.report import words
from autotune.report.progress import Progress, Status

_LOG_WIDTH = 120
"""The width of a log file's lines. With less, a probe's line has no room for the count of probes."""
_MEANINGS = {
    "baseline": "your job without the settings that are tried",
    "screen": "a small copy of the job, compared only with its own baseline",
    "prior": "settings that an expert or an earlier study recommends",
    "explore": "settings that the search expects much of",
    "race": "a leading candidate, launched to tell it from its rivals",
    "simplify": "the leading candidate without flags that may do nothing",
    "confirm": "fresh pairs of baseline and winner, which alone give the gain",
    "pruned": "stopped early, as it was clearly slower",
    "oom": "out of memory, or too close to it",
    "invalid": "the job refused a setting, or it did other work than the baseline",
    "diverged": "its loss or gradients went wrong",
    "not_applied": "a flag did not reach the job",
    "node_failed": "not the flags' fault, so it costs no budget",
}


def new_words(probe: Probe, explained: set[str]) -> list[str]:
    """Return a line on each word of a probe's line that is not yet in `explained`, and add it there."""
    new = [word for word in (probe.phase, probe.outcome) if word in _MEANINGS and word not in explained]
    explained.update(new)
    return [f"     ({word}: {_MEANINGS[word]})" for word in new]


def probe_lines(probe: Probe, speedup: float | None, width: int | None) -> Iterator[str]:
    """Yield a probe's line, with as many flags as fit in `width`, and then why it failed if it did."""
    seconds = probe.cost if probe.cost and probe.cost == probe.startup_s else probe.step_time_s
    result = f"{probe.outcome:<6} {words.duration(seconds):>8}" if seconds else probe.outcome
    change = words.percent(1 / speedup - 1).replace("\N{MINUS SIGN}", "-") if speedup else ""
    line = f"{probe.number:>4} {probe.phase:<8} {result:<15} {change:>7}  "
    if probe.work and probe.throughput and probe.cost != seconds:  # or else the time says the same
        line += f"{units.rate(probe.throughput, probe.work.unit)}  "
    own = "the copy's baseline" if probe.phase == "screen" else "baseline"
    settings = [_printable(mask(text)) for text in words.settings(probe.flags)] or [own]
    yield line + (", ".join(settings) if width is None else _fitted(settings, width - len(line)))
    if probe.reason and probe.outcome != "pruned":
        yield f"     {_printable(probe.reason)}"
    if probe.outcome in (*FAILED, "node_failed"):
        yield f"     Log: {_printable(probe.log)}"


def _fitted(settings: Sequence[str], room: int) -> str:
    """Return the settings that fit, and a count of the others. One that is too long loses its middle."""
    for count in range(len(settings), 0, -1):
        text, rest = ", ".join(settings[:count]), f" +{len(settings) - count} more" * (count < len(settings))
        if len(text + rest) <= room:
            return text + rest
    kept = max(room - len(rest) - 2, 6)
    return (text if len(text) <= kept + 2 else f"{text[: kept // 3]}..{text[kept // 3 - kept :]}") + rest


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


class Screen(Progress):
    def __init__(self) -> None:
        self._explained: set[str] = set()
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(console=self._console, transient=True, refresh_per_second=2, redirect_stdout=False)

    def __enter__(self) -> "Screen":
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def note(self, text: str) -> None:
        self._print(text)

    def warn(self, text: str) -> None:
        self._print(f"Warning: {text}", "yellow")

    def finished(self, probe: Probe, speedup: float | None, status: Status) -> None:
        for explanation in new_words(probe, self._explained):
            self._print(explanation, "dim")
        console = self._console
        width = console.width if console.is_terminal else shutil.get_terminal_size((_LOG_WIDTH, 0)).columns
        count = f"  [{_status_text(status)}]" * (not console.is_interactive and width >= _LOG_WIDTH)
        line, *why = probe_lines(probe, speedup, width - len(count))
        style = "" if probe.outcome == "ok" else "dim" if probe.outcome in ("pruned", *BLAMELESS) else "red"
        self._print("\n".join([line + count, *why]), style, indent=5)

    def update(self, status: Status) -> None:
        if self._console.is_interactive:
            row = Table.grid(padding=(0, 1))
            bar = ProgressBar(total=status.total, completed=status.done, width=16)
            row.add_row(Text(status.phase, "bold"), bar, Text(_status_text(status)))
            self._live.update(row)

    def _print(self, text: str, style: str = "", indent: int | None = None) -> None:
        text, width = mask(text), self._console.width
        if self._console.is_terminal:
            text = wrapped(text, width, indent)
        with contextlib.suppress(OSError):  # a closed terminal must not cost the probes that are running
            self._console.print(Text(text, style), soft_wrap=True)


def _status_text(status: Status) -> str:
    about = "" if status.exact else "~"
    parts = [
        f"{status.done}/{about}{status.total} probes" if status.total else units.counted(status.done, "probe")
    ]
    if status.running > 1:
        parts.append(f"{status.running} running")
    if status.remaining_s and status.remaining_s > 0:
        parts.append(f"{units.duration(max(1, round(status.remaining_s)))} left")
    return ", ".join(parts)
