"""Finding the files that a script reads with `source`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from autotune.errors import InputError
from autotune.files import read_text
from autotune.shell.traced import UNKNOWN, Traced

SOURCE = (".", "source")
_ACTIVATES = re.compile(r"/etc/.*|(?:.*/)?(?:activate|conda\.sh|\.\w*(?:rc|profile)|init/\w+)")
_OWN_FOLDER = re.compile(r"(?!.*(?:\.\.|dirname.*dirname)).*(?:\$\{?0|BASH_SOURCE|PWD|\(pwd|SUBMIT_DIR)")


def activates(path: Traced) -> bool:
    """Return whether a file only sets up a machine or a Python, and so knows no variable of the script."""
    return bool(_ACTIVATES.fullmatch(path.text))


class SourcedFiles:
    """The files that a script may name by their path from any of `folders`."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._folders = folders
        self._texts: dict[str, str | None] = {}

    def text(self, path: Traced) -> str | None:
        """Return a file's text, or None if it is not here or it is not sure which file is meant."""
        name = path.text
        if name.startswith(f"{UNKNOWN}/") and _OWN_FOLDER.match(path.pieces[0].typed):
            name = name[2:]
        if UNKNOWN in name or path.guards or activates(path):
            return None
        if name not in self._texts:
            found = {os.path.realpath(folder / name) for folder in self._folders}
            files = list(filter(os.path.isfile, found))
            try:
                self._texts[name] = read_text(Path(files[0])) if len(files) == 1 else None
            except InputError:
                self._texts[name] = None
        return self._texts[name]
