"""Gives a command the options that `autotune.options` declares for it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.options import OPTIONS, flag_of

Command = Annotated[
    list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Your own job.", show_default=False)
]
StudyFolder = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.", show_default=False)]


def option(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar or None, help=text, show_default=False, **limits)


def _turned_off(is_given: bool | None) -> bool | None:
    return False if is_given else None


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `**given` with the options that name the command."""
    *parameters, _ = inspect.signature(command).parameters.values()
    for name, declared in OPTIONS.items():
        if command.__name__ in declared.commands.split():
            flag = flag_of(name)
            callback = _turned_off if flag.startswith("--no-") else None
            typed = option(declared.metavar, declared.help, flag, min=declared.least, callback=callback)
            command.__annotations__[name] = kind = Annotated[declared.type | None, typed]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command
