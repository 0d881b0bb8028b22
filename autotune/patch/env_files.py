"""Putting variables into a file that is only a list of `NAME=value`."""

import re
import shlex

from autotune.files import EditedText
from autotune.shell.assignments import is_env_file, is_verbatim, read_assignments


def is_list(file: EditedText) -> bool:
    name = file.path.name
    if is_verbatim(file.text, name) or name == ".deepspeed_env":
        return True
    starts_program = re.search(r"(?m)^[^#\n]*\s(?:python|torchrun|\S+\.(?:py|sh)\b)|^\s*export ", file.text)
    return is_env_file(file.text, name) and not starts_program


def set_line(file: EditedText, name: str, value: str | None) -> str:
    """Set or take out a variable, and return why that could not be done, or else ""."""
    literal = is_verbatim(file.text, file.path.name) or file.path.name == ".deepspeed_env"

    def values(text: str) -> dict[str, str | None]:
        found = read_assignments(text, "nccl.conf" if literal else ".env")
        return {each.name: each.value for each in found}

    before = values(file.text)
    if before.get(name) == value:
        return ""
    line = "" if value is None else f"{name}={value if literal else shlex.quote(value)}"
    comment = "()" if literal else r"([ \t]+#[^\n]*?)?"
    old = re.compile(rf"(?m)^[ \t]*{name}[ \t]*=[^\r\n]*?{comment}(\r?\n|\Z)")
    text, count = old.subn(lambda found: line and f"{line}{found[1] or ''}{found[2]}", file.text)
    if line and not count:
        text += "\n" * (text[-1:] not in ("", "\n")) + f"{line}\n"
    if values(text) != {key: new for key, new in (before | {name: value}).items() if new is not None}:
        return f"{file.path} would not read back with only that changed. Edit its line for {name} by hand."
    file.text = text
    return ""
