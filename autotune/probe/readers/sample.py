"""The pieces of syntax that log formats share."""

import math
import re
from datetime import datetime, timezone

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b)"

_STAMP = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:[.,](\d+))?")


def field(label: str) -> re.Pattern[str]:
    """Matches a number after its label, which is itself a pattern."""
    return re.compile(rf"{label}\s*({NUMBER})")


def number(pattern: re.Pattern[str], line: str) -> float | None:
    return float(match[1]) if (match := pattern.search(line)) else None


def unless_finite(loss: float | None) -> float | None:
    """Return a loss that is too coarse to compare between launches, only if it shows divergence."""
    return None if loss is None or math.isfinite(loss) else loss


def timestamp(line: str) -> float | None:
    """The first date and time in a line, in seconds. Only differences mean anything."""
    if not (match := _STAMP.search(line)):
        return None
    try:
        whole = datetime.fromisoformat(f"{match[1]} {match[2]}").replace(tzinfo=timezone.utc)
    except ValueError:
        return None
    return whole.timestamp() + float(f"0.{match[3] or 0}")
