"""Reading the text files that users type, and replacing ours atomically."""

import codecs
import os
from pathlib import Path

from autotune.errors import AutotuneError, InputError

MAX_BYTES = 1_000_000


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """A user's file with Unix line ends, whatever byte-order mark and encoding their editor chose."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit / 1e6:g} MB.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_text(path: Path, text: str) -> None:
    """Replace `path` so that a reader, or a crash, sees the old content or the new and never a mixture."""
    target = path.resolve()
    scratch = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe must not be replaced
            path.write_text(text, encoding="utf-8")
            return
        try:
            with scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        wrong_path = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)
        kind = InputError if isinstance(error, wrong_path) else AutotuneError
        raise kind(f"Cannot write {path}: {error.strerror}.") from None
