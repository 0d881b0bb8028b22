"""The variables that a file sets, whatever kind of file it is."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from autotune.errors import InputError
from autotune.flags.yaml_text import Text, parse_documents
from autotune.lint.dialects import set_as_elsewhere
from autotune.lint.lateness import set_too_late
from autotune.lint.mentions import mentions_in, without_comments
from autotune.lint.reach import lost_in_shell
from autotune.shell.assignments import Assignment, read_assignments
from autotune.shell.scanner import SCRIPT_SUFFIXES

_NAME = re.compile(r"[A-Z_][A-Za-z0-9_]*")
_TEMPLATE = re.compile(r"\$[{(\w]|\{\{")
_PLACEHOLDER = re.compile(r"\{[{%]|^\{\w*\}$|^<.*>$|^@\w+@$|^__\w+__$")
_SCRIPTS = (*SCRIPT_SUFFIXES, ".pbs", ".lsf", ".job", ".batch")
_NOT_SHELL = (
    *(".toml", ".tf", ".hcl", ".lua", ".ipynb", ".jsonnet", ".nix", ".js", ".ts", ".go", ".md", ".mk"),
    *("makefile", ".j2", ".jinja", ".jinja2", ".tpl", ".tmpl", ".yaml.template", ".yaml-template"),
)
_PYTHON_TOKEN = re.compile(
    r"""(?P<comment>#[^\n]*)|(?P<quote>'{3}|"{3}|'|")(?:\\.|[^\\])*?(?P=quote)|(?P<constant>\b[A-Z]\w{6,})""",
    re.DOTALL,
)
_PRINTS = re.compile(r"(?i)print|warn|^_?log|^(?:info|debug|error|exception|critical|echo|exit)$")


@dataclass(frozen=True)
class FileReading:
    """What was read from a file."""

    code: str
    """The file's text without comments. Each line keeps its number."""
    assignments: list[Assignment]
    lost: list[tuple[Assignment, str]]
    """The settings that do not reach the job, each with the reason."""
    unread: list[Assignment]
    """The known names that have no value beside them, and that the file is not seen to set."""


def read_source(path: Path, text: str) -> FileReading:
    """Read a file by the syntax of its kind, and then look through the rest for names beside values."""
    name, first_line = path.name.lower(), text.partition("\n")[0]
    code, lost, is_program = without_comments(text), [], False
    found: list[Assignment] = []
    searched = code
    if name.endswith(".py") or (first_line.startswith("#!") and "python" in first_line):
        tree = _parse_python(text, str(path))
        found, is_program = list(_python(tree)), True
        code, searched = _python_code(text, tree)
        lost = list(set_too_late(tree, code, found))
    elif name.endswith((".yaml", ".yml", ".json")):
        try:
            found = list(_yaml(text, str(path)))
        except InputError:
            if not _TEMPLATE.search(text) and "{%" not in text:
                raise
        searched = "" if re.search(r'(?m)^\s*"?format"?: \d', text) and found else code  # a preset
    elif "dockerfile" in name or "containerfile" in name or _starts_with_from(text):
        found = list(_dockerfile(text))
        searched = re.sub(r"(?im)^[ \t]*ARG .*", "", code)
    elif not name.endswith(_NOT_SHELL):
        found = read_assignments(text, path.name)
        if name.endswith(_SCRIPTS) or "." not in name or re.match(r"#!.*sh\b", first_line):
            foreign = list(set_as_elsewhere(text))
            places = {(each.name, each.line) for each, _ in foreign}
            found = [each for each in found if (each.name, each.line) not in places]
            lost = [*foreign, *lost_in_shell(text, code, found)]
            found += [each for each, _ in foreign]
    mentions = list(mentions_in(searched, words_are_values=not is_program))
    found = _with_mentions(list(dict.fromkeys(found)), mentions, code.split("\n"))
    names = {assignment.name for assignment in found}
    return FileReading(code, found, lost, [mention for mention in mentions if mention.name not in names])


def _with_mentions(
    parsed: list[Assignment], mentions: list[Assignment], lines: list[str]
) -> list[Assignment]:
    """Return the parsed assignments, and one for each mention with a value that is not among them."""
    placed = {(found.name, found.line) for found in parsed}
    # A command that is kept in a variable or a folded string is parsed at another line than its own.
    adrift: dict[str, list[int]] = defaultdict(list)
    for index, found in enumerate(parsed):
        if found.name not in lines[min(found.line, len(lines)) - 1]:
            adrift[found.name].append(index)
    merged = list(parsed)
    for mention in mentions:
        if mention.value is None or (mention.name, mention.line) in placed:
            continue
        if adrift[mention.name]:
            index = adrift[mention.name].pop(0)
            merged[index] = replace(merged[index], line=mention.line)
        elif mention.known or not re.search(rf"\b{mention.name}\b", mention.value):
            merged.append(mention)
    merged = [
        replace(found, known=False) if _PLACEHOLDER.search(found.value or "") else found for found in merged
    ]
    return sorted(merged, key=lambda found: found.line)


def _embedded(script: str, first_line: int) -> Iterator[Assignment]:
    """Yield the assignments of shell text that stands inside another file."""
    for found in read_assignments(script) if "=" in script else ():
        known = found.known and "{{" not in (found.value or "")
        yield replace(found, line=found.line + first_line - 1, known=known)


def _starts_with_from(text: str) -> bool:
    words = (line.split()[0] for line in text.split("\n") if line.strip()[:1] not in ("", "#"))
    return next((word for word in words if word != "ARG"), "") == "FROM"


def _dockerfile(text: str) -> Iterator[Assignment]:
    """Return a Dockerfile's assignments, by rewriting it line for line as a shell script."""
    lines: list[str] = []
    build_arguments = set()
    continued = kept = False
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            lines.append("\\" if continued and kept else "")
            continue
        if not continued:
            instruction, line = (*line.split(None, 1), "")[:2]
            instruction = instruction.upper()
            kept = instruction in ("ENV", "ARG", "RUN", "CMD", "ENTRYPOINT")
            if instruction == "ARG":
                build_arguments.add(number)
            if instruction == "ENV" and (old_form := re.fullmatch(r"(\w+)[ \t]+(.*)", line.strip())):
                line = f"{old_form[1]}={old_form[2]}"
            line = f"export {line}" if instruction in ("ENV", "ARG") else line
        continued = line.rstrip().endswith("\\")
        lines.append(line if kept else "")
    script = "\n".join(lines)
    return (found for found in read_assignments(script, ".sh") if found.line not in build_arguments)


def _yaml(text: str, source: str) -> Iterator[Assignment]:
    for document in parse_documents(text, source):
        is_preset = isinstance(document, dict) and "format" in document and "env" in document
        yield from _yaml_node(document["env"] if is_preset else document, source)


def _yaml_node(node: Any, source: str) -> Iterator[Assignment]:
    if isinstance(node, Text):
        yield from _embedded(node, node.line + node.block)
    elif isinstance(node, list):
        for item in node:
            yield from _yaml_node(item, source)
    elif isinstance(node, dict):
        if isinstance(name := node.get("name"), Text) and isinstance(node.get("value"), Text):
            yield _yaml_entry(name, node["value"])
            return
        for key, value in node.items():
            if key == "runtimeEnvYAML" and isinstance(value, Text):  # KubeRay keeps YAML in a string
                yield from _yaml("\n" * (value.line + value.block - 1) + value, source)
            elif isinstance(value, Text) and _NAME.fullmatch(key):
                yield _yaml_entry(key, value)
            else:
                yield from _yaml_node(value, source)


def _yaml_entry(name: Text, value: Text) -> Assignment:
    return Assignment(str(name), str(value), name.line, known=not _TEMPLATE.search(value))


def _parse_python(text: str, source: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except SyntaxError as error:
        raise InputError(f"{source}, line {error.lineno}: not valid Python ({error.msg}).") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{source} is nested too deeply to read.") from None


def _python_code(text: str, tree: ast.Module) -> tuple[str, str]:
    """Return two versions of a Python file, in both of which each line keeps its number.

    The first has no comments. The second is searched for variables, so it also lacks messages, docstrings and
    the names of constants.
    """
    lines = _PYTHON_TOKEN.sub(lambda token: "" if token["comment"] else token[0], text).split("\n")
    code = "\n".join(lines)
    for node in ast.walk(tree):
        if isinstance(node, ast.Raise | ast.Assert | ast.Expr | ast.keyword) and _is_message(node):
            end = node.end_lineno or node.lineno
            lines[node.lineno - 1 : end] = [""] * (end - node.lineno + 1)
    strings = _PYTHON_TOKEN.sub(lambda token: "_" if token["constant"] else token[0], "\n".join(lines))
    return code, without_comments(strings)


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _is_message(node: ast.AST) -> bool:
    if isinstance(node, ast.keyword):
        return node.arg in ("help", "description")
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return bool(_PRINTS.search(_called(node.value)))
    return not isinstance(node, ast.Expr) or isinstance(node.value, ast.Constant)


def _python(tree: ast.Module) -> Iterator[Assignment]:
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        for key, value in _python_pairs(node):
            if isinstance(key, ast.keyword | ast.Constant):
                yield from _python_entry(
                    key.arg if isinstance(key, ast.keyword) else key.value, value, key.lineno
                )
            elif isinstance(key, ast.Name):
                yield from (each for each in _python_entry(key.id, value, key.lineno) if each.value != key.id)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            for found in _embedded(node.value, node.lineno) if "export " in node.value else ():
                # It may be a piece of an f-string or a template, cut off before its value.
                known = found.known and bool(found.value) and not re.search(r"[{%]", found.value or "")
                yield replace(found, line=min(found.line, node.end_lineno or found.line), known=known)


def _python_pairs(node: ast.AST) -> list[tuple[ast.AST | None, ast.expr]]:
    if isinstance(node, ast.Dict):
        return [
            pair for pair in zip(node.keys, node.values, strict=True) if isinstance(pair[0], ast.Constant)
        ]
    if isinstance(node, ast.ClassDef):  # a class of settings
        fields = [each for each in node.body if isinstance(each, ast.Assign | ast.AnnAssign)]
        return [
            (each.targets[0] if isinstance(each, ast.Assign) else each.target, each.value)
            for each in fields
            if each.value
        ]
    if isinstance(node, ast.Assign):
        keys = [target.slice for target in node.targets if isinstance(target, ast.Subscript)]
        return [(key, node.value) for key in keys if isinstance(key, ast.Constant)]
    if not isinstance(node, ast.Call):
        return []
    sets_one = _called(node) in ("setdefault", "putenv", "setenv")
    if sets_one and len(node.args) == 2 and isinstance(node.args[0], ast.Constant):
        return [(node.args[0], node.args[1])]
    return [(keyword, keyword.value) for keyword in node.keywords]


def _python_entry(name: object, value: ast.expr, line: int) -> Iterator[Assignment]:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        return
    if isinstance(value, ast.Call) and getattr(value.func, "id", "") == "str" and len(value.args) == 1:
        value = value.args[0]
    if isinstance(value, ast.Call) and len(value.args) == 2 and _called(value) in ("get", "getenv"):
        value = value.args[1]  # what it is when nothing is set outside
    if isinstance(value, ast.Call):  # a field of a dataclass or of pydantic
        value = next((keyword.value for keyword in value.keywords if keyword.arg == "default"), value)
    if not isinstance(value, ast.Constant):
        yield Assignment(name, "", line, known=False)
    elif value.value is not None:
        yield Assignment(name, str(value.value), line)
