"""Flags, constraints and priors from their entries in a space file, with an error for each mistake."""

import re
import shlex
from collections.abc import Collection
from typing import Any

from autotune.errors import suggest
from autotune.files import plain_spaces
from autotune.flags import compound
from autotune.flags.arguments import ELSE, PLACE
from autotune.flags.conditions import VERSIONS, Condition
from autotune.flags.config_fields import PREFIX
from autotune.flags.constraints import Constraint
from autotune.flags.experts import Expert
from autotune.flags.flag import LOSS_TOLERANCES, QUANTITIES, STATUSES, Flag, Kind, Need
from autotune.flags.values import TYPES, Grammar
from autotune.flags.yaml_text import Mistake, Text, plain
from autotune.records.config import Config
from autotune.records.in_process import INDUCTOR
from autotune.records.stack import FACTS
from autotune.scalars import boolean, number

MAX_VALUES = 1000

_CURLY_QUOTES = ("\N{LEFT DOUBLE QUOTATION MARK}", "\N{LEFT SINGLE QUOTATION MARK}")
_FLAG_OPTIONS = (
    *("values", "default", "ordered", "description", "arg", "numerics", "when", "affects", "promise"),
    *("status", "source", "versions", "needs", "promising", "harmful", "collects", "launcher", "acts_on"),
    *("type", "legal", "min", "max", "power_of_two", "file", "key", "fact", "takes_memory"),
    *("args", "means", "field", "option", "layout", "follows", "screened"),
)
_CONSTRAINT_OPTIONS = ("if", "then", "never", "require", "inert", "reason", "id", "severity", "strict")


class Entry:
    """The options of one flag, constraint or the like, each read with a check of its type."""

    def __init__(self, node: Any, known: Collection[str], owner: object, what: str) -> None:
        self._owner = owner if getattr(owner, "line", 0) else node
        if not isinstance(node, dict):
            example = ", ".join(list(known)[:3])
            raise Mistake(self._owner, f"{what} takes `option: value` entries, such as {example}.")
        self.node: dict[str, Any] = node
        for option in node:
            if option not in known:
                raise Mistake(option, f"{what} has no option {option}.{suggest(option, known)}")

    def place(self, option: str) -> object:
        return next((key for key in self.node if key == option and hasattr(key, "line")), self._owner)

    def error(self, option: str, message: str) -> Mistake:
        return Mistake(self.place(option), message)

    def text(self, option: str) -> str | None:
        value = self.node.get(option)
        if isinstance(value, list | dict):
            raise self.error(option, f"{option} takes one value. If it has brackets or a colon, quote it.")
        return None if value is None else str(value)

    def choice(self, option: str, choices: Collection[str], default: str) -> str:
        if (value := self.text(option) or default) not in choices:
            raise self.error(option, f"{option} cannot be {value}.{suggest(value, choices)}")
        return value

    def boolean(self, option: str) -> bool:
        if (truth := boolean(self.text(option) or "false")) is None:
            raise self.error(option, f"{option} is true or false, not {self.text(option)}.")
        return truth

    def number(self, option: str) -> float | None:
        if (value := self.text(option)) is not None and number(value) is None:
            raise self.error(option, f"{option} is a number, not {value}.")
        return number(value)

    def items(self, option: str) -> list[Any]:
        value = self.node.get(option)
        return value if isinstance(value, list) else [] if value is None else [value]

    def table(self, option: str) -> dict[str, Any]:
        if not isinstance(value := self.node.get(option, {}), dict):
            raise self.error(option, f"{option} takes an entry for each value.")
        return value

    def words(self, option: str) -> list[str]:
        if not all(isinstance(item, str) for item in self.items(option)):
            raise self.error(option, f"{option} takes a list of names, such as [a, b].")
        return self.items(option)

    def condition(self, option: str) -> Condition:
        """Return the option as a condition, which always holds if the option is absent."""
        return Condition(self.node.get(option, {}), self.place(option))

    def optional_condition(self, option: str) -> Condition | None:
        return self.condition(option) if self.node.get(option) else None


def parse_flag(name: str, node: Any, *, part: str = "", listed: bool = False) -> Flag:
    entry = Entry(node, _FLAG_OPTIONS, name, name)
    arg = plain_spaces(entry.text("arg") or "")
    collects, promise = entry.number("collects"), entry.number("promise")
    harmful = {"value": node["harmful"]} if node.get("harmful") else None
    flag = Flag(
        name=str(name),
        kind=_kind(name, arg, entry),
        description=" ".join((entry.text("description") or "").split()),
        values=_values(name, arg, entry),
        default=entry.text("default") if PLACE in arg or not arg else None,
        ordered=entry.boolean("ordered"),
        numerics=entry.choice("numerics", LOSS_TOLERANCES, "rounding"),
        status=entry.choice("status", STATUSES, "searched"),
        source=entry.text("source") or "",
        part=part,
        listed=listed,
        arg=arg,
        args={} if arg else {str(value): str(words) for value, words in entry.table("args").items()},
        option=entry.text("option") or "",
        config_field=PREFIX + name_of_field if (name_of_field := entry.text("field")) else "",
        means=tuple((str(value), Condition(when, value)) for value, when in entry.table("means").items()),
        file=entry.text("file") or "",
        file_key=entry.text("key") or "",
        fact=entry.choice("fact", FACTS, "") if entry.text("fact") else _own_fact(name),
        layout=entry.boolean("layout"),
        follows=entry.boolean("follows"),
        launcher=entry.boolean("launcher"),
        grammar=Grammar(
            entry.choice("type", TYPES, "text"),
            tuple(map(str, entry.words("legal"))),
            entry.number("min"),
            entry.number("max"),
            entry.boolean("power_of_two"),
        ),
        versions=entry.optional_condition("versions"),
        needs=tuple(_need(item, entry) for item in entry.items("needs")),
        when=entry.optional_condition("when"),
        affects=tuple(map(str, entry.words("affects"))) or QUANTITIES,
        acts_on=tuple(map(str, entry.words("acts_on"))),
        takes_memory=entry.choice("takes_memory", ("true", "false", "fewer"), "false"),
        screened=entry.boolean("screened") or entry.text("screened") is None,
        promise=1.0 if promise is None else promise,
        promising=entry.optional_condition("promising"),
        harmful=Condition(harmful, name) if harmful else None,
        collects=None if collects is None else int(collects),
        entry=plain(node),
    )
    if flag.promise <= 0:
        raise entry.error("promise", "promise must be above 0.")
    for option, words, known in (
        ("affects", flag.affects, QUANTITIES),
        ("versions", flag.versions.data if flag.versions else (), VERSIONS),
    ):
        for word in words:
            if word not in known:
                raise entry.error(option, f"{option} does not know {word}.{suggest(word, known)}")
    for value in (*entry.items("values"), node.get("default")):
        if value is not None and (problem := _value_problem(flag, value)):
            place = value if hasattr(value, "line") else name
            raise Mistake(place, f"{name} cannot be {str(value)!r}. {problem}")
    return flag


def parse_constraint(node: Any) -> Constraint:
    entry = Entry(node, _CONSTRAINT_OPTIONS, node, "a constraint")
    form = {option for option in ("if", "then", "never", "require", "inert") if option in node}
    if form not in ({"if", "then"}, {"if", "inert"}, {"never"}, {"require"}) or not all(map(node.get, form)):
        raise Mistake(node, "a constraint has `if` with `then` or `inert`, or `never`, or `require`.")
    premise = entry.condition("never" if "never" in form else "if")
    demand = entry.optional_condition("require" if "require" in form else "then")
    inert = tuple(entry.words("inert"))
    if inert:
        wording = f"{', '.join(inert)} does nothing when {premise}."
    elif demand:
        wording = f"If {premise}, then {demand}." if premise.data else f"Required: {demand}."
    else:
        wording = f"Never {premise}."
    return Constraint(
        reason=" ".join((entry.text("reason") or wording).split()),
        premise=premise,
        demand=demand,
        inert=inert,
        id=entry.text("id") or "",
        severity=entry.choice("severity", ("error", "warning"), "warning" if inert else "error"),
        strict=entry.boolean("strict"),
        entry=plain(node),
    )


def parse_expert(node: Any) -> Expert:
    entry = Entry(node, ("name", "set", "when", "also", "source"), node, "a prior")
    if not (name := entry.text("name")):
        raise Mistake(node, "a prior needs a name.")
    more = [Entry(item, ("when", "set"), item, "an entry of `also`") for item in entry.items("also")]
    clauses = tuple((clause.condition("when"), _assignments(clause)) for clause in (entry, *more))
    return Expert(name, entry.text("source") or "", entry.condition("when"), clauses, plain(node))


def parse_timers(space: Entry) -> dict[str, str]:
    """Return the pattern of each timer under a space's `parts`."""
    node, example = space.node.get("parts") or {}, r"comm: 'grads-sync: (?P<ms>[\d.]+)'"
    if not isinstance(node, dict):
        raise space.error("parts", f"parts takes a pattern for each timer, such as {example}.")
    for name, pattern in node.items():
        if not isinstance(pattern, str):
            raise Mistake(name, f"the part {name} takes one pattern, in quotes, such as {example}.")
        try:
            compiled = re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise Mistake(name, f"the pattern of {name} is not a regular expression: {error}.") from None
        if compiled.groups != 1 or set(compiled.groupindex) - {"ms"}:
            advice = "Write (?:...) for any other."
            raise Mistake(name, f"{name} needs one group: (...) for seconds, or (?P<ms>...). {advice}")
    return dict(plain(node))


def _assignments(entry: Entry) -> Config:
    node = entry.node.get("set")
    if not isinstance(node, dict) or any(isinstance(value, list | dict) for value in node.values()):
        raise entry.error("set", "set takes one value for each flag, such as {NCCL_MIN_CTAS: 32}.")
    return dict(node)


def _kind(name: str, arg: str, entry: Entry) -> Kind:
    """Return a flag's kind, which follows from its name and options."""
    if "file" in entry.node or "key" in entry.node:
        if arg or not (entry.text("file") and (entry.text("key") or "").strip("+")):
            example = "{file: ds.json, key: zero_optimization.stage, values: [1, 2]}"
            raise Mistake(name, f"a key of a config file takes `file` and `key`, and no `arg`: {example}.")
        return "file-key"
    if "arg" in entry.node:
        try:
            words = shlex.split(arg)
        except ValueError as error:
            raise entry.error("arg", f"arg is not a valid command line: {error}.") from None
        if not words or arg.count(PLACE) > 1:
            raise entry.error("arg", f"arg takes the words to add, with {PLACE} at most once.")
        if PLACE not in arg and (other := re.search(r"\{\w*\}", arg.replace("{probe_dir}", ""))):
            raise entry.error("arg", f"arg has no placeholder {other[0]}. Did you mean {PLACE}?")
        return "argument"
    if "args" in entry.node:
        if not entry.text("field") and not entry.node.get("means"):
            raise entry.error("args", "args needs `field` or `means`, which tell the value that a job has.")
        return "argument"
    if name.startswith("python."):
        return "python"
    if not re.fullmatch(r"[A-Za-z_]\w*(\.\w[\w.-]*)?", name, re.ASCII) or ("." in name and name.islower()):
        advice = f'For a command-line argument, add `arg: "--name {PLACE}"`.'
        raise Mistake(name, f"{name!r} is not the name of a variable. {advice}")
    return "key" if "." in name else "variable"


def _own_fact(name: str) -> str:
    """Return the fact under which the first launch reports the job's value of a setting of Inductor."""
    return name.removeprefix("python.") if name.startswith(f"python.{INDUCTOR}") else ""


def _values(name: str, arg: str, entry: Entry) -> tuple[str | None, ...]:
    if not isinstance(entry.node.get("values", []), list):
        raise entry.error("values", f"{name} takes a list of values, such as [a, b].")
    items = entry.items("values")
    if len(items) > MAX_VALUES:
        raise entry.error("values", f"{name} has {len(items):,} values; the limit is {MAX_VALUES:,}.")
    for item in items:
        if isinstance(item, list | dict):
            advice = "If one value has brackets, or a colon and a space, quote it."
            raise Mistake(item, f"a value of {name} is not plain text. {advice}")
        if isinstance(item, Text) and not item.quoted and item.startswith(_CURLY_QUOTES):
            raise Mistake(item, f"a value of {name} has curly quotes. Use straight ones.")
    values = tuple(dict.fromkeys(plain(items)))
    if "file" in entry.node:
        return tuple("null" if value is None else value for value in values)
    if not arg or PLACE in arg:
        return values
    if any(value is not None and boolean(value) is None for value in values):
        raise entry.error("arg", f"arg has no {PLACE}, so {name} is a switch, and its values are on and off.")
    return (next((value for value in values if value and boolean(value)), "true"),)


def _value_problem(flag: Flag, value: str) -> str | None:
    if flag.collects is not None and not 0 < (number(value) or 0) <= 100_000:
        return "It takes 1 to 100000 steps: a job that never collects is fast only until memory runs out."
    if flag.variable and flag.key and (not value or compound.split(f"key:{value}") != {"key": value}):
        return f"It would not stay one option of {flag.variable}."
    if flag.args and value != flag.default and not {ELSE, flag.grammar.canonical(value)} & set(flag.args):
        return f"It takes only {', '.join(flag.args)}."
    return flag.grammar.problem(value)


def _need(node: Any, flag: Entry) -> Need:
    entry = Entry(node, ("what", "when", "rare", "unless_listed", "selects"), flag.place("needs"), "needs")
    when = entry.condition("when")
    return Need(entry.text("what") or str(when), when, entry.boolean("rare"), entry.boolean("selects"))
