import sys
from pathlib import Path
from typing import Annotated

import typer


def run(
    preset: Annotated[
        Path, typer.Argument(metavar="PRESET", help="A preset, a study folder, or a shell or env file.")
    ],
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="COMMAND", help="The job, after --. Argument flags replace {args}, or else are appended."
        ),
    ],
) -> None:
    """Run a command with all of a preset's settings, gc included."""
    from autotune.presets.apply import unless_suspended
    from autotune.presets.comments import doubts
    from autotune.presets.load import load_preset
    from autotune.presets.requirements import check_command
    from autotune.presets.run import launch, launch_warnings

    loaded = load_preset(preset)
    check_command(loaded, command)
    for warning in (*doubts(loaded), *launch_warnings(loaded, command)):
        print(f"autotune: warning: {warning}", file=sys.stderr, flush=True)
    launch(unless_suspended(loaded.settings), command, loaded.trainers_file)
