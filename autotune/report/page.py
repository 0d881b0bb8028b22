"""The report as one HTML file that loads nothing and runs no script."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from autotune.records.preset import Preset
from autotune.records.probe import Probe
from autotune.records.study import Setup
from autotune.records.units import counted, duration, size
from autotune.report import answer, charts, layouts, words
from autotune.report.findings import Findings
from autotune.report.parts import part_rows
from autotune.report.savings import balance


def render_html(
    setup: Setup,
    probes: Sequence[Probe],
    preset: Preset | None,
    folder: Path = Path("STUDY"),
    settle_with: str | None = None,
) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("autotune.report"),
        autoescape=True,
        finalize=_masked,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["prose"] = _prose
    return pages.get_template("page.html.j2").render(
        f=Findings(setup, probes, preset, folder),
        settle_with=settle_with,
        answer=answer,
        balance=balance,
        charts=charts,
        layouts=layouts,
        words=words,
        counted=counted,
        duration=duration,
        size=size,
        part_rows=part_rows,
    )


def _masked(value: object) -> object:
    """Every text passes through here, so no part of the template can forget it."""
    return words.safe(value) if type(value) is str else value


def _prose(text: str) -> Markup:
    """A sentence, with what it has between backticks set as code."""
    parts = words.safe(text).split("`")
    if len(parts) % 2 == 0:
        parts = ["`".join(parts)]
    return Markup().join(
        Markup("<code>{}</code>").format(part) if i % 2 else part for i, part in enumerate(parts)
    )
