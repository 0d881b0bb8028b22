"""A space's `small_copy:` section, which says how to shrink a job that autotune cannot shrink by itself."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from autotune.files import plain_spaces
from autotune.flags.entries import Entry
from autotune.flags.flag import Flag
from autotune.flags.kinds import settings_for
from autotune.flags.yaml_text import Mistake, plain
from autotune.records.config import Settings
from autotune.records.small_copy import SmallCopy

_CHANGES = ("args", "remove_args", "env", "files")
_EXAMPLES = {
    "args": "args: --layers 4",
    "remove_args": "remove_args: [--resume]",
    "env": "env: {LAYERS: 4}",
    "files": "files: {train.yaml: {model.layers: 4}}",
}


def parse_section(space: Entry) -> dict[str, Any]:
    """Return the section as plain data, with its arguments split into words."""
    entry = Entry(
        space.node["small_copy"], (*_CHANGES, "description"), space.place("small_copy"), "small_copy"
    )
    section = {
        "args": _args(entry),
        "remove_args": [plain_spaces(words) for words in entry.words("remove_args")],
        "env": _table(entry.node.get("env"), entry, "env"),
        "files": {
            str(file): _table(keys, entry, "files")
            for file, keys in _table(entry.node.get("files"), entry, "files", of_tables=True).items()
        },
    }
    for name in entry.node.get("env") or ():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise Mistake(name, f"{name!r} is not the name of a variable.")
    for words in section["remove_args"]:
        _split(words, entry, "remove_args")
    if not any(section.values()):
        raise space.error("small_copy", f"small_copy changes nothing. Give it, say, `{_EXAMPLES['args']}`.")
    return dict(plain(section), description=" ".join((entry.text("description") or "").split()))


def keys_of(section: Mapping[str, Any]) -> list[Flag]:
    """Return each key that the copy sets in a config file as a flag with that one value."""
    return [
        Flag(f"{key} of {file}", "file-key", values=(value,), file=file, file_key=key)
        for file, keys in section.get("files", {}).items()
        for key, value in keys.items()
    ]


def described_copy(section: Mapping[str, Any], keys: Sequence[Flag]) -> SmallCopy:
    """Return the copy of a section, given its `keys` as they are bound to the job's files."""
    files = settings_for(((key, key.values[0]) for key in keys), {}).files
    settings = Settings(section["env"], (), tuple(section["args"]), {}, tuple(section["remove_args"]), files)
    told = [f"{name}={value}" for name, value in section["env"].items()]
    told += [f"{key.file_key}={key.values[0]}" for key in keys]
    told += [shlex.join(section["args"]), *(f"no {words}" for words in section["remove_args"])]
    return SmallCopy(section["description"] or ", ".join(filter(None, told)), settings, changes_batch=True)


def _args(entry: Entry) -> list[str]:
    items = entry.items("args")
    if not all(isinstance(item, str) for item in items):
        raise entry.error("args", f"args takes the words to add, such as `{_EXAMPLES['args']}`.")
    return [word for item in items for word in _split(plain_spaces(item), entry, "args")]


def _split(text: str, entry: Entry, option: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise entry.error(option, f"{option} is not a valid command line: {error}.") from None


def _table(node: Any, entry: Entry, option: str, of_tables: bool = False) -> dict[str, Any]:
    kind = dict if of_tables else str
    if node is not None and not (isinstance(node, dict) and all(isinstance(v, kind) for v in node.values())):
        raise entry.error(option, f"{option} takes entries such as `{_EXAMPLES[option]}`.")
    return dict(node or {})
