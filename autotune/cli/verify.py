"""`autotune verify`"""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from autotune.cli.options import option, with_options


class Parser(TyperCommand):
    """Keeps the job's command apart, since any number of presets may stand before `--`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = [*args, "--"].index("--")
        ctx.meta["command"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])


@with_options
def verify(
    context: typer.Context,
    presets: Annotated[
        list[str],
        typer.Argument(
            metavar="PRESET... [-- COMMAND...]",
            help="Presets, studies, or shell or env files. A study of your own supplies its command.",
            show_default=False,
        ),
    ],
    study: Annotated[Path | None, option("DIR", "Keep the probes in this new folder.")] = None,
    max_slowdown: Annotated[
        str, option("2%", "How much slower than when it was tuned the job may be.")
    ] = "2%",
    as_json: Annotated[bool, option("", "Print the verdict and figures as JSON.", "--json")] = False,
    **given: Any,
) -> None:
    """Measure whether a preset still gains, and whether the job has become slower since it was tuned.

    A job that has the preset is measured against itself with those settings put back. With no budget each
    preset takes up to 15 launches. Exit codes: 0 confirmed, 1 no longer gains, 2 could not run, 3 could not
    tell, 4 slower than when it was tuned.
    """
    from autotune.cli.closing import summary_table, verification_lines
    from autotune.cli.screen import Screen
    from autotune.cli.terminal import show
    from autotune.commands.verify import EXIT_CODES, Asked, verify_each
    from autotune.options import share

    asked = Asked(context.meta["command"], given, share(max_slowdown, "--max-slowdown"), study)
    with Screen() as screen:
        done = list(verify_each(presets, asked, screen))
    for one in done:
        name = f"{one.source}: " * (len(done) > 1)
        if one.error:
            show([f"autotune: {name}{one.error}"], file=sys.stderr)
        elif not as_json:
            show(verification_lines(one, name))
    if as_json:
        data = [one.as_data() for one in done]
        print(json.dumps(data if len(done) > 1 else data[0], indent=2))
    elif len(done) > 1:
        print("", *summary_table(done), sep="\n")
    raise typer.Exit(
        next(code for status, code in EXIT_CODES.items() if any(v.status == status for v in done))
    )
