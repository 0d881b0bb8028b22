"""YAML in which every scalar stays the text that was typed, and knows its line.

An ordinary reader turns `on` into True and `010` into 8, which a job would then see as other text.
Here the only scalar that is not a `Text` is a bare `null`, `~` or nothing at all, which is None.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from autotune.errors import InputError
from autotune.files import MAX_BYTES, read_text

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_MAX_DEPTH = 50
_QUOTED_OR_SPACE = re.compile(r"""("[^"\n]*"|'[^'\n]*')|\xa0""")


class Text(str):
    line: int = 0
    quoted: bool = False
    block: bool = False
    """It follows a `|` or `>`, so its text starts on the next line."""


class Items(list[Any]):
    line: int = 0


class Table(dict[Text, Any]):
    """Its keys are `Text`, so the line of an entry is its key's."""

    line: int = 0


def load_yaml(path: Path) -> Any:
    """The file's one document, as `Table`, `Items`, `Text` and None."""
    # Text copied from a web page has non-breaking spaces. Within quotes they may be meant.
    return parse_yaml(_QUOTED_OR_SPACE.sub(lambda match: match[1] or " ", read_text(path)), str(path))


def parse_yaml(text: str, source: str) -> Any:
    documents = [document for document in parse_documents(text, source) if document is not None]
    if len(documents) > 1:
        raise error_at(source, documents[1], "a second YAML document starts here. Remove the `---` above it.")
    return documents[0] if documents else None


def parse_documents(text: str, source: str) -> list[Any]:
    try:
        return _Builder(yaml.parse(text, _LOADER), source).documents()
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_message(error, text, source)) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        line = text.partition(character)[0].count("\n") + 1
        raise InputError(f"{source}, line {line}: YAML cannot hold the character {character!r}.") from None


def error_at(source: str, node: object, message: str) -> InputError:
    """An error that names the file, and the line of `node` if it has one."""
    line = getattr(node, "line", 0)
    return InputError(f"{source}, line {line}: {message}" if line else f"{source}: {message}")


def plain(node: Any) -> Any:
    """The same data as ordinary dicts, lists and strings."""
    if isinstance(node, dict):
        return {str(key): plain(value) for key, value in node.items()}
    if isinstance(node, list):
        return [plain(item) for item in node]
    return str(node) if isinstance(node, str) else node


class _Builder:
    def __init__(self, events: Iterator[Any], source: str) -> None:
        self._events = events
        self._source = source
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def documents(self) -> list[Any]:
        return [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]

    def _node(self, event: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {_MAX_DEPTH} levels.")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        size_before = self._size
        self._size += 1
        node: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            is_null = not event.style and event.value in _NULLS and (event.tag or ":null").endswith(":null")
            node = None if is_null else _text(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Items(self._node(item, depth + 1) for item in self._children())
            node.line = _line(event)
        else:
            node = self._table(depth + 1)
            node.line = _line(event)
        if event.anchor:
            self._anchors[event.anchor] = node, self._size - size_before
        return node

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(
                event, f"*{event.anchor} refers to no anchor above it. If it is text, quote it."
            )
        node, size = self._anchors[event.anchor]
        self._size += size
        if self._size > MAX_BYTES:
            raise self._error(event, f"aliases make it larger than the limit of {MAX_BYTES / 1e6:g} MB.")
        return node

    def _table(self, depth: int) -> Table:
        table, merged = Table(), Table()
        for event in self._children():
            key = _text(event) if isinstance(event, yaml.ScalarEvent) else self._node(event, depth)
            if not isinstance(key, Text):
                raise self._error(event, "a name must be text. If it has brackets or braces, quote it.")
            self._size += len(key) + 1
            value = self._node(next(self._events), depth)
            if key == "<<" and not key.quoted:
                for other in value if isinstance(value, list) else [value]:
                    if not isinstance(other, Table):
                        raise self._error(event, "`<<` merges only `name: value` entries.")
                    merged.update({name: item for name, item in other.items() if name not in merged})
            elif key in table:
                first = next(name for name in table if name == key)
                raise self._error(event, f"{key} is already given on line {first.line}.")
            else:
                table[key] = value
        table.update({name: item for name, item in merged.items() if name not in table})
        return table

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self._source}, line {_line(event)}: {message}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _text(event: Any) -> Text:
    # YAML takes the start of a bare `!=1` for a tag.
    text = Text(f"{event.tag} {event.value}".strip() if (event.tag or "").startswith("!") else event.value)
    text.line, text.quoted = _line(event), bool(event.style)
    text.block = event.style in ("|", ">")
    return text


def _syntax_message(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    context, lines = error.context or "", text.split("\n")
    # An unclosed bracket or quote is noticed lines later; the place where it opened is the one to mend.
    unclosed = any(words in context for words in ("flow sequence", "flow mapping", "quoted", "simple key"))
    mark = error.context_mark if unclosed else error.problem_mark
    number = min(mark.line, len(lines) - 1) if mark else 0
    line = lines[number]
    if "\t" in line[: len(line) - len(line.lstrip())]:
        advice = "Indent with spaces, not tabs."
    elif "\xa0" in line:
        advice = "Replace its non-breaking spaces with ordinary ones."
    elif line.startswith("```"):
        advice = "Remove the Markdown fence."
    elif "simple key" in context:
        advice = "Write entries as `name: value`, with a space after the colon."
    elif unclosed:
        advice = "Close each bracket and quote, and quote values that hold any of : , [ ] { } #"
    else:
        advice = "Check its indentation, and quote values that hold any of : , [ ] { } # * @ %"
    return f"{source}, line {number + 1}: not valid YAML ({error.problem}). {advice}"
