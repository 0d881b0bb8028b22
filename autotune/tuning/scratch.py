"""A study folder for a command whose probes need not be kept."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from autotune.errors import InputError


@contextlib.contextmanager
def scratch_study(purpose: str) -> Iterator[Path]:
    """Under the current folder, which a job's other nodes are likelier to share than /tmp.

    After a failure it stays, because the message points to a log in it.
    """
    try:
        folder = Path(Path(tempfile.mkdtemp(prefix=f"autotune-{purpose}-", dir=".")).name)
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix=f"autotune-{purpose}-"))
    try:
        yield folder
    except InputError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)
