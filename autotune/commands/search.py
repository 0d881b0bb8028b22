"""A whole search: opens or continues its study, runs the loop, and writes the answer."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from autotune import files
from autotune.commands.reporting import keep_real_run
from autotune.commands.so_far import ways_on
from autotune.errors import InputError, Interrupted
from autotune.flags.load import load_space, restore_space, space_differences
from autotune.flags.narrow import Narrowed
from autotune.flags.space import Space
from autotune.masking import MASK, mask_command
from autotune.presets.load import load_preset
from autotune.presets.save import preset_yaml
from autotune.records import units
from autotune.records.history import counted
from autotune.records.study import Budget, Request, Setup
from autotune.report import messages
from autotune.report.page import render_html
from autotune.report.progress import Progress
from autotune.report.work_notes import before_launching
from autotune.search.goal import Goal
from autotune.study.store import LiveStudy, Study
from autotune.tuning import identity
from autotune.tuning.budget import in_force
from autotune.tuning.loop import Loop
from autotune.tuning.result import Result, result_of
from autotune.tuning.session import Session, open_session
from autotune.tuning.setup import check_request, narrow_for
from autotune.tuning.warm_start import space_for, with_warm_starts

_LEAST_CONFIRMATION = 4


def search(
    request: Request,
    folder: Path | None,
    progress: Progress,
    invocation: Sequence[str] = (),
    sampler: Any = None,
) -> Result:
    """Start a study, or continue the one in `folder`. A `sampler` object takes the place of the named one."""
    check_request(request)
    folder = folder or identity.default_folder(request)
    is_begun = (folder / "study.json").is_file() and (begun := Study.open(folder).setup) and begun.calibration
    space = space_for(
        replace(request, warm_starts=()) if is_begun else request
    )  # it outlives its warm starts
    with Study.acquire(folder, request.storage) as study:
        old = study.setup
        if old and old.calibration:
            stored = restore_space(old.space)
            if not _same_files(old, request) and (differences := space_differences(stored, space)):
                raise InputError(messages.changed(study.folder, differences))
            space = stored
        return _run(study, request, space, progress, invocation, sampler)


def resume(folder: Path, given: Request, progress: Progress) -> Result:
    """Repeat the stored search, from the folder in which it was started, with the few options `given`."""
    if given.storage:
        Study.restore(folder, given.storage)
    old = Study.open(folder).setup
    assert old is not None
    folder = folder if old.cwd == os.getcwd() else folder.absolute()
    if any(MASK in word for word in (*old.request.command, *old.request.probe_args)):
        raise InputError(
            f"The command of {folder} holds a secret, which was not stored. Repeat the search command."
        )
    if not old.space:
        raise InputError(f"{folder} holds a verification, not a search. Repeat the verify command instead.")
    request = replace(
        old.request,
        budget=given.budget,
        job_steps=given.job_steps,
        gpu_price=given.gpu_price,
        ray_address=given.ray_address or old.request.ray_address,
        storage=given.storage or old.request.storage,
        screening=old.request.screening and given.screening,
        allow_writes=tuple(dict.fromkeys((*old.request.allow_writes, *given.allow_writes))),
    )
    with contextlib.ExitStack() as cleanup:
        if os.path.isdir(old.cwd):
            cleanup.callback(os.chdir, os.getcwd())
            os.chdir(old.cwd)
        space = restore_space(old.space)
        if not _same_files(old, request) and (
            changes := space_differences(space, load_space(request.spaces))
        ):
            raise InputError(messages.changed(folder, changes))
        study = cleanup.enter_context(Study.acquire(folder, given.storage))
        return _run(study, request, space, progress, old.invocation)


def _same_files(old: Setup, request: Request) -> bool:
    """Return whether the space files are unchanged. Then the stored space stands, whatever the catalogue."""
    now = identity.digests(request.spaces, os.getcwd())
    return request.spaces == old.request.spaces and all(old.digests.get(path) == now[path] for path in now)


def _run(
    study: LiveStudy,
    request: Request,
    space: Space,
    progress: Progress,
    invocation: Sequence[str],
    sampler: Any = None,
) -> Result:
    keep_real_run(study, request)
    old = study.setup
    if old:
        request = replace(request, job_steps=old.request.job_steps, gpu_price=old.request.gpu_price)
        given = {name: total for name, total in asdict(request.budget).items() if total is not None}
        request = replace(request, budget=replace(old.request.budget, **given))
    goal = Goal(sampler=sampler or request.sampler)
    interruption = None

    def narrow(setup: Setup) -> Narrowed:
        return narrow_for(setup, space, study.probes, study.enqueued)

    with open_session(study, request, space, narrow, goal, progress) as session:
        if old and old.request.warm_starts == request.warm_starts:
            session.setup = replace(session.setup, priors=old.priors, failures=old.failures)
        else:
            session.setup = with_warm_starts(session.setup, space)
        session.setup = replace(session.setup, invocation=mask_command(invocation))
        if old and old.calibration:
            session.setup = _continued(study, old, session.setup, progress)
            session.set_domain()
        budget = messages.budget_line(in_force(request.budget, on_cpu=session.setup.is_on_cpu))
        done = f", {units.counted(len(counted(study.probes)), 'probe')} done" if study.probes else ""
        progress.note(f"Study: {study.folder}{done}. Budget: {budget}.")
        for warning in before_launching(session.setup, space):
            progress.warn(warning)
        if old and old.state == "finished" and not _extend(session, old):
            result = result_of(session)
            if study.preset_path.exists() and request.min_gain == old.request.min_gain:  # it may be edited
                return replace(result, preset=load_preset(study.preset_path))
            session.setup = replace(session.setup, request=replace(old.request, min_gain=request.min_gain))
            return _publish(session, result)
        try:
            Loop(session).run()
        except Interrupted as error:
            interruption = error
    if interruption:  # the model is fitted only once the executor has let go of the GPUs
        interruption.args = ("\n".join([f"{interruption} No finished probe is lost.", *ways_on(study)]),)
        raise interruption
    return _publish(session, result_of(session))


def _continued(study: LiveStudy, old: Setup, new: Setup, progress: Progress) -> Setup:
    if differences := list(identity.differences(old, new)):
        raise InputError(messages.changed(study.folder, differences))
    for script in identity.scripts_in(new.request.command):
        if old.digests.get(script) not in (None, new.digests.get(script)):
            progress.warn(
                f"{script} has been edited since the last probe. If that changed its speed, start anew."
            )
    workload = old.workload if old.request.command == new.request.command else new.workload
    return replace(
        new,
        workload=workload,
        calibration=old.calibration,
        launches=old.launches,
        layout=old.layout,
        layout_count=old.layout_count,
        forecasts=old.forecasts,
        small_copy=old.small_copy,
        no_copy=old.no_copy,
        copy_calibration=old.copy_calibration,
        round=old.round,
        state=old.state,
        stopped_at=old.stopped_at,
    )


def _extend(session: Session, old: Setup) -> bool:
    """Open a new round of a finished study, if its budget has grown enough to confirm afresh."""
    study, progress, on_cpu = session.study, session.progress, old.is_on_cpu
    before, now = (asdict(in_force(setup.request.budget, on_cpu)) for setup in (old, session.setup))
    if old.stopped_at is not None:
        if now == before:
            progress.note("This study was stopped, and is finished. Any other budget extends it.")
            return False
    elif not any(
        total is not None and (now[name] is None or now[name] > total) for name, total in before.items()
    ):
        progress.note("This study is finished. A larger budget extends it.")
        return False
    confirmed = study.preset_path.exists() and load_preset(study.preset_path).verdict == "improved"
    reopened = replace(session, setup=replace(session.setup, round=old.round + 1, stopped_at=None))
    if (left := Loop(reopened).balance().forecast(session.setup)) < (
        needed := _LEAST_CONFIRMATION if confirmed else 1
    ):
        progress.warn(
            f"{messages.budget_line(Budget(**now))} leaves room for {units.counted(left, 'more probe')}, and "
            f"going on takes {needed}. The result stands as it was."
        )
        return False
    if study.preset_path.exists():
        files.write_text(study.folder / f"preset-round-{old.round}.yaml", files.read_text(study.preset_path))
    study.forget_stop()
    session.setup = reopened.setup
    return True


def _publish(session: Session, result: Result) -> Result:
    study = session.study
    files.write_text(study.preset_path, preset_yaml(result.preset))
    session.save(state="finished")
    page = render_html(session.setup, study.probes, result.preset, study.folder, result.settle_with)
    files.write_text(study.report_path, page)
    return result
