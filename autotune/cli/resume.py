"""`autotune resume`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cli.options import with_options
from autotune.options import request_of


@with_options
def resume(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.", show_default=False)],
    **given: Any,
) -> None:
    """Continue a study, or extend it with a larger budget."""
    from autotune.cli.closing import closing_lines
    from autotune.cli.screen import Screen
    from autotune.tuning.search import resume as run_resume

    with Screen() as screen:
        result = run_resume(study, request_of((), given), screen)
    print(*closing_lines(result), sep="\n")
