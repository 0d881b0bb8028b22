"""Takes a preset out of a job that has it, as each of the job's Pythons starts.

A script, a launcher or an image can set a variable after the probe has, and malloc reads its own before any
Python runs. So a Python that was born with one of the preset's values starts again without it.
"""

from __future__ import annotations

import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

SUSPENDED = "AUTOTUNE_SUSPENDED"
"""While it is set, `autotune run` and `autotune.apply` apply nothing."""
APPLIED = "AUTOTUNE_APPLIED"
"""Those two set it in a probe, to say that the job calls them."""


def install(plan: Mapping[str, Any]) -> None:
    """Do as the plan says.

    `variables` has the preset's value and the earlier one of each, with None for unset. `words` has the
    replacements among the arguments of `script`, and `idle` the functions of `gc` that are to do nothing.
    With `start_up`, the start-up file of an export or a patch is taken off PYTHONPATH.
    """
    _start_again(plan["variables"], plan["start_up"])
    _hold(plan["variables"])
    if plan["words"] and _is_script(plan["script"]):
        for old, new in plan["words"]:
            sys.argv[1:] = replaced(sys.argv[1:], old, new)
    for name in plan["idle"]:
        setattr(__import__("gc"), name, lambda *_: None)


def replaced(words: Sequence[str], old: Sequence[str], new: Sequence[str]) -> list[str]:
    """Return the words with `new` in place of each run of `old`. With no `old`, it is added if absent."""
    found: list[str] = []
    rest, wanted, is_there = list(words), list(old or new), False
    while rest:
        if rest[: len(wanted)] == wanted:
            found, rest, is_there = [*found, *new], rest[len(wanted) :], True
        else:
            found.append(rest.pop(0))
    return found if old or is_there else [*found, *new]


def start_up_folders(env: Mapping[str, str]) -> list[str]:
    """Return the folders on PYTHONPATH that an export or a patch has put there."""
    paths = filter(None, env.get("PYTHONPATH", "").split(":"))
    return [p for p in paths if p == env.get("AUTOTUNE_GC") or re.search(r"/autotune/[0-9a-f]{16}$", p)]


def _start_again(variables: Mapping[str, Sequence[str | None]], start_up: bool) -> None:
    pairs = (entry.partition("=") for entry in _own("environ"))
    born = {name: value for name, _, value in pairs if name}
    env = {name: value for name, value in born.items() if name not in variables}
    for name, (tuned, earlier) in variables.items():
        if (value := earlier if born.get(name) == tuned else born.get(name)) is not None:
            env[name] = value
    if start_up and "PYTHONPATH" in env:
        ours = [path for path in start_up_folders(env) if os.path.exists(f"{path}/sitecustomize.py")]
        env["PYTHONPATH"] = ":".join(path for path in env["PYTHONPATH"].split(":") if path not in ours)
    if env != born:
        os.execve(os.path.realpath("/proc/self/exe"), _own("cmdline"), env)


def _hold(variables: Mapping[str, Sequence[str | None]]) -> None:
    """Have the job's own code set a variable to its earlier value, where it would set the preset's."""
    kind: Any = type(os.environ)
    plain = kind.__setitem__

    def set_item(environ: Any, name: Any, value: Any) -> None:
        tuned, earlier = variables.get(name, (None, None))
        if tuned is None or value != tuned:
            plain(environ, name, value)
        elif earlier is None:
            environ.pop(name, None)
        else:
            plain(environ, name, earlier)

    if variables:
        kind.__setitem__ = set_item


def _is_script(script: str) -> bool:
    """Return whether this process runs a script, as a rank named it. Until a module is found, it is `-m`."""
    own = [*getattr(sys, "argv", ()), ""][0]
    if own == "-m" and script != own:
        module = _own("cmdline")[-len(sys.argv)]
        path = (module[2:] if module.startswith("-m") else module).replace(".", "/")
        return script.endswith((f"/{path}.py", f"/{path}/__main__.py"))
    return os.path.basename(own) == os.path.basename(script)


def _own(name: str) -> list[str]:
    with open(f"/proc/self/{name}", "rb") as file:
        return [os.fsdecode(entry) for entry in file.read().split(b"\0")[:-1]]
