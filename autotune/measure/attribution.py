"""Where a preset's gain came from: each part of the step without it and with it."""

from collections.abc import Sequence
from statistics import fmean

from autotune.records import units
from autotune.records.config import Config, Dimension
from autotune.records.parts import HIDDEN_COMMUNICATION, REST, is_profiled
from autotune.records.probe import Probe

Split = dict[str, tuple[float, float]]
_MOST_NAMED = 3


def attribution(
    probes: Sequence[Probe], pairs: Sequence[tuple[Probe, Probe]], dimensions: Sequence[Dimension]
) -> tuple[Split, str]:
    """Return each part's seconds for the baseline and the candidate of `pairs`, and a sentence on them.

    The confirmation is not profiled, so a profile's parts come from the search.
    """
    config = pairs[0][1].flags
    profiled = [probe for probe in probes if probe.outcome in ("ok", "pruned") and is_profiled(probe.parts)]
    before = mean_parts([probe for probe in profiled if not probe.flags])
    if before and (same := [probe for probe in profiled if probe.flags == config]):
        after, source = mean_parts(same), f"from {len(same)} of the search's profiles of these flags"
    elif before and (after := _from_similar(profiled, before, config, dimensions)):
        source = "estimated from the search's profiles of similar flags"
    else:
        before, after = (mean_parts(side) for side in zip(*pairs, strict=True))
        source = "in the confirmation"
    split = {part: (before[part], after[part]) for part in before if part in after}
    gain_s = sum(was - now for was, now in split.values())
    moved = sorted(split.items(), key=lambda item: item[1][1] - item[1][0])
    named = [
        f"{part} {units.duration(was)} to {units.duration(now)}"
        for part, (was, now) in moved
        if abs(was - now) >= 0.15 * gain_s > 0
    ]
    return split, f"Where the gain came from: {', '.join(named[:_MOST_NAMED])} ({source})." if named else ""


def mean_parts(probes: Sequence[Probe]) -> dict[str, float]:
    """Return the mean of the parts that all of the probes have, and what they leave of the step."""
    names = [name for probe in probes[:1] for name in probe.parts if all(name in p.parts for p in probes)]
    parts = {name: fmean(p.parts[name] for p in probes) for name in names if name != HIDDEN_COMMUNICATION}
    if parts and HIDDEN_COMMUNICATION not in names:
        parts[REST] = max(0.0, fmean(probe.step_time_s or 0 for probe in probes) - sum(parts.values()))
    return parts


def _from_similar(
    profiled: Sequence[Probe], before: dict[str, float], config: Config, dimensions: Sequence[Dimension]
) -> dict[str, float]:
    """Take each part from the probes that agree with `config` in all the flags that may act on it."""
    after = {}
    for part in before:
        names = [d.name for d in dimensions if part in d.acts_on or not d.acts_on]
        similar = [p for p in profiled if all(p.flags.get(n, ...) == config.get(n, ...) for n in names)]
        if not similar:
            return {}
        is_changed = any(name in config for name in names)
        after[part] = fmean(probe.parts.get(part, 0) for probe in similar) if is_changed else before[part]
    return after
