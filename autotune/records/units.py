"""Durations, sizes and configurations as people read them."""

from autotune.records.config import Config


def duration(seconds: float, digits: int = 3) -> str:
    for unit, length, below in (("ms", 0.001, 0.9995), ("s", 1, 100), ("min", 60, 6000)):
        if seconds < below:
            return f"{seconds / length:.{digits}g} {unit}"
    return f"{seconds / 3600:,.1f} h"


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def rate(per_second: float, unit: str) -> str:
    return f"{figure(per_second)} {unit}/s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def assignment(name: str, value: str | None) -> str:
    return f"{name} unset" if value is None else f"{name}={value}"


def assignments(config: Config) -> str:
    return ", ".join(assignment(name, value) for name, value in config.items())
