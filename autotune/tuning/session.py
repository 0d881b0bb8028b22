"""The start-up that `search`, `check` and `verify` share, and the state that their loop works on."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autotune.errors import InputError
from autotune.evidence.verdict import Standard
from autotune.executors.base import Executor
from autotune.executors.local import LocalExecutor
from autotune.flags.config_route import through_config_file
from autotune.flags.narrow import Narrowed
from autotune.flags.space import Space
from autotune.masking import mask
from autotune.records.config import Config, Domain, Flags
from autotune.records.forecast import Forecast
from autotune.records.launch import Slot
from autotune.records.probe import Probe
from autotune.records.study import Calibration, Request, Setup
from autotune.report import messages
from autotune.report.progress import Progress
from autotune.search.goal import Goal
from autotune.search.planner import Planner
from autotune.study.store import LiveStudy, Study
from autotune.tuning.setup import described_stack, new_setup, traced, uses_ray, workload_for
from autotune.tuning.small_copy import with_copy


@dataclass
class Session:
    """One command's work on a study. `request` and `command` hold the secrets that `setup` masks."""

    study: LiveStudy
    executor: Executor
    flags: Flags
    narrow: Callable[[Setup], Narrowed]
    request: Request
    command: Sequence[str]
    setup: Setup
    goal: Goal
    progress: Progress
    first_probe: int
    domain: Domain = field(default_factory=lambda: Domain(()))
    _warned: set[str] = field(default_factory=set)

    @property
    def new_probes(self) -> list[Probe]:
        return self.study.probes[self.first_probe :]

    @property
    def planner(self) -> Planner:
        return planner_for(self.setup, self.study.probes, self.domain, self.goal)

    def save(self, **changes: Any) -> None:
        self.setup = replace(self.setup, **changes)
        self.study.save(self.setup)

    def calibrated(self, calibration: Calibration, announce: bool) -> None:
        """Store a calibration, and search only the flags that can matter to the job that it saw."""
        self.setup = replace(self.setup, calibration=calibration)
        narrowed = self.set_domain()
        if announce and self.goal.mode != "check":  # which tells all this in its own words
            messages.after_calibration(self.setup, narrowed, self.progress, self.goal.mode == "search")
        self.save()

    def set_domain(self) -> Narrowed:
        if isinstance(self.flags, Space) and self.setup.calibration:
            self.flags = through_config_file(self.flags, self.setup.calibration.stack.facts)
            # The copy follows the job's facts and its layout, until it has been launched.
            if self.goal.mode == "search" and all(probe.phase != "screen" for probe in self.study.probes):
                self.setup = with_copy(self.setup, self.flags)
        narrowed = self.narrow(self.setup)
        self.domain, unapplied = without_unapplied(narrowed.domain, self.study.probes)
        searched = tuple(dimension.name for dimension in self.domain.dimensions)
        self.setup = replace(
            self.setup,
            searched=searched,
            dropped=narrowed.dropped | unapplied,
            too_small=narrowed.too_small,
            left_out=narrowed.left_out,
            layout_count=len(self.domain.layouts) or self.setup.layout_count,
        )
        self.goal = replace(
            self.goal, candidate={k: v for k, v in self.goal.candidate.items() if k in searched}
        )
        return narrowed

    def keep_forecast(self, flags: Config) -> None:
        """Store what the formulas expect of a layout that is about to be launched, and of the job's own."""
        kept = self.setup.forecasts
        if flags in self.domain.layouts and all(forecast.flags != flags for forecast in kept):
            self.save(forecasts=(*(kept or [Forecast.of(self.domain, {})]), Forecast.of(self.domain, flags)))

    def set_aside(self, slot: Slot, reason: str) -> bool:
        """Stop using a slot. Return False if there is nowhere else to run."""
        if not self.executor.set_aside(slot):
            return False
        self.progress.warn(f"Setting {', '.join(slot.nodes)} aside: {reason}")
        self.save(set_aside=self.setup.set_aside | {slot.name: reason})
        return True

    def warn_once(self, text: str, kind: str = "") -> None:
        """Warn, unless this text or another of its `kind` has been shown."""
        if (kind or text) not in self._warned:
            self._warned.add(kind or text)
            self.progress.warn(text)


@contextlib.contextmanager
def open_session(
    study: LiveStudy,
    request: Request,
    flags: Flags,
    narrow: Callable[[Setup], Narrowed],
    goal: Goal,
    progress: Progress,
) -> Iterator[Session]:
    """Start the executor, and describe the job as it would run there."""
    is_a_studys = request.stack and Path(request.stack, "study.json").is_file()  # as `verify STUDY` gives it
    described = described_stack(request, Study.open(str(request.stack)).setup if is_a_studys else study.setup)
    shares, trace_notes = traced(request, study.setup)
    with contextlib.closing(_open_executor(request)) as executor:
        machine, inherited = executor.describe(flags.watched())
        workload = workload_for(request, machine)
        setup = new_setup(request, workload, flags if isinstance(flags, Space) else None, machine, inherited)
        setup = replace(setup, traced=shares, described=described)
        # A proxy, and a framework's overrides, stay as the study began with them.
        old = study.setup if study.setup and study.setup.calibration else None
        if old and (request.model or (old.request.command == request.command)):
            workload = old.workload
        for note in map(mask, (*workload.notes, *trace_notes)):
            progress.note(note)
        yield Session(
            study,
            executor,
            flags,
            narrow,
            request,
            workload.command,
            setup,
            goal,
            progress,
            len(study.probes),
        )


def planner_for(setup: Setup, probes: Sequence[Probe], domain: Domain, goal: Goal) -> Planner:
    """Return the planner of a stored study. Nothing else decides the standard that it is held to."""
    goal = replace(
        goal, seed=setup.request.seed, standard=Standard.of(setup), explores=setup.stopped_at is None
    )
    return Planner.of(domain, goal, probes, setup.calibration, setup.round)


def _open_executor(request: Request) -> Executor:
    if not uses_ray(request):
        return LocalExecutor(request)
    try:
        from autotune.executors.ray_cluster import RayExecutor
    except ModuleNotFoundError as error:
        raise InputError(
            f"The Ray executor needs the package {error.name}, which is not installed."
        ) from None
    return RayExecutor(request)


def without_unapplied(domain: Domain, probes: Sequence[Probe]) -> tuple[Domain, dict[str, str]]:
    """Return the domain less the flags that did not take effect or alter learning, and the reason for each.

    A recipe that fills in unset variables defeats only "unset", so that alone is taken away. A flag
    that did not take effect on the small copy is left to the real job.
    """
    dimensions = {dimension.name: dimension for dimension in domain.dimensions}
    dropped = {}
    for probe in probes:
        for name in probe.left_out.keys() & dimensions.keys():
            del dimensions[name]
            dropped[name] = probe.left_out[name]
        for name in probe.unapplied.keys() & dimensions.keys():
            rest = tuple(value for value in dimensions[name].values if value is not None)
            if probe.phase == "screen":
                dimensions[name] = replace(dimensions[name], is_screened=False)
            elif probe.flags.get(name) is None and len(rest) > 1:
                dimensions[name] = replace(dimensions[name], values=rest)
            else:
                del dimensions[name]
                dropped[name] = f"not applied in probe {probe.number}: {probe.unapplied[name]}"
    return replace(domain, dimensions=tuple(dimensions.values())), dropped
