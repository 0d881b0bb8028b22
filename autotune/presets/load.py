"""Loading a preset from its file, from a study, or from a script or env file of variables."""

import contextlib
import logging
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args, get_type_hints

from pydantic import TypeAdapter, ValidationError

from autotune.config_files.values import literal
from autotune.errors import InputError, suggest
from autotune.files import plain_spaces, read_text
from autotune.flags.yaml_text import Entries, Mistake, Text, parse_yaml, plain, reading
from autotune.masking import mask
from autotune.records.config import Settings
from autotune.records.formats import NEWEST
from autotune.records.in_process import IN_PROCESS, INDUCTOR_SETTING
from autotune.records.preset import Evidence, Preset, Verdict
from autotune.records.stack import Stack
from autotune.records.study import Workload
from autotune.scalars import boolean
from autotune.shell.assignments import ARGS_VARIABLE, Assignment, read_assignments, refuse_stray_bytes
from autotune.shell.scanner import NAME

MAX_FLAGS = 500

_KEYS = (
    *("format", "verdict", "env", "unset", "args", "python", "remove_args", "files"),
    *("evidence", "workload", "stack", "flags", "descriptions", "requires", "before"),
)
_REQUIRED = ("ranks", "global_batch")
_WHOLE = re.compile(r"0*([1-9][0-9]{0,8})(?:\.0*)?")
_SETS_A_NAME = re.compile(rf"^(?:export )?({NAME})=", re.MULTILINE)
_CURLY = re.compile("[\u2018-\u201f]")
_CURLY_ADVICE = "has curly quotes, which a job would see. Use straight ones."
_LOOKS_LIKE_YAML = re.compile(r"""\A\s*\{\s*["']?\w+["']?\s*:|^["']?format["']?[ \t]*:""", re.MULTILINE)

_log = logging.getLogger("autotune")


def load_preset(path: str | Path) -> Preset:
    """Return the preset in a YAML or JSON file, in a study folder, or in a shell or env file of variables."""
    file = preset_file(path)
    text = read_text(file)
    with reading(file):
        is_document = file.suffix.lower() in (".yaml", ".yml", ".json") or _LOOKS_LIKE_YAML.search(text)
        preset = _preset(parse_yaml(text, str(file))) if is_document else Preset(_variables(text, file))
    count = len(preset.settings.env) + len(preset.settings.unset) + len(preset.settings.python)
    count += len(preset.settings.remove_args) + sum(map(len, preset.settings.files.values()))
    _check_count(max(count, len(preset.flags)), file)
    return preset


def preset_file(path: str | Path) -> Path:
    file = Path(path).expanduser()
    if file.is_dir():
        if not (file / "preset.yaml").exists():
            raise InputError(
                f"{file} has no preset.yaml. A study gets one when its search ends: "
                f"see `autotune status {file}`."
            )
        file /= "preset.yaml"
    return file


def _check_count(flags: int, file: Path) -> None:
    if flags > MAX_FLAGS:
        raise InputError(f"{file} has more than the limit of {MAX_FLAGS} flags.")


def _variables(text: str, file: Path) -> Settings:
    _check_count(len(set(_SETS_A_NAME.findall(text))), file)  # before the slower, exact reading
    assignments = read_assignments(text, file.name)
    refuse_stray_bytes(assignments, file)
    if not assignments:
        raise InputError(f"{file} sets no variables. Give lines of NAME=value, or a preset with `format: 1`.")
    last = {found.name: found for found in assignments}
    if any(found.exported and found.value is not None for found in assignments):
        last = {found.name: found for found in assignments if found.exported}
        if private := dict.fromkeys(found.name for found in assignments if found.name not in last):
            _log.warning(f"{file}: left out, because the script does not export them: {', '.join(private)}.")
    args = _args(last.pop(ARGS_VARIABLE)) if ARGS_VARIABLE in last else ()
    contested = {found.name for found in assignments if found.value != last.get(found.name, found).value}
    values = {}
    for name, found in last.items():
        where = f"{file}, line {found.line}"
        if not found.closed:
            raise InputError(f"{where}: {name} has a quote or bracket that is never closed.")
        if not found.known:
            _log.warning(
                f"{where}: {name} is left out, because only running the script would tell its value."
            )
        elif found.value and mask(f"{name}={found.value}") != f"{name}={found.value}":
            _log.warning(f"{where}: {name} is left out, because it holds a secret. Export it yourself.")
        elif found.value and _CURLY.match(found.value):
            raise InputError(f"{where}: {name} {_CURLY_ADVICE}")
        else:
            values[name] = found.value
            if name in contested:
                _log.warning(f"{where}: {name} has several values in the file. This last one is used.")
    return Settings(
        env={name: value for name, value in values.items() if value is not None},
        unset=tuple(name for name, value in values.items() if value is None),
        args=args,
    )


def _args(found: Assignment) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(plain_spaces(found.value or "")))
    except ValueError:
        raise Mistake(found, f"{found.name} has a quote that is never closed.") from None


def _preset(root: Any) -> Preset:
    if not isinstance(root, dict):
        raise Mistake(root, "not a preset. One starts with `format: 1`, and has variables under `env`.")
    _check_format(root)
    for key in root:
        if key not in _KEYS:
            advice = " Indent variables under `env`." if key.isupper() else suggest(key, _KEYS)
            raise Mistake(key, f"a preset has no field {key}.{advice}")
    if "env" not in root:
        raise Mistake(None, "`env` is missing. If there are no variables, write `env: {}`.")
    verdict, evidence = root.get("verdict"), root.get("evidence")
    if verdict is not None and verdict not in get_args(Verdict):
        raise Mistake(verdict, f"unknown verdict {verdict}.{suggest(str(verdict), get_args(Verdict))}")
    return Preset(
        settings=_settings(root),
        verdict=plain(verdict),
        flags=_typed(root.get("flags") or {}, dict[str, str | None], "flags"),
        descriptions=_typed(root.get("descriptions") or {}, dict[str, str], "descriptions"),
        evidence=_typed(evidence, Evidence, "evidence") if evidence else None,
        workload=_fields(root, "workload", Workload),
        stack=_fields(root, "stack", Stack),
        requires=_requires(_table(root, "requires")),
        before=_typed(root.get("before") or {}, dict[str, str | None], "before"),
    )


def _check_format(root: dict[str, Any]) -> None:
    number = root.get("format")
    if number is None:
        raise Mistake(None, "`format` is missing. Start the preset with `format: 1`.")
    whole = _WHOLE.fullmatch(str(number))
    if not whole:
        raise Mistake(number, f"the format must be 1, not {number}, or a later one up to {NEWEST}.")
    if int(whole[1]) > NEWEST:
        raise Mistake(
            number, f"format {number} is newer than this autotune reads ({NEWEST}). Upgrade autotune."
        )


def _settings(parts: dict[str, Any]) -> Settings:
    env = {}
    for name, value in _table(parts, "env").items():
        if value is None:
            raise Mistake(name, f'{name} has no value. Write "" if it is empty, or list it in `unset`.')
        env[_name(name)] = _text(value, name)
    unset = [_name(name) for name in _list(parts, "unset")]
    for name in _list(parts, "unset"):
        if name in env:
            raise Mistake(name, f"{name} is in both `env` and `unset`.")
    if isinstance(args := parts.get("args"), Text) and re.search(r"\s", args):
        raise Mistake(args, '`args` must be a list of words, such as ["--batch", "8"].')
    return Settings(
        env=env,
        unset=tuple(dict.fromkeys(unset)),
        args=tuple(_text(word, "an argument") for word in _list(parts, "args")),
        python=_python(_table(parts, "python")),
        remove_args=tuple(map(_switch, _list(parts, "remove_args"))),
        files={str(file): _file_keys(file, parts["files"]) for file in _table(parts, "files")},
    )


def _requires(table: Entries) -> dict[str, int]:
    counts = {}
    for name, value in table.items():
        if name not in _REQUIRED:
            raise Mistake(name, f"`requires` has no {name}.{suggest(name, _REQUIRED)}")
        if not (whole := _WHOLE.fullmatch(str(value))):
            raise Mistake(name, f"{name} must be a whole number from 1 to 999999999.")
        counts[str(name)] = int(whole[1])
    return counts


def _switch(node: Any) -> str:
    with contextlib.suppress(ValueError):
        if shlex.split(text := plain_spaces(_text(node, "a switch to remove"))):
            return text
    raise Mistake(node, 'each of `remove_args` is a switch as it stands in a command, such as "--recompute".')


def _file_keys(file: Text, files: dict[str, Any]) -> dict[str, Any]:
    """Return the keys that a preset sets in a config file, with dotted names.

    A nested table is flattened, so that it sets only its own keys and does not replace the file's table.
    """

    def keys(table: Entries, above: str) -> Iterator[tuple[str, Any]]:
        for key, node in table.items():
            if isinstance(node, Entries) and node:
                yield from keys(node, f"{above}{key}.")
            else:
                yield f"{above}{key}", _value(node)

    return dict(keys(_table(files, file), ""))


def _value(node: Any) -> Any:
    if isinstance(node, list):
        return [_value(item) for item in node]
    if isinstance(node, dict):
        return {str(key): _value(item) for key, item in node.items()}
    return plain(node) if node is None or node.quoted else literal(_text(node, "a value"))


def _python(table: Entries) -> dict[str, Any]:
    python: dict[str, Any] = {}
    for name, value in table.items():
        typed = value.lower() if isinstance(value, str) else ""
        if INDUCTOR_SETTING.fullmatch(name):
            if isinstance(value, list | dict):
                raise Mistake(name, f"{name} takes one value: true, false, a number or text.")
            python[str(name)] = _value(value)
        elif not (setting := IN_PROCESS.get(name)):
            hint = " Write Inductor's as inductor.NAME." if "inductor" in name else suggest(name, IN_PROCESS)
            raise Mistake(name, f"unknown Python setting {name}.{hint}")
        elif setting.words:
            if typed not in setting.words:
                raise Mistake(name, f"{name} must be one of {', '.join(setting.words)}.")
            python[str(name)] = typed
        elif not setting.is_switch:
            whole = _WHOLE.fullmatch(typed.replace("_", ""))
            if not whole:
                raise Mistake(name, f"{name} must be a whole number from 1 to 999999999.")
            python[str(name)] = int(whole[1])
        elif boolean(typed) is None:
            raise Mistake(name, f"{name} must be true or false.")
        elif boolean(typed):
            python[str(name)] = True
    return python


def _fields(parts: dict[str, Any], key: str, record: type) -> dict[str, Any]:
    """Return the entries under `key`, typed as the fields of `record`. Unknown ones stay text."""
    types = get_type_hints(record)
    return {
        str(name): _typed(value, types.get(name, Any), f"{key}.{name}")
        for name, value in _table(parts, key).items()
        if value is not None
    }


def _typed(node: Any, kind: Any, label: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(plain(node))
    except ValidationError as error:
        problem = error.errors()[0]
        for step in problem["loc"]:
            steps = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
            if step in steps:
                node, label = node[step] or node, f"{label}.{step}"
        raise Mistake(node, f"{label} is wrong: {problem['msg']}.") from None


def _table(parts: dict[str, Any], key: str) -> Entries:
    node = parts.get(key) or Entries()
    if not isinstance(node, Entries):
        raise Mistake(node, f"`{key}` must hold `name: value` entries, with a space after each colon.")
    return node


def _list(parts: dict[str, Any], key: str) -> list[Any]:
    node = parts.get(key) or []
    if isinstance(node, Entries):
        raise Mistake(node, f"`{key}` must be a list.")
    if isinstance(node, list) and None in node:
        raise Mistake(node, f"`{key}` has an empty or null item. Quote it if it is text.")
    return node if isinstance(node, list) else [node]


def _name(node: Any) -> str:
    if not isinstance(node, str) or not re.fullmatch(NAME, node):
        raise Mistake(node, f"{plain(node)!r} is not a variable's name: use letters, digits and _.")
    return str(node)


def _text(node: Any, label: str) -> str:
    if not isinstance(node, Text):
        raise Mistake(node, f"{label} must be text. Put it in quotes.")
    if not node.quoted and _CURLY.match(node):
        raise Mistake(node, f"{label} {_CURLY_ADVICE}")
    if "\0" in node:
        raise Mistake(node, f"{label} holds a NUL character, which no process can be given.")
    return str(node)
