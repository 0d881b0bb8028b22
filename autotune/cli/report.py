"""`autotune report`"""

import sys
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cli.options import with_options
from autotune.cli.terminal import show
from autotune.errors import AutotuneError
from autotune.options import request_of


class Format(str, Enum):
    html = "html"
    markdown = "markdown"


@with_options
def report(
    study: Annotated[Path, typer.Argument(help="The study folder. Its search need not have ended.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="The file, or - to print. By default a page is STUDY/report.html; Markdown is printed.",
        ),
    ] = None,
    format: Annotated[
        Format | None,
        typer.Option(
            case_sensitive=False, help="The whole page (default), or a short version (default for *.md)."
        ),
    ] = None,
    **given: Any,
) -> None:
    """Write a study's evidence as one self-contained page.

    The study keeps --job-steps and --gpu-price, for `status` and `list`.
    """
    from autotune.commands.reporting import keep_real_run, report_of
    from autotune.files import write_or_print
    from autotune.masking import mask
    from autotune.study.store import Study

    opened, request = Study.open(study), request_of((), given)
    short = format is Format.markdown if format else bool(output and output.suffix.lower() == ".md")
    text = report_of(opened, request, short)
    if request.job_steps or request.gpu_price:
        try:
            with Study.acquire(study) as live:
                keep_real_run(live, request)
        except AutotuneError as error:  # a study that is running, or another's, has a report all the same
            show(
                [f"autotune: warning: the figures hold for this report only. {mask(str(error))}"],
                file=sys.stderr,
            )

    target = output or (None if short else opened.report_path)
    target = None if str(target) == "-" else target
    write_or_print(target, text)
    if target:
        print(target)
