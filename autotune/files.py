"""Reading the text files that users type, and replacing ours atomically."""

import os
import re
import sys
from pathlib import Path

import webencodings

from autotune.errors import AutotuneError, InputError

MAX_BYTES = 1_000_000
STRAY_BYTE = "\N{REPLACEMENT CHARACTER}"
"""`read_text` puts this for a byte that it cannot decode. Readers refuse it in a value only."""
STRAY_BYTE_ADVICE = "has a byte that is not UTF-8. Save the file as UTF-8."

_QUOTED_OR_SPACE = re.compile(r"""(?<![\w\\])('[^']*'|"(?:\\.|[^"\\])*")|(?<!\S)#[^\n]*|\xa0""", re.DOTALL)


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """Return a user's file with Unix line ends. It is UTF-8 unless a byte-order mark says otherwise."""
    text: str = webencodings.decode(_read_bytes(path, limit), "utf-8", errors="replace")[0]
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit / 1e6:g} MB.")
    return data


class EditedText:
    """A user's file whose `text` may be changed, and then has the file's encoding and line ends again."""

    def __init__(self, path: Path) -> None:
        self.path, data = path, _read_bytes(path)
        try:
            text, encoding = webencodings.decode(data, "utf-8", errors="surrogateescape")
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            raise InputError(f"{path} is not a text file. Save it as UTF-8.")
        self._codec = encoding.codec_info.name
        self._mark = data[: len(data) - len(text.encode(self._codec, "surrogateescape"))]
        ends = set(re.findall(r"\r\n?|\n", text))
        self._line_end = ends.pop() if len(ends) == 1 else "\n"
        self.original: str = text.replace(self._line_end, "\n")
        self.text: str = self.original

    @property
    def changed(self) -> bool:
        return self.text != self.original

    def with_line_ends(self, text: str) -> str:
        return text.replace("\n", self._line_end)

    def data(self) -> bytes:
        return self._mark + self.with_line_ends(self.text).encode(self._codec, "surrogateescape")


def plain_spaces(text: str) -> str:
    """Return text pasted from a web page with ordinary spaces for its non-breaking ones, except in quotes."""
    if "\xa0" not in text:
        return text
    return _QUOTED_OR_SPACE.sub(lambda match: match[1] or match[0].replace("\xa0", " "), text)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="surrogateescape"))


def write_bytes(path: Path, data: bytes, mode: int | None = None) -> None:
    """Replace `path` so that a reader, or a crash, sees the old content or the new and never a mixture."""
    target = path.resolve()
    scratch = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        if path.exists() and not path.is_file():  # /dev/stdout or a pipe must not be replaced
            path.write_bytes(data)
            return
        try:
            with scratch.open("wb") as file:
                if mode is not None:
                    scratch.chmod(mode)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        wrong_path = (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError)
        kind = InputError if isinstance(error, wrong_path) else AutotuneError
        raise kind(f"Cannot write {path}: {error.strerror}.") from None


def write_or_print(path: Path | None, text: str) -> None:
    """Write text to a file or, with none, to standard output, which the command sets to UTF-8."""
    if path:
        write_text(path, text)
    else:
        sys.stdout.write(text)
