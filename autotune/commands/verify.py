"""A preset against the job without it: the confirmation alone, beside the launches that first gave it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Literal

from autotune.commands.scratch import scratch_study
from autotune.errors import AutotuneError, InputError, Interrupted
from autotune.evidence.slowdown import is_slower, slowdown, step_times
from autotune.masking import MASK, mask
from autotune.measure.work import other_work
from autotune.options import request_of
from autotune.presets.load import load_preset
from autotune.probe.machine import stack_differences
from autotune.records.config import Config, Settings
from autotune.records.preset import Evidence, Preset, Ratio
from autotune.records.probe import Probe
from autotune.records.study import Budget, Request, Setup
from autotune.report.progress import Progress
from autotune.search.goal import Goal
from autotune.study.store import Study
from autotune.tuning import identity
from autotune.tuning.result import result_of
from autotune.tuning.session import open_session
from autotune.tuning.setup import check_request
from autotune.tuning.verifying.before import values_backed_up, values_stored
from autotune.tuning.verifying.loop import VerifyingLoop
from autotune.tuning.verifying.sides import Sides

Status = Literal["confirmed", "unchanged", "no_gain", "slower", "could_not_tell", "could_not_run"]
EXIT_CODES: dict[Status, int] = {
    "could_not_run": 2,
    "no_gain": 1,
    "slower": 4,
    "could_not_tell": 3,
    "confirmed": 0,
    "unchanged": 0,
}
"""Of several verifications, the one whose status comes first here gives the exit code."""
DEFAULT_PROBES = 15
MAX_SLOWDOWN = "2%"
_HOW_IT_RAN = ("framework", "step_regex", "facts", "steps", "timeout_s", "caches", "nodes", "gpus_per_node")
_OTHER_WORK = 0.1
_DOES_HARM = 0.99


@dataclass(frozen=True)
class Verification:
    measured: Preset
    """Its verdict and evidence are today's. It has no verdict if no two sides were compared."""
    dead: dict[str, str] = field(default_factory=dict)
    """Lines of the preset that do nothing now, each with its reason."""
    changes: list[str] = field(default_factory=list)
    """How the stack differs from the one that the preset was found on."""
    original: Evidence | None = None
    """The evidence that the preset came with."""
    put_back: Config = field(default_factory=dict)
    """The lines that the job has, each with the value that the baseline was given."""
    step_time_s: float | None = None
    """Today's, with the preset."""
    original_step_time_s: float | None = None
    slowdown: Ratio | None = None
    """Today's step time over the original one, for the same work."""
    is_slower: bool = False
    unseen: list[str] = field(default_factory=list)
    """If no gain was seen, the lines that the baseline may have had too, since it showed no value."""
    source: str = ""
    error: str = ""
    """Why it could not run."""

    @property
    def status(self) -> Status:
        verdict = self.measured.verdict
        if self.error:
            return "could_not_run"
        if verdict == "no_gain":
            return "no_gain"
        if self.is_slower:
            return "slower"
        if verdict is None:
            return "unchanged" if self.slowdown and self.slowdown.interval else "could_not_tell"
        return "confirmed" if verdict == "improved" else "could_not_tell"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    def as_data(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        now, then = self.measured.evidence or Evidence(), self.original or Evidence()
        return {
            "source": self.source,
            "status": self.status,
            "verdict": self.measured.verdict,
            "speedup": now.speedup,
            "interval": now.interval,
            "pairs": now.pairs,
            "original_speedup": then.speedup,
            "original_interval": then.interval,
            "step_time_s": self.step_time_s,
            "original_step_time_s": self.original_step_time_s,
            "slowdown": self.slowdown and self.slowdown.estimate,
            "slowdown_interval": self.slowdown and self.slowdown.interval,
            "is_slower": self.is_slower,
            "changes": self.changes,
            "put_back": self.put_back,
            "dead": self.dead,
            "unseen": self.unseen,
            "caveats": now.caveats,
            "probes": now.probes,
            "gpu_hours": now.gpu_hours,
            "error": self.error or None,
            "exit_code": self.exit_code,
        }


@dataclass(frozen=True)
class Asked:
    """What was given beside the presets."""

    command: Sequence[str] | None
    options: dict[str, Any]
    max_slowdown: float
    folder: Path | None


def verify_each(
    sources: Sequence[Preset | str | Path], asked: Asked, progress: Progress
) -> Iterator[Verification]:
    """Yield a verification for each source. One that cannot run has an `error`, and the others go on."""
    for number, source in enumerate(sources, 1):
        name, own = _name(source), asked
        if len(sources) > 1:
            progress.note(f"Verifying {name} ({number} of {len(sources)}).")
            own = replace(asked, folder=asked.folder and asked.folder / f"{number}-{Path(name).name}")
        try:
            yield verify(source, own, progress)
        except Interrupted:
            raise
        except (AutotuneError, OSError) as error:
            yield Verification(Preset(Settings()), source=name, error=mask(str(error)))


def verify(source: Preset | str | Path, asked: Asked, progress: Progress) -> Verification:
    preset = source if isinstance(source, Preset) else load_preset(source)
    objective = asked.options.get("objective") or (preset.evidence and preset.evidence.objective)
    request = request_of(asked.command, asked.options | {"objective": objective})
    if request.job_steps and request.objective != "job-time":
        raise InputError(
            "In verify, --job-steps belongs with --objective job-time. "
            "`autotune report STUDY --job-steps N` counts what a preset saves."
        )
    path = None if isinstance(source, Preset) else Path(source).expanduser().absolute()
    study = Study.open(path) if path and (path / "study.json").is_file() else None
    with contextlib.ExitStack() as cleanup:
        folder = asked.folder.absolute() if asked.folder else cleanup.enter_context(scratch_study("verify"))
        if study and study.setup and study.setup.space:
            preset = _with_record(preset, study, study.setup)
            request, place = _as_studied(request, study.folder, study.setup)
            if place != os.getcwd():
                progress.note(f"Running the study's command in {place}.")
                cleanup.callback(os.chdir, os.getcwd())
                os.chdir(place)
        found = _measure(preset, _completed(request, preset), folder, asked.max_slowdown, progress, study)
    return replace(found, source=_name(source))


def _measure(
    preset: Preset, request: Request, folder: Path, margin: float, progress: Progress, tuned: Study | None
) -> Verification:
    preset = replace(preset, before=values_backed_up(preset, request.command) | preset.before)
    sides, then = Sides(preset), preset.evidence or Evidence()
    if not (sides.config or any(then.step_times_s)):
        raise InputError("The preset changes nothing, so there is nothing to verify.")
    check_request(request)
    sides.read_files(request.command)
    with Study.acquire(folder) as study:
        if study.setup:
            raise InputError(f"{folder} already holds a study. Give verify a new folder.")
        with open_session(
            study, request, sides, sides.narrow, Goal("verify", sides.config), progress
        ) as session:
            VerifyingLoop(session, sides).run()
            session.save(state="finished")
    setup, flags, dead = session.setup, session.goal.candidate, sides.dead | session.setup.dropped
    if sides.config and not flags:
        reasons = "; ".join(f"{line}: {reason}" for line, reason in dead.items())
        raise InputError(
            f"The preset changes nothing in this job, so there is nothing to verify ({reasons})."
        )
    if lost := sorted(sides.put_back.keys() & setup.dropped.keys()):
        raise InputError(f"The job has {lost[0]}, and yet it was {setup.dropped[lost[0]]}.")
    if (
        sides.put_back
        and (unlike := next(filter(None, map(other_work, study.probes)), None))
        and not request.goal.per_work
    ):
        raise InputError(
            f"With the preset's settings put back, the job does other work: with them, {unlike}."
        )
    measured = result_of(session).preset
    measured = replace(
        measured, settings=sides.whole(measured.flags), verdict=measured.verdict if flags else None
    )
    are_alike = request.command and _sides_look_alike(measured, study.probes)
    lacking = [name for name in flags if are_alike and name not in sides.put_back]
    unseen = [name for name in lacking if name in sides.hidden]
    measured = _with_doubt(measured, lacking, unseen)
    now = step_times(study.probes, setup, flags)
    scale = _work_scale(then, [p for p in study.probes if p.flags == flags and p.outcome == "ok"])
    alike = [[seconds * scale for seconds in group] for group in now]
    return Verification(
        measured,
        dead,
        _changes(preset, setup, tuned.setup if tuned else None),
        preset.evidence,
        sides.put_back,
        _mean(now),
        _mean(then.step_times_s),
        slowdown(then.step_times_s, alike),
        is_slower(then.step_times_s, alike, margin),
        unseen,
    )


def _sides_look_alike(measured: Preset, probes: Sequence[Probe]) -> bool:
    """Return whether a preset neither gained nor did harm, as if the baseline had had it too."""
    interval = measured.evidence and measured.evidence.interval
    has_failed = any(probe.outcome != "ok" for probe in probes if probe.flags)
    return measured.verdict == "no_gain" and bool(interval and interval[1] > _DOES_HARM) and not has_failed


def _with_doubt(measured: Preset, lacking: Sequence[str], unseen: Sequence[str]) -> Preset:
    """Return a preset that did not gain, with a caveat for the settings that both sides may have had."""
    if not (lacking and (evidence := measured.evidence)):
        return measured
    caveat = (
        f"The job was not seen to have {', '.join(lacking)}. If its code or a config file that nothing names "
        "holds the preset's values, both sides had them."
    )
    evidence = replace(evidence, caveats=(*evidence.caveats, caveat))
    if not unseen:
        return replace(measured, evidence=evidence)
    summary = (
        f"Could not tell: no gain was seen, but nothing shows what the job has for {', '.join(unseen)}. "
        "Give the job its own value as an argument or a key, and verify again."
    )
    return replace(measured, verdict="unconfirmed", evidence=replace(evidence, summary=summary))


def _mean(groups: Sequence[Sequence[float]]) -> float | None:
    return geometric_mean(groups[0]) if groups and groups[0] else None


def _work_scale(then: Evidence, launches: Sequence[Probe]) -> float:
    """Return the work of a step when the job was tuned over today's, or 1 if they are alike or not known.

    A log that has only a rate gives step times on a scale of its own each time, which this takes out too.
    """
    work, seconds = next((p.work for p in reversed(launches) if p.work), None), _mean(then.step_times_s)
    earlier = then.throughput[1] * seconds if then.throughput and seconds else then.work and then.work[1]
    if not (work and earlier) or (work.source, work.unit) != (then.work_source, then.work_unit):
        return 1.0
    ratio = earlier / work.amount
    return ratio if work.source == "rate" or abs(ratio - 1) > _OTHER_WORK else 1.0


def _changes(preset: Preset, setup: Setup, tuned: Setup | None) -> list[str]:
    """Return how the stack has changed, as the ranks saw it or, where they saw nothing, as the tuner did."""
    now = asdict(setup.calibration.stack) if setup.calibration else {}
    if tuned and not now.get("python"):
        return stack_differences(asdict(tuned.machine), asdict(setup.machine))
    old, new = (
        dict(
            pair.split("=", 1) for pair in stack.get("facts", {}).get("libraries", "").split() if "=" in pair
        )
        for stack in (preset.stack, now)
    )
    libraries = (name for name in old if new.get(name, old[name]) != old[name])
    return [
        *stack_differences(preset.stack, now),
        *(f"{n} was {old[n]} and is now {new[n]}" for n in libraries),
    ]


def _name(source: Preset | str | Path) -> str:
    return "preset" if isinstance(source, Preset) else str(source)


def _with_record(preset: Preset, study: Study, setup: Setup) -> Preset:
    """Return a study's preset with what an earlier release did not write into it."""
    evidence = preset.evidence
    if evidence and not evidence.step_times_s:
        evidence = replace(evidence, step_times_s=step_times(study.probes, setup, preset.flags))
    return replace(preset, evidence=evidence, before=values_stored(preset, setup) | preset.before)


def _as_studied(request: Request, folder: Path, setup: Setup) -> tuple[Request, str]:
    """Return the request with what it leaves open about the job taken from a study, and the job's folder."""
    stored, blank, place = setup.request, Request(), os.getcwd()
    if request.model or not stored.command:
        return request, place
    is_own = folder.stat().st_uid == os.geteuid()  # another's study must not run a command or open a folder
    names = [*_HOW_IT_RAN, *["allow_writes"] * is_own, *["job_steps"] * (request.objective == "job-time")]
    if is_own and not request.command and not any(MASK in word for word in stored.command):
        names, place = [*names, "command"], _jobs_folder(folder.resolve(), setup)
    if setup.described and not request.stack:
        request = replace(request, stack=str(folder))
    elif request.stack and os.path.exists(request.stack):
        request = replace(request, stack=os.path.abspath(request.stack))
    left_open = (name for name in names if getattr(request, name) == getattr(blank, name))
    return replace(request, **{name: getattr(stored, name) for name in left_open}), place


def _jobs_folder(study: Path, setup: Setup) -> str:
    """Return where a study's command runs: where it began, unless it has moved along with the job's files."""
    own = [word for word in identity.scripts_in(setup.request.command) if word in setup.digests]
    if own and not any(map(os.path.isabs, own)) and not study.is_relative_to(setup.cwd):
        for parent in study.parents:
            if all((parent / word).is_file() for word in own):
                return str(parent)
    if not os.path.isdir(setup.cwd):
        raise InputError(
            f"{study} began in {setup.cwd}, which is not here. Give the job's command after `--`."
        )
    return setup.cwd


def _completed(request: Request, preset: Preset) -> Request:
    """Return the request, with what it leaves open taken from the preset."""
    stored = preset.workload
    if not request.model and not request.command:
        if not (model := stored.get("model")):
            # A preset is often someone else's file, so the command in it is shown and never run.
            command = " ".join(map(str, stored.get("command", ())))
            found = f" It was found with: {command}" if command and MASK not in command else ""
            raise InputError(f"Say what to time: --model NAME, or your command after `--`.{found}")
        request = replace(request, model=str(model))
    if request.model and request.model == stored.get("model") and not request.trainer:
        request = replace(request, trainer={k: str(v) for k, v in stored.get("trainer", {}).items()})
    if request.command and request.step_regex is None:
        request = replace(request, step_regex=stored.get("step_regex"))
    return replace(request, budget=Budget(DEFAULT_PROBES)) if request.budget == Budget() else request
