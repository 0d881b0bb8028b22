"""Tells the user what the guard did."""

import os
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

from autotune.measure.guard_effects import denial
from autotune.records.events import Guarding

_MOST_NAMED = 6


def notes(guard: Guarding) -> dict[str, str]:
    """Return what is worth telling of a probe, by its kind."""
    found = {}
    if guard.changed:
        found["changed"] = f"The job changes or deletes {_listed(guard.changed)}. Yours are untouched."
        if "landlock" in guard.mechanisms:
            found["changed"] += (
                " On this host only Python sees those changes, and other programs the old files."
            )
    if guard.denied:
        found["denied"] = denial(guard.denied[0])
    if guard.skipped:
        found["skipped"] = f"Probes skip the job's writes to {_listed(guard.skipped)}."
    return found


def _listed(paths: Iterable[str]) -> str:
    """Return some of the paths. Those that share a folder, or a bucket, are named by that."""
    groups = defaultdict(list)
    for path in sorted(set(paths)):
        parts = path.removeprefix(f"{os.getcwd()}/").rstrip("/").split("/")
        groups[tuple(parts[: 3 if "" in parts else 1])].append(parts)  # ("", "data", "x"), ("s3:", "", "x")
    named = []
    for members in groups.values():
        shared = [
            same[0] for same in takewhile(lambda same: len(set(same)) == 1, zip(*members, strict=False))
        ]
        named.append(("" if shared in members else "files in ") + "/".join(shared))
    more = len(named) - _MOST_NAMED
    return ", ".join(named[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
