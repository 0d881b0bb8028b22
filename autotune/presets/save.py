"""A preset as a file: YAML with comments for people, or the same fields as JSON."""

import json
import re
from dataclasses import asdict
from typing import Any

import yaml

from autotune.presets.comments import about, about_args, comment, heading, own_code
from autotune.records.formats import NEWEST
from autotune.records.preset import Evidence, Preset

_DIGITS = 6
# Characters that JSON would leave as they are, but that are read as a line break, a stray byte or an error.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffd\ufffe\uffff]")
_BARE_KEY = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)\Z)[A-Za-z_][A-Za-z0-9_.-]*")
_WIDTH = 110
_ALWAYS = ("env", "unset", "args", "python")
"""The fields that are written even when they are empty."""
_RECORDS = ("before", "workload", "stack", "flags", "descriptions")


def preset_yaml(preset: Preset) -> str:
    settings, document = preset.settings, _document(preset)
    lines = [*comment(heading(preset)), f"format: {NEWEST}"]
    if preset.verdict:
        lines.append(f"verdict: {preset.verdict}")
    if preset.requires:
        lines.append(f"requires: {_inline(preset.requires)}")
    lines.append("env:" if settings.env else "env: {}")
    for name, value in settings.env.items():
        lines += [*comment(about(preset, name), "  "), f"  {_key(name)}: {quoted(value)}"]
    lines.append("unset:" if settings.unset else "unset: []")
    for name in settings.unset:
        lines += [*comment(about(preset, name), "  "), f"  - {quoted(name)}"]
    edits = [f"args: {_inline(settings.args)}"]
    edits += [f"remove_args: {_inline(settings.remove_args)}"] if settings.remove_args else []
    edits += ["files:"] if settings.files else []
    for file, keys in settings.files.items():
        edits += _block(f"{_key(file)}:", keys, "  ", spread=True)
    first = 0 if settings.args else 1
    lines += [*edits[:first], *comment(about_args(preset)), *edits[first:]]
    lines.append("python:" if settings.python else "python: {}")
    for name, number in document["python"].items():
        sentences = [*about(preset, f"python.{name}"), own_code(name, number)]
        lines += [*comment(sentences, "  "), f"  {name}: {_inline(number)}"]
    for key in ("evidence", *_RECORDS):
        if key in document:
            lines += ["", *_block(f"{key}:", document[key], "", spread=True)]
    return "\n".join(lines) + "\n"


def preset_json(preset: Preset) -> str:
    return _escape(json.dumps(_document(preset), indent=2, ensure_ascii=False)) + "\n"


def quoted(text: str) -> str:
    """Return a one-line string literal that means the same in YAML 1.1 and 1.2, JSON and Python."""
    return _escape(json.dumps(text, ensure_ascii=False))


def _escape(text: str) -> str:
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _document(preset: Preset) -> dict[str, Any]:
    document: dict[str, Any] = {"format": NEWEST, "verdict": preset.verdict, "requires": preset.requires}
    document |= asdict(preset.settings)
    if "gc_freeze" in preset.settings.python:
        document["python"] = preset.settings.python | {"gc_freeze": bool(preset.settings.python["gc_freeze"])}
    if preset.evidence:
        document["evidence"] = _rounded(_evidence(preset.evidence))
    document |= {key: getattr(preset, key) for key in _RECORDS}
    return {key: value for key, value in document.items() if value or key in _ALWAYS}


def _evidence(evidence: Evidence) -> dict[str, Any]:
    fields = asdict(evidence)
    for effect in fields["effects"]:
        if not effect["alternatives"]:
            del effect["alternatives"]
    always = ("speedup", "interval")
    return {key: value for key, value in fields.items() if key in always or value not in (None, "", (), {})}


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value


def _block(lead: str, value: Any, indent: str, spread: bool = False) -> list[str]:
    """Return the YAML lines of `value`: on the line of `lead` if it fits there, or else one item a line."""
    line = f"{indent}{lead} {_inline(value)}"
    if not value or not isinstance(value, dict | list | tuple) or (len(line) <= _WIDTH and not spread):
        return [line]
    items = (
        [(f"{_key(k)}:", v) for k, v in value.items()]
        if isinstance(value, dict)
        else [("-", v) for v in value]
    )
    first, *rest = [line for key, item in items for line in _block(key, item, indent + "  ")]
    return [f"{indent}- {first.lstrip()}", *rest] if lead == "-" else [f"{indent}{lead}", first, *rest]


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(key)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, str):
        return quoted(value)
    return yaml.safe_dump(float(value) if isinstance(value, float) else value).partition("\n")[0]


def _key(name: str) -> str:
    return name if _BARE_KEY.fullmatch(name) else quoted(name)
