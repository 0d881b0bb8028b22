"""Booleans and numbers, read from the text that a user typed."""

import math

_BOOLEANS = dict.fromkeys(("1", "y", "yes", "t", "true", "on"), True)
_BOOLEANS |= dict.fromkeys(("0", "n", "no", "f", "false", "off"), False)


def boolean(text: str) -> bool | None:
    """Return the truth value that `text` spells in any case, or None if it spells neither."""
    return _BOOLEANS.get(text.lower())


def number(text: str | None) -> float | None:
    """Return the finite number that `text` spells, or None."""
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if math.isfinite(value) else None
