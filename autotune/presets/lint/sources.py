"""The variables that a file sets, whatever kind of file it is."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.errors import InputError
from autotune.flags.yaml_text import Text, parse_documents
from autotune.shell.assignments import Assignment, read_assignments

_NAME = re.compile(r"[A-Z_][A-Za-z0-9_]*")
_TEMPLATE = re.compile(r"\$[{(\w]|\{\{")


def assignments_in(path: Path, text: str) -> list[Assignment]:
    name, first_line = path.name.lower(), text.partition("\n")[0]
    if name.endswith(".py") or (first_line.startswith("#!") and "python" in first_line):
        found = _python(text, str(path))
    elif name.endswith((".yaml", ".yml", ".json")):
        found = _yaml(text, str(path))
    elif "dockerfile" in name or "containerfile" in name or _starts_with_from(text):
        found = _dockerfile(text)
    else:
        return read_assignments(text, path.name)
    return sorted(dict.fromkeys(found), key=lambda assignment: assignment.line)


def _embedded(script: str, first_line: int) -> Iterator[Assignment]:
    """Yield the assignments of shell text that stands inside another file."""
    for found in read_assignments(script) if "=" in script else ():
        yield replace(
            found, line=found.line + first_line - 1, known=found.known and "{{" not in (found.value or "")
        )


def _starts_with_from(text: str) -> bool:
    words = (
        line.split()[0] for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#")
    )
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
            yield from _yaml_entry(name, node["value"])
            return
        for key, value in node.items():
            if key == "runtimeEnvYAML" and isinstance(value, Text):  # KubeRay keeps YAML in a string
                yield from _yaml("\n" * (value.line + value.block - 1) + value, source)
            elif isinstance(value, Text) and _NAME.fullmatch(key):
                yield from _yaml_entry(key, value)
            else:
                yield from _yaml_node(value, source)


def _yaml_entry(name: Text, value: Text) -> Iterator[Assignment]:
    known = not _TEMPLATE.search(value)
    yield Assignment(str(name), str(value), name.line, known, known)


def _python(text: str, source: str) -> Iterator[Assignment]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except SyntaxError as error:
        raise InputError(f"{source}, line {error.lineno}: not valid Python ({error.msg}).") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{source} is nested too deeply to read.") from None
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        for name, value in _python_pairs(node):
            if isinstance(name, ast.keyword):
                yield from _python_entry(name.arg, value, name.lineno)
            elif isinstance(name, ast.Constant):
                yield from _python_entry(name.value, value, name.lineno)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            for found in _embedded(node.value, node.lineno) if "export " in node.value else ():
                # It may be a piece of an f-string or a template, cut off before its value.
                known = found.known and bool(found.value) and not re.search(r"[{%]", found.value or "")
                yield replace(found, line=min(found.line, node.end_lineno or found.line), known=known)


def _python_pairs(node: ast.AST) -> list[tuple[ast.AST | None, ast.expr]]:
    if isinstance(node, ast.Dict):
        return list(zip(node.keys, node.values, strict=True))
    if isinstance(node, ast.Assign):
        return [(target.slice, node.value) for target in node.targets if isinstance(target, ast.Subscript)]
    if not isinstance(node, ast.Call):
        return []
    sets_one = getattr(node.func, "attr", getattr(node.func, "id", "")) in ("setdefault", "putenv", "setenv")
    if sets_one and len(node.args) == 2:
        return [(node.args[0], node.args[1])]
    return [(keyword, keyword.value) for keyword in node.keywords]


def _python_entry(name: object, value: ast.expr, line: int) -> Iterator[Assignment]:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        return
    if isinstance(value, ast.Call) and getattr(value.func, "id", "") == "str" and len(value.args) == 1:
        value = value.args[0]
    if not isinstance(value, ast.Constant):
        yield Assignment(name, "", line, literal=False, known=False)
    elif value.value is not None:
        yield Assignment(name, str(value.value), line)
