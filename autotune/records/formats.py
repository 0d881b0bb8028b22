"""Format numbers. A file gets the lowest one whose readers know all that it uses."""

from dataclasses import asdict

from autotune.records.config import Settings

NEWEST = 2

FIRST_SETTINGS = ("env", "unset", "args", "python")
FIRST_PYTHON = ("gc_interval", "gc_threshold", "gc_freeze")
_FIRST_OBJECTIVES = ("step-time", "startup", "memory", "job-time")


def format_for(settings: Settings, objective: str = "step-time") -> int:
    """Return 1 if the first release knows each of these settings and the objective, and otherwise 2."""
    used = {name for name, value in asdict(settings).items() if value}
    is_known = used <= {*FIRST_SETTINGS} and {*settings.python} <= {*FIRST_PYTHON}
    return 1 if is_known and objective in _FIRST_OBJECTIVES else 2
