"""The failures that reach a user as one message and an exit code."""

import difflib
from collections.abc import Iterable


class AutotuneError(Exception):
    """The job could not be done."""

    exit_code = 1


class InputError(AutotuneError):
    """An option, file or study is wrong."""

    exit_code = 2


class Interrupted(AutotuneError):
    """A signal stopped the work."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of an "unknown name" message: the nearest valid name, else all of them if they are few."""
    names = {known.lower(): known for known in valid}
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f" Did you mean {names[nearest[0]]}?"
    return f" Choose from: {', '.join(names.values())}." if 0 < len(names) <= 20 else ""
