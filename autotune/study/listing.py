"""This module finds the studies under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from autotune.errors import InputError

_NEVER_INSIDE = {".git", "node_modules", "site-packages", "__pycache__"}


def study_folders(root: Path) -> Iterator[Path]:
    """Yield each study in or under `root` once, in order. A link is followed only if it leads to a study."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    seen = set()
    for parent, names, _ in os.walk(root):
        folder = Path(parent)
        names[:] = [] if _is_study(folder) else sorted(set(names) - _NEVER_INSIDE)
        links = [folder / name for name in names if os.path.islink(folder / name)]
        for study in filter(_is_study, [folder, *links]):
            if study.resolve() not in seen:
                seen.add(study.resolve())
                yield study


def _is_study(folder: Path) -> bool:
    """Return whether a folder is ours. Other programs write a study.json too, but no journal beside it."""
    return all(os.path.isfile(folder / name) for name in ("study.json", "journal.log"))
