"""`autotune resume`"""

from pathlib import Path
from typing import Annotated

import typer

from autotune.cli import options


def resume(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.", show_default=False)],
    probes: options.Probes = None,
    time: options.Time = None,
    gpu_hours: options.GpuHours = None,
    ray_address: options.RayAddress = None,
    allow_writes: options.AllowWrites = None,
) -> None:
    """Continue a study, or extend it with a larger budget."""
    from autotune.cli.closing import closing_lines
    from autotune.cli.screen import Screen
    from autotune.tuning import searching

    with Screen() as screen:
        budget = options.budget_of(probes, time, gpu_hours)
        result = searching.resume(
            study, budget, screen, ray_address, options.absolute_paths(allow_writes or ())
        )
    print(*closing_lines(result), sep="\n")
