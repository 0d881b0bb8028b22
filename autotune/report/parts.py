"""The stacked bars of a step's parts."""

from typing import NamedTuple

from autotune.measure.attribution import mean_parts
from autotune.records.history import baselines
from autotune.records.parts import PARTS, is_profiled
from autotune.report.findings import Findings

_COLOURS = 10
_LEAST_SHARE = 0.0005


class PartRow(NamedTuple):
    name: str
    meaning: str
    colour: int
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
    return [
        PartRow(
            name,
            PARTS.get(name, ""),
            n % _COLOURS,
            split[name],
            tuple(100 * s / longest for s in split[name]),
        )
        for n, name in enumerate(sorted(shown, key=lambda name: -split[name][0]))
    ]
