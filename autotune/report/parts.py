"""The stacked bars of a step's parts."""

import zlib
from collections.abc import Collection
from typing import NamedTuple

from autotune.measure.attribution import mean_parts
from autotune.records.history import baselines
from autotune.records.parts import PARTS, REST, is_profiled
from autotune.report.findings import Findings

_TIMER_COLOURS = 8
_LEAST_SHARE = 0.0005


class PartRow(NamedTuple):
    name: str
    meaning: str
    colour: str
    """Its class in the style sheet."""
    seconds: tuple[float, ...]
    """The baseline's and, if there is a preset, the preset's."""
    widths: tuple[float, ...]
    """In percent of the longer step."""


def part_rows(findings: Findings) -> list[PartRow]:
    evidence = findings.preset and findings.preset.evidence
    split: dict[str, tuple[float, ...]] = dict(evidence.parts) if evidence else {}
    if not split:
        usual = [probe for probe in baselines(findings.probes, findings.setup.request) if probe.parts]
        usual = [probe for probe in usual if is_profiled(probe.parts)] or usual
        split = {name: (seconds,) for name, seconds in mean_parts(usual).items()}
    longest = max(map(sum, zip(*split.values(), strict=True)), default=0)
    shown = [name for name in split if max(split[name]) > _LEAST_SHARE * longest]
    colours = _colours(split)
    return [
        PartRow(
            name,
            PARTS.get(name, ""),
            colours[name],
            split[name],
            tuple(100 * s / longest for s in split[name]),
        )
        for name in sorted(shown, key=lambda name: -split[name][0])
    ]


def _colours(names: Collection[str]) -> dict[str, str]:
    """Return colours that follow from the names alone, so that a part has the same one in every report.

    A timer of the job's own takes the next free colour if another has the one that its name gives.
    """
    colours = {name: f"part-{name}" for name in names if name in PARTS or name == REST}
    for name in sorted(set(names) - set(colours)):
        first = zlib.crc32(name.encode(errors="replace"))
        choices = [f"timer-{(first + n) % _TIMER_COLOURS}" for n in range(_TIMER_COLOURS)]
        colours[name] = next((choice for choice in choices if choice not in colours.values()), choices[0])
    return colours
