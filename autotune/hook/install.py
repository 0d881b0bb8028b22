"""Starts the hook in a Python process of a probe."""

from __future__ import annotations

import atexit
import os
import sys

from . import parsers, remote, runtime, torch_settings
from .losses import Losses
from .reporter import Reporter, launcher_rank

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


_MOST_SKIPPED = 100


def install(options: dict[str, Any]) -> None:
    if "put_back" in options:
        from . import put_back

        put_back.install(options["put_back"])
    reporter = Reporter(options["folder"], options["watched"])
    reported: set[str] = set()

    def skipped(target: str) -> None:
        if target not in reported and len(reported) < _MOST_SKIPPED:
            reported.add(target)
            reporter.send("guard", skipped=target)

    probe_dir = options.get("probe_dir") or os.environ.get("AUTOTUNE_PROBE_DIR")
    remote.install(skipped, lambda target: reporter.send("guard", refused=target), probe_dir)
    steps = runtime.steps()
    timer = profiler = None
    learning: Any = None
    losses = Losses(steps)

    def before_first_update(loss: Any) -> None:
        losses.keep(loss)
        if learning and not steps.capturing:
            learning.before_backward()

    def after_step() -> None:
        nonlocal timer
        try:
            if learning:
                learning.after_step()
            if timer is None:
                from .timing import StepTimer  # most processes of a job never step

                timer = StepTimer(reporter, steps, losses, options)
            timer.after_step(profiler)
        except Exception as error:  # the job can still be timed by its log
            print(f"autotune: the hook gave up: {error!r}", file=sys.stderr)
            steps.listeners[steps.listeners.index(after_step)] = lambda: None
            steps.before_backward = lambda loss: None

    def prepare_to_profile(torch: Any) -> None:
        nonlocal profiler
        try:
            from .profiling import Profiler

            plan = dict(options["profile"], launched_at=options["staged_at"], meeting=options.get("meeting"))
            profiler = Profiler(reporter, plan, torch)
        except Exception:  # not a torch that can profile, so the job is only timed
            return
        if learning:
            profiler.after_timed_steps = learning.after_timed_steps
        reporter.send("will_profile")

    def watch_learning(torch: Any) -> None:
        nonlocal learning
        try:
            from .learning import LearningWatch

            learning = LearningWatch(torch, reporter, steps, options["learning"] == "test")
        except Exception:  # what the job learns from then stays unproven
            return

    def watch_job(torch: Any) -> None:
        from .job_facts import watch

        if hasattr(torch, "utils"):
            watch(torch)
        if hasattr(torch, "_TorchCompileInductorWrapper"):
            from . import compiles

            compiles.watch(torch, reporter, options["python"], options.get("inductor", ()))

    if options.get("constants"):
        _set_constants(options["constants"], reporter)
    if "copy" in options:
        from . import shrinking

        shrinking.install(options["copy"])
    steps.before_backward = before_first_update
    runtime.with_torch(watch_job)
    parsers.watch()
    if "learning" in options:  # before our own settings, so that it sees each loader as they leave it
        runtime.with_torch(watch_learning)
    if options.get("lookups"):
        from .lookups import follow_lookups

        follow_lookups(options["lookups"], lambda name: reporter.send("lookup", name=name))
    if "profile" in options:
        runtime.with_torch(prepare_to_profile)
    steps.listeners.append(after_step)  # first, so that a collection falls into the next step
    runtime.apply(options["python"])
    torch_settings.apply(options["python"])
    # Makes the losses of an unseeded job comparable. A job that seeds itself does so later, and wins.
    runtime.with_torch(lambda torch: torch.manual_seed(launcher_rank()))
    reporter.send_settings()
    reporter.follow_environment()
    atexit.register(reporter.send_exit)


def _set_constants(files: list[dict[str, Any]], reporter: Reporter) -> None:
    from .constants import set_constants

    def loaded(name: str) -> None:
        reporter.send("applied", faults={name: ""}, facts={})

    set_constants(files, loaded)
    for file in files:
        if file["is_copied"]:  # the job may read it as text, which is not seen
            loaded(file["name"])
