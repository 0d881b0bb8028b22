"""The `autotune` command. Command modules import the library inside their functions, so help is quick."""

import importlib
import io
import signal
import sys
from typing import Annotated

import typer

from autotune.cli.terminal import show
from autotune.errors import AutotuneError, Interrupted
from autotune.masking import mask

_COMMANDS = (
    "doctor",
    "search",
    "check",
    "profile",
    "resume",
    "stop",
    "status",
    "logs",
    "list_studies",
    "compare",
    "report",
    "export",
    "patch",
    "run",
    "verify",
    "lint",
    "flags",
    "read_log",
    "cluster",
)

app = typer.Typer(
    help="Find the runtime flags that make a training job faster, and prove the gain.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in _COMMANDS:
    _command = getattr(_module := importlib.import_module(f"autotune.cli.{_name}"), _name)
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name)
    else:
        app.command("list" if _name == "list_studies" else None, cls=getattr(_module, "Parser", None))(
            _command
        )


def _print_version(wanted: bool) -> None:
    if wanted:
        from autotune.versions import installed

        print(f"autotune {installed('autotune-flags') or '(not installed, so its version is unknown)'}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _stop(number: int, _: object) -> None:
    raise Interrupted(f"Stopped by {signal.Signals(number).name}.", number)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):  # unwinds, so that clean-ups run
        signal.signal(number, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):  # an export or a diff is UTF-8 in any locale, as its file is
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app(prog_name="autotune")
    except AutotuneError as error:
        show([f"autotune: {mask(str(error))}"], file=sys.stderr)
        sys.exit(error.exit_code)
