"""What one line of a log tells, and the pieces of syntax that formats share."""

import re
from dataclasses import dataclass
from datetime import datetime, timezone

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b)"

_STAMP = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:[.,](\d+))?")


@dataclass(frozen=True)
class Sample:
    """A record of a log if it has a `value`; otherwise it carries only a loss or a verdict."""

    format: str
    step: int | None = None
    value: float | None = None
    """The figure that the format logs, in `unit`."""
    unit: str | None = None
    seconds: float | None = None
    """Of one training step."""
    rate: float | None = None
    """Work per second, where the log does not tell how much work a step is."""
    loss: float | None = None
    grad_norm: float | None = None
    wrong: bool = False
    """The job itself reports wrong results."""
    repeat_s: float | None = None
    """Another rank's seconds for a step that has been seen."""
    total: int | None = None
    """What a progress bar counts to, which tells one bar from another."""


def field(label: str) -> re.Pattern[str]:
    """Matches a number after its label, which is itself a pattern."""
    return re.compile(rf"{label}\s*({NUMBER})")


def number(pattern: re.Pattern[str], line: str) -> float | None:
    return float(match[1]) if (match := pattern.search(line)) else None


def timestamp(line: str) -> float | None:
    """The first date and time in a line, in seconds. Only differences mean anything."""
    if not (match := _STAMP.search(line)):
        return None
    try:
        whole = datetime.fromisoformat(f"{match[1]} {match[2]}").replace(tzinfo=timezone.utc)
    except ValueError:
        return None
    return whole.timestamp() + float(f"0.{match[3] or 0}")
