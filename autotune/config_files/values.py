"""Turning the text that a user typed into a value of the type that a config file has."""

import contextlib
import json
import re
from typing import Any

from autotune.scalars import boolean, number

_WORDS = {"true": True, "false": False, "null": None}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9](?:_?[0-9]){0,30})")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?")
_UNTYPED = ("auto", None)
"""Values that stand in for one of any type, as "auto" does in DeepSpeed's JSON."""

EXAMPLES: dict[str, Any] = {"text": "", "integer": 0, "number": 0.0, "boolean": False}
"""A value of each `type` that a space can give a key."""


def literal(text: str) -> Any:
    """Return the number, boolean, null, list or table that `text` spells, or else the text."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and number(text) is not None:
        return float(text)
    if text.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text)
    return _WORDS.get(text.lower(), text)


def typed_like(present: Any, text: str) -> Any:
    """Return `text` with the type of `present`. Raise ValueError, naming that type, if it does not fit."""
    value = literal(text)
    if present in _UNTYPED or text == "null":
        return value
    if isinstance(present, str) or text in _UNTYPED:
        return text
    if isinstance(present, bool):
        if boolean(text) is None:
            raise ValueError("true or false")
        return boolean(text)
    if isinstance(present, int | float):
        if type(value) not in (int, float):
            raise ValueError("a number")
        return int(value) if isinstance(present, int) and value == int(value) else float(value)
    if type(value) is not type(present):
        raise ValueError("a list" if isinstance(present, list) else "a table")
    return value


def as_text(value: Any) -> str:
    """Return a value as a user would type it in a space."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value, default=str)


def same(one: Any, other: Any) -> bool:
    """Return whether two values are equal, where true is not 1."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
