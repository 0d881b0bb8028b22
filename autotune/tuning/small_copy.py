"""Whether a study has a small copy of its job, and which of its flags can be screened on that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from autotune.errors import InputError
from autotune.flags.arguments import name_of
from autotune.flags.bind import bound_key
from autotune.flags.conditions import facts_of
from autotune.flags.copy_section import described_copy, keys_of
from autotune.flags.layouts import in_layout
from autotune.flags.space import Space
from autotune.probe.small_copy.frameworks import copy_of
from autotune.probe.small_copy.job import Job, NoCopy
from autotune.records.config import Dimension, Domain, Settings
from autotune.records.probe import Probe
from autotune.records.small_copy import SmallCopy
from autotune.records.study import Setup
from autotune.records.work import batch_like


def with_copy(setup: Setup, space: Space) -> Setup:
    """Return the setup with its job's small copy, or with the reason that there is none."""
    try:
        return replace(setup, small_copy=_copy(setup, space), no_copy="")
    except (NoCopy, InputError) as error:
        return replace(setup, small_copy=None, no_copy=str(error).rstrip("."))


def _copy(setup: Setup, space: Space) -> SmallCopy:
    request, seen, command = setup.request, setup.calibration, setup.workload.command
    if not request.screening:
        raise NoCopy("--no-screening was given")
    if request.probe_args:
        raise NoCopy("--probe-args makes the probes cheaper in its place")
    if request.objective != "step-time":
        raise NoCopy(f"only step time is screened, and the objective is {request.objective}")
    settled = space.settings(setup.layout or {}, setup.baseline_env)
    if section := space.small_copy:
        copy = described_copy(section, [bound_key(key, command) for key in keys_of(section)])
        return replace(copy, settings=settled.followed_by(copy.settings))
    stack = seen.stack if seen else replace(setup.machine, facts=setup.machine.facts | setup.workload.facts)
    stack = replace(stack, facts=stack.facts | request.facts)
    facts = facts_of(in_layout(stack, space, setup.layout) if setup.layout else stack)
    return copy_of(Job(facts, command, seen.argv if seen else None, settled, has_run=bool(seen)))


def with_screening(domain: Domain, setup: Setup, space: Space) -> Domain:
    """Return the domain with whether it has a copy, on which no flag may change what makes it one."""
    if not (copy := setup.small_copy) or setup.no_copy or domain.layouts or not setup.request.screening:
        return domain
    taken = set(_targets(copy.settings))

    def marked(dimension: Dimension) -> Dimension:
        others = (value for value in dimension.values if value != dimension.baseline)
        each = (space.settings({dimension.name: value}, {}) for value in others)
        clashes = any(taken.intersection(_targets(s)) or (copy.changes_batch and batch_like(s)) for s in each)
        return replace(dimension, is_screened=False) if clashes else dimension

    return replace(domain, dimensions=tuple(map(marked, domain.dimensions)), has_copy=True)


def as_judged(probe: Probe, setup: Setup) -> Probe:
    """Return a probe of the copy without the settled layout's flags, which are part of the copy itself."""
    if probe.phase != "screen" or not setup.layout:
        return probe
    return replace(probe, flags={k: v for k, v in probe.flags.items() if k not in setup.layout})


def beside(probe: Probe, probes: Sequence[Probe], setup: Setup) -> list[Probe]:
    """Return the probes that a probe is judged among: the copy's for the copy, and else the real job's."""
    return [as_judged(p, setup) for p in probes if (p.phase == "screen") == (probe.phase == "screen")]


def _targets(settings: Settings) -> Iterator[str]:
    """Yield the variables, options and keys that some settings change."""
    yield from (*settings.env, *settings.unset)
    words = (*settings.args, *(word for words in settings.remove_args for word in words.split()))
    yield from (name_of(word) for word in words if word.startswith("--") or "=" in word)
    yield from (f"{file}:{key.lstrip('+')}" for file, keys in settings.files.items() for key in keys)
