"""What is known of the job that is to be copied."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from autotune.config_files.values import literal
from autotune.flags.conditions import Facts
from autotune.hook.depth import FACT, OF_DEPTH
from autotune.layout.training import Layout, batch_of, count, layout_of
from autotune.records.config import Settings
from autotune.shell.commands import calls_in
from autotune.shell.placeholders import with_args, without_args
from autotune.shell.switches import OVERRIDE

MOST_LAYERS = 2000


class NoCopy(Exception):
    """No right copy can be made. Its text says why."""


@dataclass(frozen=True)
class Job:
    facts: Facts
    """As they are in the settled layout."""
    command: Sequence[str]
    argv: Sequence[str] | None
    """The arguments that its ranks reported."""
    settled: Settings
    """What gives it the settled layout."""
    has_run: bool

    @cached_property
    def words(self) -> list[str]:
        """The trainer's arguments in the settled layout."""
        given = without_args(self.argv or self.command, self.settled.remove_args)
        return [word for call in calls_in(with_args(given, self.settled.args)) for word in call.words]

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The settings by their last name, from the arguments and the configs that the ranks have seen."""
        seen: dict[str, Any] = json.loads(self.facts.get(FACT) or "{}")
        return _fields_in(self.words) | seen | _fields_in(self.settled.args)

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.facts)

    @cached_property
    def micro_batches(self) -> int | None:
        """Those of one rank's step, if that is known and stays the same."""
        if "batch_unit" in self.facts:
            return None
        if known := count(self.facts, "accumulation"):
            return known
        batch, ranks, size = batch_of(self.facts), *(count(self.facts, x) for x in ("ranks", "micro_batch"))
        each, rest = divmod(batch, self.layout.replicas(ranks) * size) if batch and ranks and size else (0, 1)
        return None if rest else each

    def unknown(self, what: str) -> NoCopy:
        way_on = "a space's `small_copy` can describe one" if self.has_run else "the first launch may show it"
        return NoCopy(f"{what}; {way_on}")

    def amount(self, *names: str) -> int:
        """Return the first of these fields that is a whole number above 0, or else 0."""
        values = (self.fields.get(name) for name in names)
        return next((int(value) for value in values if isinstance(value, int) and value > 0), 0)

    def given(self, *names: str) -> str:
        """Return the first of these names under which the job has a setting, or ""."""
        return next((name for name in names if self.fields.get(name)), "")


def _fields_in(words: Sequence[str]) -> dict[str, Any]:
    fields = {}
    for index, word in enumerate(words):
        if not (word.startswith("--") or OVERRIDE.fullmatch(word)):
            continue
        key, equals, text = word.partition("=")
        name = key.lstrip("-+").rpartition(".")[2].replace("-", "_")
        texts = (
            [text] if equals else list(takewhile(lambda x: not x.startswith(("--", "{")), words[index + 1 :]))
        )
        values = [_value(name, text) for text in texts]
        fields[name] = values[0] if len(values) == 1 else values or True
    return fields


def _value(name: str, text: str) -> Any:
    """Megatron takes a list with an item for each layer as an expression, such as `([0]*3+[1]*58)`."""
    if not (OF_DEPTH.search(name) and re.fullmatch(r"[\d\s,*+()]*\[[\d\s,*+()\[\]]*", text)):
        return None if text == "None" else literal(text.strip("'\""))
    try:
        return _evaluated(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        raise NoCopy(f"its {name} could not be read") from None


def _evaluated(node: ast.expr) -> Any:
    if not isinstance(node, ast.BinOp):
        return ast.literal_eval(node)
    left, right = _evaluated(node.left), _evaluated(node.right)
    sizes = [len(side) if isinstance(side, list) else side for side in (left, right)]
    if isinstance(node.op, ast.Mult) and sizes[0] * sizes[1] <= MOST_LAYERS:
        return left * right
    if isinstance(node.op, ast.Add):
        return left + right
    raise ValueError
