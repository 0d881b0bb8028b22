"""A whole search: opens or continues its study, runs the loop, and writes the answer."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from autotune import files
from autotune.errors import InputError, Interrupted
from autotune.flags.loading import load_space, restore_space, space_differences
from autotune.flags.space import Space
from autotune.masking import MASK
from autotune.presets.reading import load_preset
from autotune.presets.writing import preset_yaml
from autotune.probe.processes import kill_strays
from autotune.probe.staging import ProbePaths
from autotune.records import units
from autotune.records.preset import Preset
from autotune.records.study import Budget, Request, Setup
from autotune.report.page import render_html
from autotune.search.planner import Goal
from autotune.study.store import LiveStudy, Study
from autotune.tuning import briefing, identity, opening
from autotune.tuning.answer import Answer, answer_of
from autotune.tuning.bench import Bench
from autotune.tuning.ledger import counted, in_force
from autotune.tuning.loop import Loop
from autotune.tuning.progress import Progress

_LEAST_CONFIRMATION = 4


@dataclass(frozen=True)
class Result:
    folder: Path
    preset: Preset
    settle_with: str | None
    """The budget options with which `resume` should settle an unconfirmed result."""


def search(
    request: Request, folder: Path | None, progress: Progress, invocation: Sequence[str] = ()
) -> Result:
    """Starts a study, or continues the one in `folder`."""
    opening.check_request(request)
    space = load_space(request.spaces)
    with Study.acquire(folder or identity.default_folder(request), request.storage) as study:
        old = study.setup
        if old and old.survey:
            stored = restore_space(old.space)
            if not _same_files(old, request) and (differences := space_differences(stored, space)):
                raise InputError(briefing.changed(study.folder, differences))
            space = stored
        return _run(study, request, space, progress, invocation)


def resume(
    folder: Path,
    budget: Budget,
    progress: Progress,
    ray_address: str | None = None,
    allow_writes: Sequence[str] = (),
) -> Result:
    """Repeats the stored search, from the folder in which it was started."""
    folder = folder.absolute() if not _started_here(folder) else folder
    old = Study.open(folder).setup
    assert old is not None
    if any(MASK in word for word in (*old.request.command, *old.request.probe_args)):
        raise InputError(
            f"The command of {folder} holds a secret, which was not stored. Repeat the search command."
        )
    if not old.space:
        raise InputError(f"{folder} holds a verification, not a search. Repeat the verify command instead.")
    request = replace(
        old.request,
        budget=budget,
        ray_address=ray_address or old.request.ray_address,
        allow_writes=tuple(dict.fromkeys((*old.request.allow_writes, *allow_writes))),
    )
    with contextlib.ExitStack() as cleanup:
        if os.path.isdir(old.cwd):
            cleanup.callback(os.chdir, os.getcwd())
            os.chdir(old.cwd)
        space = restore_space(old.space)
        if not _same_files(old, request) and (
            changes := space_differences(space, load_space(request.spaces))
        ):
            raise InputError(briefing.changed(folder, changes))
        return _run(cleanup.enter_context(Study.acquire(folder)), request, space, progress, old.invocation)


def _started_here(folder: Path) -> bool:
    setup = Study.open(folder).setup
    return setup is not None and setup.cwd == os.getcwd()


def _same_files(old: Setup, request: Request) -> bool:
    """Then the stored space stands, even if a later release has changed the catalogue."""
    now = identity.digests(request.spaces, os.getcwd())
    return request.spaces == old.request.spaces and all(old.digests.get(path) == now[path] for path in now)


def _run(
    study: LiveStudy, request: Request, space: Space, progress: Progress, invocation: Sequence[str]
) -> Result:
    old = study.setup
    if old:
        given = {name: total for name, total in asdict(request.budget).items() if total is not None}
        request = replace(request, budget=replace(old.request.budget, **given))
        _clear_strays(study)
    is_known = old and old.request.warm_starts == request.warm_starts
    priors = old.priors if old and is_known else opening.warm_starts(request.warm_starts, space)
    with contextlib.closing(opening.open_executor(request)) as executor:
        machine, inherited = executor.describe(space.watched())
        workload = opening.workload_for(request, machine)
        setup = replace(
            opening.new_setup(request, workload, space, machine, inherited, invocation), priors=priors
        )
        if old and old.survey:
            setup = _continued(study, old, setup, progress)
            workload = setup.workload if request.model else workload
        for note in setup.workload.notes:
            progress.note(note)
        budget = briefing.budget_line(in_force(request.budget, on_cpu=machine.device == "cpu"))
        done = f", {units.counted(len(counted(study.probes)), 'probe')} done" if study.probes else ""
        progress.note(f"Study: {study.folder}{done}. Budget: {budget}.")

        bench = Bench(space, workload.command, request.probe_args)
        narrow = partial(opening.narrow_for, space=space)
        loop = Loop(study, setup, executor, bench, narrow, Goal(request.seed, request.min_gain), progress)
        if old and old.state == "finished" and not _extend(study, old, loop, progress):
            answer = answer_of(loop, study.probes, space)
            if study.preset_path.exists() and request.min_gain == old.request.min_gain:  # it may be edited
                return Result(study.folder, load_preset(study.preset_path), answer.settle_with)
            kept = replace(loop.setup, request=replace(old.request, min_gain=request.min_gain))
            return _publish(study, kept, answer)
        try:
            loop.run()
        except Interrupted as error:
            error.args = (
                f"{error} No finished probe is lost. Continue with: autotune resume {study.folder}",
            )
            raise
    return _publish(study, loop.setup, answer_of(loop, study.probes, space))


def _continued(study: LiveStudy, old: Setup, new: Setup, progress: Progress) -> Setup:
    if differences := list(identity.differences(old, new)):
        raise InputError(briefing.changed(study.folder, differences))
    for script in identity.scripts_in(new.request.command):
        if old.digests.get(script) not in (None, new.digests.get(script)):
            progress.warn(
                f"{script} has been edited since the last probe. If that changed its speed, start anew."
            )
    workload = old.workload if new.request.model else new.workload  # a proxy is fixed for the study
    return replace(new, workload=workload, survey=old.survey, round=old.round, state=old.state)


def _extend(study: LiveStudy, old: Setup, loop: Loop, progress: Progress) -> bool:
    """Opens a new round of a finished study, if its budget has grown enough to confirm afresh."""
    on_cpu = old.machine.device == "cpu"
    before, now = (asdict(in_force(setup.request.budget, on_cpu)) for setup in (old, loop.setup))
    if not any(
        total is not None and (now[name] is None or now[name] > total) for name, total in before.items()
    ):
        progress.note("This study is finished. A larger budget extends it.")
        return False
    confirmed = study.preset_path.exists() and load_preset(study.preset_path).verdict == "improved"
    if (left := loop.launches_left()) < (needed := _LEAST_CONFIRMATION if confirmed else 1):
        progress.warn(
            f"{briefing.budget_line(Budget(**now))} leaves room for {units.counted(left, 'more probe')}, and "
            f"going on takes {needed}. The result stands as it was."
        )
        return False
    if study.preset_path.exists():
        files.write_text(study.folder / f"preset-round-{old.round}.yaml", files.read_text(study.preset_path))
    loop.setup = replace(loop.setup, round=old.round + 1)
    return True


def _clear_strays(study: LiveStudy) -> None:
    """A kill that took the supervisor too can leave ranks that still hold their GPUs."""
    for probe in study.probes:
        paths = ProbePaths(study.probe_folder(probe.number).resolve())
        if probe.outcome == "interrupted" and paths.hook.exists():
            kill_strays(str(paths.work))


def _publish(study: LiveStudy, setup: Setup, answer: Answer) -> Result:
    setup = replace(setup, state="finished")
    files.write_text(study.preset_path, preset_yaml(answer.preset))
    study.save(setup)
    files.write_text(study.report_path, render_html(setup, study.probes, answer.preset))
    return Result(study.folder, answer.preset, answer.settle_with)
