"""The catalogue in words: for `autotune flags`, and as the reference page of the manual."""

import re
import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from autotune.errors import InputError, suggest
from autotune.flags.catalogue import PARTS, canonical_name, catalogue, other_names, title_of
from autotune.flags.constraints import Constraint
from autotune.flags.flag import LOSS_TOLERANCES, STATUSES, Flag

_NUMERICS = {
    "none": "leaves results as they are",
    "rounding": "may change the last bits, through another kernel or order of summation",
    "precision": "changes precision, so it is searched only with --allow-precision",
    "unsafe": "can corrupt data, so it is searched only if your space lists it",
}


def look_up(name: str | None) -> list[Flag]:
    """The whole catalogue, one part of it, or one flag by its name or its last word, in any case."""
    flags = catalogue().flags
    if name is None or name.lower() in PARTS:
        return [flag for flag in flags.values() if name is None or flag.part == name.lower()]
    wanted = canonical_name(name.partition("=")[0]).lower()
    if found := [flag for flag in flags.values() if wanted in (flag.name.lower(), flag.key.lower() or None)]:
        return found
    if name in other_names():
        raise InputError(
            f"The catalogue does not describe {name}, though a library reads it. A space can list it."
        )
    names = [*flags, *(flag.key for flag in flags.values() if flag.key), *PARTS]
    raise InputError(f"The catalogue has no flag {name}.{suggest(name, names)}")


def as_data(flag: Flag) -> dict[str, Any]:
    return {
        "name": flag.name,
        "description": flag.description,
        "values": list(flag.values),
        "default": flag.default,
        "kind": flag.kind,
        "arg": flag.arg or None,
        "part": flag.part,
        "status": flag.status,
        "numerics": flag.numerics,
        "affects": list(flag.affects),
        "versions": flag.versions.data if flag.versions else {},
        "needs": _needs(flag),
        "constraints": [str(rule) for rule in _constraints(flag)],
        "source": flag.source,
    }


def listing(flags: Sequence[Flag]) -> str:
    width = max(len(flag.name) for flag in flags)
    lines = []
    for part, members in groupby(flags, key=lambda flag: flag.part):
        lines.append(f"{title_of(part)} (--space {part})")
        lines += [f"  {flag.name:{width}}  {_summary(flag)}" for flag in members]
        lines.append("")
    return "\n".join([*lines, "`autotune flags NAME` explains one."])


def explanation(flag: Flag) -> str:
    width = min(max(shutil.get_terminal_size().columns, 60), 110)
    rows = [
        ("Status", STATUSES[flag.status]),
        ("Argument", flag.arg),
        ("Values", ", ".join(map(str, flag.values))),
        ("Default", flag.default or ""),
        ("Read by", flag.version_text()),
        *(("Needs", need) for need in _needs(flag)),
        ("Affects", ", ".join(flag.affects) if flag.status == "searched" else ""),
        ("Numerics", _NUMERICS[flag.numerics]),
        *(("Constraint", str(rule)) for rule in _constraints(flag)),
        *(("Set by", advice) for advice in _advice(flag)),
        ("Source", flag.source),
    ]
    lines = [flag.name, textwrap.fill(flag.description, width), ""]
    for label, members in groupby((row for row in rows if row[1]), key=lambda row: row[0]):
        for index, (_, text) in enumerate(members):
            head = f"  {'' if index else label:12}"
            lines.append(
                textwrap.fill(
                    text, width, initial_indent=head, subsequent_indent=" " * 16, break_on_hyphens=False
                )
            )
    return "\n".join(lines)


def reference_page() -> str:
    """docs/flags.md"""
    space = catalogue()
    lines = [
        "# Flag reference",
        "",
        "<!-- Written by scripts/write_flag_reference.py from search_spaces/. Edit those. -->",
        "",
        "Every flag in the catalogue. `autotune flags NAME` explains one, and [Spaces](spaces.md) shows",
        "how to choose among them or add your own. The entries follow each library's source. Their values",
        "are starting points for a search, not measured results.",
        "",
        *_table(("Status", "Meaning"), list(STATUSES.items())),
        *_table(
            ("Numerics", "Meaning", "The loss may move by"),
            [(name, text, f"{LOSS_TOLERANCES[name]:.1%}") for name, text in _NUMERICS.items()],
        ),
    ]
    for part in PARTS:
        lines += [f"## {title_of(part)}", "", f"`--space {part}`", ""]
        heads = ("Flag", "What it does", "Values", "Default", "Needs", "Numerics")
        lines += _table(heads, [_row(flag) for flag in look_up(part)])
    lines += [
        "## Constraints",
        "",
        "No probe breaks one that the baseline keeps. An error would make the job fail or go wrong;",
        "a warning would lose speed or waste the probe.",
        "",
    ]
    lines += _table(
        ("Id", "Severity", "Rule"), [(rule.id, rule.severity, rule.reason) for rule in space.constraints]
    )
    lines += [
        "## Presets tried first",
        "",
        "Each is cut down to the flags that are searched on your stack.",
        "",
    ]
    rows = [(expert.name, str(expert.when), expert.source) for expert in space.experts]
    return "\n".join([*lines, *_table(("Preset", "When", "Source"), rows)])


def _summary(flag: Flag) -> str:
    if flag.status != "searched":
        return f"({flag.status})"
    notes = [f"default {flag.default}" if flag.default else "", flag.version_text()]
    notes.append("opt-in" if flag.numerics == "precision" else "")
    remark = "; ".join(filter(None, notes))
    return f"{', '.join(map(str, flag.values)) or 'as installed'}{f'  ({remark})' if remark else ''}"


def _needs(flag: Flag) -> list[str]:
    if flag.status in ("dead", "site"):
        return []
    return [*(need.what for need in flag.needs), *([str(flag.when)] if flag.when else [])]


def _constraints(flag: Flag) -> list[Constraint]:
    return [rule for rule in catalogue().constraints if flag.name in rule.names]


def _advice(flag: Flag) -> Iterator[str]:
    for expert in catalogue().experts:
        if values := dict.fromkeys(config[flag.name] for _, config in expert.clauses if flag.name in config):
            yield f"{expert.name}: {' or '.join(map(str, values))}"


def _row(flag: Flag) -> tuple[str, ...]:
    values = ", ".join(f"`{value}`" for value in flag.values)
    return (
        f"`{flag.name}`",
        f"{flag.description} `{flag.arg}`" if flag.arg else flag.description,
        values if flag.status == "searched" else f"*{flag.status}* {values}".strip(),
        f"`{flag.default}`" if flag.default else "",
        "; ".join(filter(None, (flag.version_text(), *_needs(flag)))),
        flag.numerics,
    )


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(re.sub(r"[|<]", r"\\\g<0>", cell) for cell in cells) + " |"

    return [line(heads), "|" + "---|" * len(heads), *map(line, rows), ""]
