"""Figures and users' text as both kinds of report write them."""

import functools
import re

from autotune.masking import mask
from autotune.records.config import Config
from autotune.records.objective import OBJECTIVES, ObjectiveName
from autotune.records.preset import Ratio
from autotune.records.units import assignment

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@functools.lru_cache(maxsize=4096)
def safe(text: str) -> str:
    """Without secrets, and without characters that would hide or reorder the text around them."""
    return _UNPRINTABLE.sub("\ufffd", mask(text))


def duration(seconds: float) -> str:
    """Always four digits, so that a column lines up and a small gain shows."""
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{_four_digits(seconds * scale)} {unit}"


def size(count: float) -> str:
    power, unit = (30, "GiB") if abs(count) >= 2**30 else (20, "MiB") if abs(count) >= 2**20 else (10, "KiB")
    return f"{_four_digits(count / 2**power)} {unit}"


def cost(value: float, objective: ObjectiveName) -> str:
    return size(value) if OBJECTIVES[objective].is_memory else duration(value)


def percent(fraction: float) -> str:
    return f"{round(fraction * 100, 1) + 0.0:+.1f}%".replace("-", "\N{MINUS SIGN}")


def span(ratio: Ratio) -> str:
    """The interval of a ratio, as changes."""
    return " to ".join(percent(end - 1) for end in ratio.interval) if ratio.interval else "no interval"


def change(speedup: Ratio) -> tuple[str, str]:
    """How the cost changes, and its interval, given the baseline's cost over the other's."""
    if not speedup.is_measurable:
        return "not measurable", ""
    ends = speedup.interval
    inverse = Ratio(1 / speedup.estimate, (1 / ends[1], 1 / ends[0]) if ends and min(ends) > 0 else None)
    return percent(inverse.estimate - 1), span(inverse)


def gain(speedup: Ratio, objective: ObjectiveName) -> tuple[float, ...]:
    """The figure that leads a result, and its interval's ends: the cost saved, or the throughput added."""
    ratios = (speedup.estimate, *(speedup.interval or ()))
    return tuple(ratio - 1 if OBJECTIVES[objective].per_work else 1 - 1 / ratio for ratio in ratios)


def gain_text(speedup: Ratio, objective: ObjectiveName) -> tuple[str, str]:
    """That figure in words, and its interval."""
    estimate, *ends = gain(speedup, objective)
    goal, sign = OBJECTIVES[objective], 1 if estimate >= 0 else -1
    way = "more" if goal.per_work == (estimate >= 0) else "less"
    span = " to ".join(percent(end).lstrip("+") for end in sorted(sign * end for end in ends))
    return f"{abs(estimate):.1%} {way} {'throughput' if goal.per_work else goal.quantity}", span


def settings(flags: Config) -> list[str]:
    return [assignment(flag, value) for flag, value in flags.items()]


def _four_digits(value: float) -> str:
    whole = len(str(int(abs(float(f"{value:.4g}")))))
    return f"{value:,.{max(4 - whole, 0)}f}"
