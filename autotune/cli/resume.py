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
) -> None:
    """Continue a study, or extend it with a larger budget."""
    from autotune.cli.closing import closing_lines
    from autotune.cli.screen import Screen
    from autotune.tuning import searching

    with Screen() as screen:
        result = searching.resume(study, options.budget_of(probes, time, gpu_hours), screen, ray_address)
    print(*closing_lines(result), sep="\n")
