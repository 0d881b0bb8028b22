"""YAML and JSON, edited by replacing the characters of one value, so that all the others stay as they are.

ruamel.yaml finds the place. Its own writer is not used, because that indents and wraps a file anew.
"""

import json
import math
import re
import warnings
from collections.abc import Sequence
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from autotune.config_files.values import literal
from autotune.files import STRAY_BYTE

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|#[^\n]*|/\*.*?\*/|\t', re.DOTALL)
_UNREADABLE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_PROPERTIES = re.compile(r"(?:[&!]\S*\s*)*")
_ALIAS = re.compile(r"\s*:\s*(\*[^\s,\]}]+)")
_PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)\Z)[A-Za-z_/][\w./-]*")
_BOOLEAN_WORDS = [
    (case(no), case(yes))
    for no, yes in (("false", "true"), ("no", "yes"), ("off", "on"))
    for case in (str.lower, str.title, str.upper)
]


class YamlText:
    """One document. JSON is read as YAML, with the comments and final commas that DeepSpeed allows."""

    def __init__(self, text: str, is_json: bool) -> None:
        self._text, self._is_json = text, is_json
        if is_json:
            text = _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of an anchor that is given twice
                self._root = YAML(typ="safe", pure=True).compose(_UNREADABLE.sub(STRAY_BYTE, text))
        except YAMLError as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
            raise ValueError(f"{problem} at line {mark.line + 1}" if mark else str(error)) from None
        self.data = _data(self._root, {})

    def edited(self, steps: Sequence[str | int], value: Any) -> str:
        """Return the text with `value` at `steps`, of which only the last may be absent."""
        node = self._root
        for depth, step in enumerate(steps, 1):
            if isinstance(node, SequenceNode):
                key, child = None, node.value[step]
                after = max(node.start_mark.index, *(item.end_mark.index for item in node.value[:step]), 0)
            elif pairs := [pair for pair in node.value if pair[0].value == step]:
                key, child = pairs[-1]
                after = key.end_mark.index
            elif depth == len(steps):
                return self._added(node, str(step), value)
            else:
                raise ValueError(f"{step} is merged in from an anchor. Name the key under the anchor")
            if child.start_mark.index < after:
                if depth < len(steps) or not (key and (alias := _ALIAS.match(self._text, after))):
                    raise ValueError(f"{step} is an alias. Name the key under its anchor")
                return self._spliced(*alias.span(1), self._written(value))
            node = child
        start, end = node.start_mark.index, node.end_mark.index
        if start == end and key:  # nothing follows the colon
            colon = self._text.index(":", after) + 1
            return self._spliced(colon, colon, f" {self._written(value)}")
        if isinstance(node, ScalarNode) and node.style not in ("|", ">"):
            start = min(end, _PROPERTIES.match(self._text, start).end())  # type: ignore[union-attr]
            return self._spliced(start, end, self._written(value, node))
        if getattr(node, "flow_style", False):
            return self._spliced(start, end, self._written(value))
        lead = ": " if key else ""
        return self._spliced(after if key else start, self._end_of_block(node), lead + self._written(value))

    def without(self, steps: Sequence[str | int]) -> str:
        """Return the text without a table's entry. One that is merged in or has an alias stays."""
        table, at = self._root, -1
        for depth, step in enumerate(steps):
            table = table.value[at][1] if depth else table
            names = [key.value for key, _ in table.value] if isinstance(table, MappingNode) else []
            if step not in names:
                return self._text
            at = names.index(step)
        key, value = table.value[at]
        start, end = key.start_mark.index, value.end_mark.index
        if table.flow_style and table.value[at + 1 :]:
            end = table.value[at + 1][0].start_mark.index
        elif table.flow_style and at:
            start = table.value[at - 1][1].end_mark.index
        emptied = "{}" * (len(table.value) == 1 and not table.flow_style)
        return self._spliced(start, end, emptied) if start < end else self._text

    def _added(self, table: Any, name: str, value: Any) -> str:
        entry = f"{self._written(name)}: {self._written(value)}"
        if not table.value:
            return self._spliced(table.end_mark.index - 1, table.end_mark.index - 1, entry)
        key, last = table.value[-1]
        if not table.flow_style:
            end = self._end_of_block(table)
            return self._spliced(end, end, f"\n{' ' * key.start_mark.column}{entry}")
        indent = self._text[key.start_mark.index - key.start_mark.column : key.start_mark.index]
        gap = " " if indent.strip() else f"\n{indent}"
        return self._spliced(last.end_mark.index, last.end_mark.index, f",{gap}{entry}")

    def _end_of_block(self, node: Any) -> int:
        """Return the end of a block's last line. Its mark lies beyond the comments and blanks after that."""
        lines = self._text[: node.end_mark.index].split("\n")
        while lines[-1].lstrip()[:1] in ("", "#"):
            lines.pop()
        return len("\n".join(lines))

    def _spliced(self, start: int, end: int, new: str) -> str:
        return self._text[:start] + new + self._text[end:]

    def _written(self, value: Any, old: Any = None) -> str:
        """Return a value in the style of the one that it replaces, and alike to YAML 1.1 and 1.2."""
        style, before = (old.style, old.value) if old else (None, "")
        if self._is_json:
            return json.dumps(value)
        if isinstance(value, bool):
            return next((words for words in _BOOLEAN_WORDS if before in words), _BOOLEAN_WORDS[0])[value]
        if isinstance(value, str) and not style and _PLAIN.fullmatch(value):
            return value
        quote = ("'" if style == "'" and value.isprintable() else '"') if isinstance(value, str) else None
        text = yaml.safe_dump(value, default_style=quote, default_flow_style=True, width=math.inf)
        return text.removesuffix("...\n").rstrip("\n")


def _data(node: Any, known: dict[int, Any]) -> Any:
    """Return a node as plain data. Tags are passed over, since only the job knows what they make."""
    if id(node) in known or node is None:
        return known.get(id(node))
    if isinstance(node, SequenceNode):
        known[id(node)] = [_data(item, known) for item in node.value]
    elif isinstance(node, MappingNode):
        own = {key.value: _data(item, known) for key, item in node.value if isinstance(key, ScalarNode)}
        merged = own.pop("<<", [])
        tables = merged[::-1] if isinstance(merged, list) else [merged]
        inherited = {key: item for table in tables if isinstance(table, dict) for key, item in table.items()}
        known[id(node)] = inherited | own
    elif node.style:
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins \u pairs
    elif words := next((words for words in _BOOLEAN_WORDS if node.value in words), None):
        return bool(words.index(node.value))
    else:
        return None if node.value in ("", "~") else literal(node.value)
    return known[id(node)]
