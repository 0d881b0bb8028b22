"""Reading and comparing the version numbers of libraries, drivers and GPUs."""

import contextlib
from importlib import metadata

from packaging.version import Version


def release(version: str | None) -> tuple[int, ...]:
    """Return a version's leading numbers, so that a container's `2.8.0a0+nv25.6` counts as 2.8.0.

    What is no version has none.
    """
    try:
        return Version((version or "").partition("+")[0]).release
    except ValueError:
        return ()


def compare(version: str | None, bound: str) -> int | None:
    """Return -1, 0 or 1 as `version` is below, at or above `bound`, or None if it is not known.

    Only as many numbers count as `bound` has, so 2.8.1 is at 2.8.
    """
    if not (have := release(version)):
        return None
    want = release(bound)
    have = (*have, 0, 0)[: len(want)]
    return (have > want) - (have < want)


def is_older(version: str | None, than: str) -> bool:
    """Return whether `version` is known to be below `than`."""
    return compare(version, than) == -1


def installed(*distributions: str) -> str | None:
    """Return the version of the first of these distributions that is installed."""
    for name in distributions:
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None
