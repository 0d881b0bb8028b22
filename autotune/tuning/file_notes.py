"""Tells the user what probes did to the files around them."""

import os
from collections.abc import Iterable, Iterator, Sequence

from autotune.errors import AutotuneError
from autotune.records.events import FileChanges

_REMEDY = "Point the job's output at {probe_dir}, or give --allow-writes PATH if probes may change it."
_MOST_NAMED = 12


class FileNotes:
    """Says each kind of thing once, however many probes do it."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def news(self, nodes: Sequence[FileChanges]) -> Iterator[str]:
        for kind, sentence in (
            ("diverted", "The job overwrites or deletes {}. Probes get a copy, and yours is untouched."),
            ("refused", "A change to {} was stopped."),
            ("created", "The job left new files, which stay. Your real run might resume from one: {}."),
            ("unwatched", "There are too many files to check that no other program changed one, in {}."),
        ):
            paths = {path for node in nodes for path in getattr(node, kind)}
            if paths and kind not in self._told:
                self._told.add(kind)
                yield sentence.format(_listed(map(_shown, paths))) + f" {_REMEDY}" * (kind == "refused")


def stop_if_changed(nodes: Sequence[FileChanges], number: int) -> None:
    """Raise if files of the user's changed during a probe, since each further launch could do more harm."""
    if changed := {f"{_shown(path)} ({how})" for node in nodes for path, how in node.changed.items()}:
        raise AutotuneError(
            f"Files that were there before the study changed during probe {number}: {_listed(changed)}.\n"
            f"autotune cannot stop the writes of a shell or native program, so it launches no more. {_REMEDY}"
        )


def _shown(path: str) -> str:
    return path.removeprefix(f"{os.getcwd()}/")


def _listed(paths: Iterable[str]) -> str:
    """Return some of the paths, with one from each folder before a second from any."""
    ordered = sorted(paths)
    firsts = {os.path.dirname(path): path for path in reversed(ordered)}.values()
    named = sorted(list(dict.fromkeys([*sorted(firsts), *ordered]))[:_MOST_NAMED])
    return ", ".join(named) + f" and {len(ordered) - len(named)} more" * (len(ordered) > len(named))
