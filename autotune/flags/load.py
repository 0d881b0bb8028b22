"""Spaces from users' files and parts of the catalogue, and from a study's stored copy."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from autotune.errors import InputError, suggest
from autotune.flags.catalogue import PARTS, canonical_name, catalogue, members_of, read, value_problem
from autotune.flags.compound import ALLOCATOR
from autotune.flags.copy_section import parse_section
from autotune.flags.entries import Entry, parse_constraint, parse_expert, parse_flag, parse_timers
from autotune.flags.flag import Flag
from autotune.flags.layout_options import fact_set_by
from autotune.flags.space import Space
from autotune.flags.spelling import meant_by
from autotune.flags.validation import Origins, check_space
from autotune.flags.yaml_text import Mistake, Text, load_yaml, reading
from autotune.layout.training import LAYOUT_FACTS, SIZES
from autotune.records.formats import NEWEST
from autotune.records.in_process import INDUCTOR_SETTING
from autotune.records.parts import PARTS as STEP_PARTS
from autotune.scalars import number

__all__ = ["catalogue", "load_space", "restore_space", "space_differences"]

MAX_FLAGS = 500
BORROWED = "a warm start"
"""The `source` of a flag that an earlier winner brought into a space, or gave another value."""

_SECTIONS = ("flags", "include", "constraints", "priors", "exclude", "parts", "work", "small_copy", "format")
_REMARKS = ("description", "source", "reason", "id")


def load_space(sources: Sequence[str], borrowed: Mapping[str, Flag] = {}) -> Space:
    """Return the space of some files and parts of the catalogue, or with none the whole catalogue."""
    if not (sources or borrowed):
        return catalogue()
    builder = _SpaceBuilder()
    for source in sources or ["all"]:
        if source in (*PARTS, "all") and not Path(source).is_file():
            builder.include(source)
        elif source.replace("-", "_").isidentifier() and not Path(source).exists():
            raise InputError(f"{source} is no file and no part of the catalogue.{suggest(source, PARTS)}")
        else:
            with reading(source):
                builder.read(source)
    return builder.space(", ".join(sources), borrowed)


def restore_space(stored: dict[str, Any]) -> Space:
    if stored.get("format") not in range(1, NEWEST + 1):
        raise InputError("This study's space was stored by a newer version of autotune. Upgrade to read it.")

    def unpack(item: dict[str, Any]) -> tuple[str, Flag]:
        # Some stored studies have `acts_on` beside the entry.
        entry = item["entry"] | ({"acts_on": item["acts_on"]} if item.get("acts_on") else {})
        flag = parse_flag(item["name"], entry, part=item["part"], listed=item["listed"])
        return flag.name, flag.bound(item["file"], item["present"]) if "present" in item else flag

    with reading("the study's space"):
        return Space(
            dict(map(unpack, stored["flags"])),
            tuple(map(parse_constraint, stored["constraints"])),
            tuple(map(parse_expert, stored["priors"])),
            dict(map(unpack, stored["context"])),
            stored.get("parts", {}),
            tuple(stored.get("work", ())),
            stored.get("small_copy", {}),
        )


def space_differences(old: Space, new: Space) -> list[str]:
    """Return a sentence for each difference in what would be searched."""
    borrowed = {name for space in (old, new) for name, flag in space.flags.items() if flag.source == BORROWED}
    differences = [
        f"The flag {name} was removed." for name in old.flags if name not in (*new.flags, *borrowed)
    ]
    for name, flag in new.flags.items():
        if name in borrowed:
            continue
        if name in old.flags:
            differences += _flag_differences(old.flags[name], flag)
        else:
            differences.append(f"The flag {name} was added.")
    if old.timers != new.timers:
        differences.append("The timers under `parts` changed.")
    if old.work != new.work:
        differences.append("Its `work` changed.")
    if _substance(old.small_copy) != _substance(new.small_copy):
        differences.append("Its `small_copy` changed.")
    for one, other, change in ((old, new, "removed"), (new, old, "added")):
        kept = [_substance(rule.entry) for rule in other.constraints]
        differences += [
            f"A constraint was {change}: {rule}"
            for rule in one.constraints
            if _substance(rule.entry) not in kept and any(name in other.flags for name in rule.names)
        ]
    return differences


class _SpaceBuilder:
    def __init__(self) -> None:
        self._flags: dict[str, Flag] = {}
        self._excluded: set[str] = set()
        self._timers: dict[str, str] = {}
        self._work: tuple[str, ...] = ()
        self._small_copy: dict[str, Any] = {}
        self._origins = Origins()

    def include(self, part: str) -> None:
        for name, flag in members_of(part).items():
            if part == "layout" and flag.fact in LAYOUT_FACTS and not self._flags.get(name, flag).listed:
                self._flags[name] = _in_layout(flag)
            self._flags.setdefault(name, flag)

    def read(self, source: str) -> None:
        if (document := load_yaml(Path(source))) is None:
            raise InputError(f"{source} is empty. A space has `flags:`, `include:` or both.")
        if isinstance(document, dict) and not any(section in document for section in _SECTIONS):
            for name in filter(str.isupper, document):
                raise Mistake(name, f"{name} belongs under `flags:`, indented.")
        entry = Entry(document, _SECTIONS, document, "a space")
        if (entry.text("format") or "1") != "1":
            raise entry.error("format", "this version of autotune reads spaces of format 1 only.")
        for part in entry.words("include"):
            if part not in (*PARTS, "all"):
                raise Mistake(part, f"the catalogue has no part {part}.{suggest(part, PARTS)}")
            self.include(part)
        self._exclude(entry)
        self._timers |= parse_timers(entry)
        if "small_copy" in document:
            self._small_copy = parse_section(entry)
        if "work" in document:
            self._origins.work = source, document["work"]
            self._work = tuple(factor.strip() for factor in (entry.text("work") or "").split("*"))
        flags = document.get("flags") or {}
        if not isinstance(flags, dict):
            raise entry.error(
                "flags", "flags takes entries such as `NAME: [a, b]`, with no dash before them."
            )
        if len(flags) > MAX_FLAGS:
            raise entry.error("flags", f"there are {len(flags):,} flags; the limit is {MAX_FLAGS}.")
        for name, node in flags.items():
            flag = _listed_flag(name, node)
            for part in flag.acts_on:
                if part not in (known := (*STEP_PARTS, *self._timers)):
                    raise Mistake(name, f"{name} acts on {part}, which is no part.{suggest(part, known)}")
            self._flags[flag.name] = flag
            self._origins.flags[flag.name] = source, name
        for node in entry.items("constraints"):
            self._origins.constraints[parse_constraint(node)] = source, node
        for node in entry.items("priors"):
            self._origins.experts.append((parse_expert(node), source, node))

    def space(self, sources: str, borrowed: Mapping[str, Flag]) -> Space:
        self._flags |= borrowed
        shipped = catalogue()
        flags = {name: flag for name, flag in self._flags.items() if name not in self._excluded}
        if not flags:
            raise InputError(f"{sources}: there are no flags. A space has `flags:`, `include:` or both.")
        if len(self._origins.flags) > MAX_FLAGS:
            raise InputError(f"{sources}: there are {len(flags):,} flags; the limit is {MAX_FLAGS}.")
        kept = (rule for rule in shipped.constraints if rule.id not in self._excluded)
        moving = {flag.fact for flag in flags.values() if flag.layout}
        relevant = [rule for rule in kept if not {*flags, *moving}.isdisjoint(rule.names)]
        binding = (
            rule for rule in relevant if rule.severity == "error" and not moving.isdisjoint(rule.names)
        )
        needed = [name for rule in binding for name in rule.names if name in shipped.flags]
        if not moving.isdisjoint(SIZES):
            needed += [name for name, flag in shipped.flags.items() if flag.fact == "global_batch"]
        for flag in (shipped.flags[name] for name in needed if name not in self._excluded):
            if flag.fact not in LAYOUT_FACTS and (
                flag.name not in flags or flags[flag.name].status == "layout"
            ):
                status = "searched" if flag.status == "layout" else flag.status
                flags[flag.name] = _with(flag, follows="true", status=status)
        constraints = (*relevant, *self._origins.constraints)
        named = {name for rule in constraints for name in rule.names}
        named |= {name for flag in flags.values() if flag.when for name in flag.when.names}
        context = {
            name: flag
            for name, flag in shipped.flags.items()
            if name not in flags and (name in named or flag.status == "debug" or flag.harmful)
        }
        experts = (*(expert for expert, _, _ in self._origins.experts), *shipped.experts)
        space = Space(flags, constraints, experts, context, self._timers, self._work, self._small_copy)
        check_space(space, self._origins)
        return space

    def _exclude(self, entry: Entry) -> None:
        known = [*catalogue().flags, *(rule.id for rule in catalogue().constraints if rule.id)]
        for name in entry.words("exclude"):
            if name not in known:
                raise Mistake(name, f"the catalogue has no {name}.{suggest(name, known)}")
            self._excluded.add(name)


def _listed_flag(typed: Text, node: Any) -> Flag:
    name = Text(canonical_name(typed))
    name.line = typed.line
    own = node if isinstance(node, dict) else {} if node is None else {"values": node}
    base = catalogue().flags.get(name)
    if base is None and name.startswith("python.") and INDUCTOR_SETTING.fullmatch(name.partition(".")[2]):
        values = own.get("values")
        is_switch = isinstance(values, list) and {str(value).lower() for value in values} <= {"true", "false"}
        own = {"type": "boolean" if is_switch else "text", **own}
    elif base is None and not own.keys() & {"arg", "file", "key"}:
        _refuse_misspelling(name, own)
    inherited = _as_layout_option(own) if base is None else _inheritance(base, own)
    if (own.get("fact") or inherited.get("fact")) in LAYOUT_FACTS:
        inherited["layout"] = "true"
    flag = parse_flag(name, inherited | own, part=base.part if base else "", listed=True)
    if not flag.values and ("values" in own or not base or base.status not in ("searched", "dead")):
        raise Mistake(name, f"{name} has no values. Give them as `{name}: [a, b]`.")
    for value in flag.values if flag.variable == name and "type" not in flag.entry else ():
        if value is not None and (problem := value_problem(name, value)):
            raise Mistake(name, f"{name} cannot be {value!r}. {problem}")
    return flag


def _with(flag: Flag, **options: Any) -> Flag:
    return parse_flag(flag.name, flag.entry | options, part=flag.part)


def _in_layout(flag: Flag) -> Flag:
    """Return a flag of the catalogue as `--space layout` searches it."""
    own = dict(read("layout")["also"].get(flag.name, {}))
    waived = own.pop("waives", ())
    needs = [need for need in flag.entry["needs"] if need["what"] not in waived]
    return _with(flag, **own, needs=needs, status="searched", layout="true")


def _as_layout_option(own: dict[str, Any]) -> dict[str, Any]:
    """Return what a user's own flag takes over from the catalogue, if its `arg` is a layout's option."""
    values = own.get("values")
    if not (fact := fact_set_by(str(own.get("arg") or ""), values if isinstance(values, list) else ())):
        return {}
    like = next((flag for flag in catalogue().flags.values() if flag.fact == fact), None)
    return {"fact": fact, "numerics": "sampling", "takes_memory": like.takes_memory if like else "false"}


def _inheritance(base: Flag, own: dict[str, Any]) -> dict[str, Any]:
    """Return the options that a listed flag takes over from the catalogue.

    The user's own options are left out, and so are those that would keep the flag from being searched.
    """
    entry = {option: value for option, value in base.entry.items() if option not in own}
    if base.status != "dead":
        entry.pop("status", None)
    if "step-time" in base.affects:
        entry.pop("affects", None)
    if "arg" in own:
        entry = {option: value for option, value in entry.items() if option not in ("args", "means", "field")}
    if "when" in own:
        entry.pop("needs", None)
    if "needs" in entry:
        entry["needs"] = [need for need in entry["needs"] if not need.get("unless_listed")]
    return entry


def _refuse_misspelling(name: Text, own: dict[str, Any]) -> None:
    family = name.partition(".")[0]
    siblings = [known for known in catalogue().flags if known.startswith(f"{family}.")]
    if family == "python" and "." in name:
        raise Mistake(name, f"there is no flag {name}.{suggest(name, siblings)}")
    if own.get("description"):
        return
    advice = "If the name is right, give the flag a `description`."
    if family == ALLOCATOR:
        keys = (sibling.partition(".")[2] for sibling in siblings)
        key = name.partition(".")[2]
        raise Mistake(name, f"torch's allocator has no option {key}.{suggest(key, keys)} {advice}")
    if siblings and "." in name:
        raise Mistake(name, f"there is no flag {name}.{suggest(name, siblings)}")
    if meant := meant_by(name):
        raise Mistake(name, f"no library reads {name}. Did you mean {meant}? {advice}")


def _flag_differences(old: Flag, new: Flag) -> Iterator[str]:
    def listing(flag: Flag) -> str:
        return ", ".join("unset" if value is None else repr(value) for value in flag.values)

    order_counts = new.ordered and any(number(value) is None for value in new.values if value is not None)
    if set(old.values) != set(new.values) or (order_counts and old.values != new.values):
        yield f"The values of {new.name} changed from [{listing(old)}] to [{listing(new)}]."
    for option in ("default", "ordered", "arg", "numerics", "status", "affects"):
        before, after = getattr(old, option), getattr(new, option)
        if before != after and not (old.file and option == "default"):
            yield f"The `{option}` of {new.name} changed from {before!r} to {after!r}."
    for option in ("file", "key", "type") if old.file or new.file else ():
        if (before := old.entry.get(option)) != (after := new.entry.get(option)):
            yield f"The `{option}` of {new.name} changed from {before!r} to {after!r}."
    if any(old.entry.get(option) != new.entry.get(option) for option in ("when", "versions")):
        yield f"The conditions of {new.name} changed."


def _substance(entry: dict[str, Any]) -> dict[str, Any]:
    return {option: value for option, value in entry.items() if option not in _REMARKS}
