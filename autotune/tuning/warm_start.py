"""What a search takes over from earlier ones: their winners, and what failed in them."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.errors import InputError
from autotune.evidence.admission import admissible
from autotune.flags.arguments import PLACE
from autotune.flags.bind import bind
from autotune.flags.config_route import flags_in, through_config_file
from autotune.flags.entries import parse_flag
from autotune.flags.experts import fit
from autotune.flags.flag import Flag
from autotune.flags.load import BORROWED, catalogue, load_space, restore_space
from autotune.flags.narrow import Narrowed
from autotune.flags.space import Space
from autotune.flags.yaml_text import reading
from autotune.presets.load import load_preset
from autotune.records import units
from autotune.records.config import Config, Failure, Prior
from autotune.records.preset import Preset
from autotune.records.probe import FAILED
from autotune.records.study import Request, Setup
from autotune.study.store import Study
from autotune.tuning.verifying.lines import Line, Removal, lines_of


def space_for(request: Request) -> Space:
    """Return the request's space, bound to its job, with the flags and values that earlier winners need."""
    space = bind(load_space(request.spaces), request.command)
    borrowed: dict[str, Flag] = {}
    for source in request.warm_starts:
        for flag, value in _flags_of(source, space):
            flag = space.flags.get(flag.name, flag)
            is_own = flag.name in space.flags
            if is_own and (value is None or flag.meaning(value) in map(flag.meaning, flag.values)):
                continue
            kept = flag.values if is_own or value is None else ()
            entry = flag.entry | {"values": [*kept, *[value] * (value is not None)], "source": BORROWED}
            with contextlib.suppress(InputError), reading(source):  # which a warning will name
                flag = parse_flag(flag.name, entry, part=flag.part, listed=flag.listed)
                bind(Space({flag.name: flag}), request.command)
                space = bind(load_space(request.spaces, borrowed | {flag.name: flag}), request.command)
                borrowed[flag.name] = flag
    return space


def with_warm_starts(setup: Setup, space: Space) -> Setup:
    sources = setup.request.warm_starts
    winners = {source: {flag.name: value for flag, value in _flags_of(source, space)} for source in sources}
    priors = tuple(Prior(f"warm start from {Path(source).name}", found) for source, found in winners.items())
    return replace(
        setup, priors=priors, failures=tuple(f for source in sources for f in _failures(source, space))
    )


def avoiding(narrowed: Narrowed, setup: Setup, space: Space) -> Narrowed:
    """Return the search less what failed in earlier ones. What did not fit is tried on a larger GPU."""
    domain, dropped = narrowed.domain, dict(narrowed.dropped)
    values = {(dimension.name, value) for dimension in domain.dimensions for value in dimension.values}
    gib = (domain.memory_bytes or 0) / 2**30
    failures = [f for f in setup.failures if f.config.items() <= values and not 0 < f.memory_gib < gib - 1]
    if not failures:
        return narrowed

    def allows(config: Config) -> bool:
        return narrowed.domain.allows(config) and not any(
            f.config.items() <= config.items() for f in failures
        )

    dimensions = []
    for dimension in domain.dimensions:
        alone = {f.config[dimension.name]: f.why for f in failures if list(f.config) == [dimension.name]}
        kept = tuple(
            v for v in dimension.values if v not in alone or v == dimension.baseline or domain.layouts
        )
        if len(kept) > 1:
            dimensions.append(replace(dimension, values=kept))
        else:
            dropped[dimension.name] = f"every other value {next(iter(alone.values()))}"
    layouts = tuple(filter(allows, domain.layouts))
    domain = replace(domain, dimensions=tuple(dimensions), allows=allows, layouts=layouts)
    told = [
        f"{units.assignments(failure.config)} is not tried, since it {failure.why}." for failure in failures
    ]
    told = told if len(told) < 5 else [*told[:3], f"Nor are {len(told) - 3} more configurations that failed."]
    domain = replace(domain, priors=fit(domain.priors, domain, space.flags))
    return replace(narrowed, domain=domain, dropped=dropped, warnings=[*narrowed.warnings, *told])


def winners(narrowed: Narrowed, setup: Setup, space: Space) -> tuple[tuple[Prior, ...], list[str]]:
    """Return the earlier winners as far as they can be tried, and a warning for each setting that cannot."""
    dimensions, warnings = {dimension.name: dimension for dimension in narrowed.domain.dimensions}, []
    for prior in setup.priors if setup.layout is None else ():
        if not prior.config:
            warnings.append(f"The {prior.name} has no setting to try.")
        for name, value in prior.config.items():
            flag, dimension = space.flags.get(name), dimensions.get(name)
            is_tried = flag and dimension and flag.meaning(value) in map(flag.meaning, dimension.values)
            if not is_tried and name not in narrowed.later:
                why = narrowed.dropped.get(name, "this search cannot give it to the job")
                warnings.append(f"The {prior.name} goes without {units.assignment(name, value)}: {why}.")
    return fit(setup.priors, narrowed.domain, space.flags), warnings


def _flags_of(source: str, space: Space) -> Iterator[tuple[Flag, str | None]]:
    """Yield a winner's flags: this space's, else its study's or the catalogue's, else one for each line."""
    preset, study = load_preset(source), _study(source)
    left, found = lines_of(preset), set[str]()
    for known in (space, *([restore_space(study.setup.space)] if study and study.setup else ()), catalogue()):
        routed, wanted = through_config_file(known, preset.stack.get("facts", {})), set(left)
        for name, value in flags_in(preset, known).items():
            if (flag := known.flags.get(name)) is None or name in found:
                continue
            if known is not space and name in space.flags:  # another setting has that name here
                continue
            gives = {
                line for one in (known, routed) for line in lines_of(Preset(one.settings({name: value}, {})))
            }
            if known is space or flag.kind == "key" or wanted & gives:
                found.add(name)
                left = {line: left[line] for line in left if line not in gives}
                yield flag, value
    for line in left.values():
        with contextlib.suppress(InputError), reading(source):
            name = line.name.lstrip("-")
            flag = parse_flag(line.name if name in space.flags else name, _entry(line), listed=True)
            yield flag, "true" if flag.is_switch and line.value else line.value


def _entry(line: Line) -> dict[str, Any]:
    """Return the entry of a space that would search one of a preset's lines."""
    for file, keys in line.settings.files.items():
        return {"file": file, "key": next(iter(keys))}
    if isinstance(line, Removal):
        return {"arg": line.name}
    if not (words := line.settings.args):
        return {}
    start, equals, _ = words[-1].partition("=")
    if equals or len(words) == 2:
        return {"arg": f"{shlex.join(words[:-1])} {start + equals if equals else ''}{PLACE}".strip()}
    return {"arg": shlex.join(words)}


def _study(source: str) -> Study | None:
    folder = Path(source).expanduser()
    study = Study.open(folder) if (folder / "study.json").is_file() else None
    return study if study and study.setup and study.setup.space else None


def _failures(source: str, space: Space) -> Iterator[Failure]:
    """Yield what failed in a study and was part of nothing that ran, by this space's names."""
    if not ((study := _study(source)) and (setup := study.setup) and setup.calibration):
        return
    old = through_config_file(restore_space(setup.space), setup.calibration.stack.facts)
    probes = [p for p in admissible(study.probes, setup.calibration) if p.flags and p.phase != "screen"]
    ran = [probe.flags.items() for probe in probes if probe.cost]
    failed = (p for p in probes if p.outcome in FAILED and not (p.work and p.work.differs))
    for probe in {frozenset(p.flags.items()): p for p in failed}.values():
        preset = Preset(old.settings(probe.flags, {}), stack={"facts": setup.calibration.stack.facts})
        config = flags_in(preset, space)
        if len(config) == len(probe.flags) and not any(probe.flags.items() <= flags for flags in ran):
            gib = (setup.calibration.stack.gpu_memory_gib or 0) * (probe.outcome == "oom")
            yield Failure(config, f"failed in {Path(source).name} ({probe.outcome})", gib)
