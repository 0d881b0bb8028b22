"""The two sides of a verification: the job with all of a preset, and the job with none of it."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from autotune.config_files.copies import edit
from autotune.errors import InputError
from autotune.flags import compound
from autotune.flags.catalogue import catalogue
from autotune.flags.config_route import flags_in
from autotune.flags.flag import LOSS_TOLERANCES
from autotune.flags.narrow import Narrowed, dead_reason, inert_reason
from autotune.hook.guard.plan import holds
from autotune.hook.put_back import APPLIED, SUSPENDED, start_up_folders
from autotune.measure.running_probe import RunningProbe
from autotune.presets.exports.scripts import STARTUP_VARIABLE
from autotune.records.config import Config, Dimension, Domain, Settings
from autotune.records.in_process import INDUCTOR
from autotune.records.launch import ProbeSpec
from autotune.records.preset import Preset
from autotune.records.stack import Stack
from autotune.records.study import Setup
from autotune.records.work import batch_like
from autotune.shell.commands import calls_in
from autotune.shell.placeholders import with_args, without_args
from autotune.tuning.verifying.job import Job, PutBack
from autotune.tuning.verifying.lines import (
    AlreadyThere,
    InProcess,
    Option,
    Removal,
    Variable,
    joined,
    lines_of,
)

_HAS_IT = "the baseline already has this"
_RESTART = "AUTOTUNE_RESTART"


class Sides:
    """A preset's lines as flags. The baseline is the job less those that it has been seen to have."""

    def __init__(self, preset: Preset) -> None:
        self._preset, self._lines = preset, lines_of(preset)
        self._edits = PutBack()
        self._left_to_job: dict[str, Settings] = {}
        self._is_suspended = self._has_start_up = False
        self.put_back: Config = {}
        """The lines that the job has, each with the value that the baseline gets."""
        self.dead: dict[str, str] = {}
        self.hidden: set[str] = set()
        """The lines for which some baseline showed no value at all."""

    @property
    def config(self) -> Config:
        return {name: line.value for name, line in self._lines.items()}

    def whole(self, names: Iterable[str]) -> Settings:
        return joined([self._lines[name].settings for name in names])

    def read_files(self, command: Sequence[str]) -> None:
        """Put back the keys that the job's files have, with no launch. Raise InputError for a bad one."""
        job, edits = Job(command, os.getcwd(), {}, command), self._edits
        for name, line in self._lines.items():
            for file, keys in line.settings.files.items():
                assert isinstance(line, Option)
                try:
                    if line.take_out_of_files(job, edits):
                        self.put_back[name], self._left_to_job[name] = line.earlier, Settings()
                except AlreadyThere:
                    self.dead[name] = _HAS_IT
                edit(file, keys, command, job.cwd, file == self._preset.trainers_file)

    def needs_edits(self, run: RunningProbe, command: Sequence[str], cwd: str) -> bool:
        """Return whether a baseline that is still running has shown some of the preset."""
        try:
            return bool(copy.deepcopy(self, {id(self._lines): self._lines}).learn(run, command, cwd))
        except InputError:
            return True

    def learn(self, run: RunningProbe, command: Sequence[str], cwd: str) -> list[str]:
        """Return the lines that a baseline has shown, and put them back from now on, or raise InputError."""
        found: list[str] = []
        before, had_start_up = copy.deepcopy(self._edits), self._has_start_up
        for job in self._jobs(run, command, cwd, before):
            if APPLIED in job.env and not self._is_suspended:  # it is then as if it had never had the preset
                self._is_suspended = True
                self.put_back = {name: line.earlier for name, line in self._lines.items()}
                return list(self._lines)
            for name, line in self._lines.items():
                if isinstance(line, InProcess) and start_up_folders(job.env) and not had_start_up:
                    self._has_start_up = True  # both sides go without it, and the hook gives one the settings
                    if line.in_force(job) is None or line.is_value(line.in_force(job)):
                        self.put_back[name] = line.earlier
                    found.append(name)
                elif self._takes_out(name, job, before):
                    found.append(name)
                elif line.may_be_hidden(job):
                    self.hidden.add(name)
        return list(dict.fromkeys(found))

    def _takes_out(self, name: str, job: Job, before: PutBack) -> bool:
        line, alone = self._lines[name], copy.deepcopy(before)
        try:
            if name in self.dead or not line.take_out(job, alone):
                return False
        except AlreadyThere:
            self.dead |= {} if name in self.put_back else {name: _HAS_IT}
            return False
        if alone == before:
            raise line.stuck("the job's ranks still had it when it had been taken out")
        line.take_out(job, self._edits)
        self.put_back[name], self._left_to_job[name] = line.earlier, line.beside(job)
        return True

    def check(self, run: RunningProbe, command: Sequence[str], cwd: str) -> None:
        """Raise InputError if a launch that has ended well may not have got what its side should."""
        if run.probe.flags:
            for job in self._jobs(run, command, cwd, PutBack()):
                for line in (self._lines[name] for name in run.probe.flags):
                    if isinstance(line, Option) and (seen := line.in_force(job)) and not line.is_value(seen):
                        raise InputError(
                            f"The trainer was given {line.name} {line.value}, and ran with {seen}."
                        )
            return
        for file in self._edits.files:
            if file.endswith(".py") and file not in run.readings.applied:
                raise InputError(f"Cannot put back the constants of {file}: no Python with the hook ran it.")
        job = next(self._jobs(run, command, cwd, self._edits))
        named = (*job.argv, job.facts.get("config_file", ""))
        opened = {os.path.realpath(os.path.join(cwd, word.rpartition("=")[2])) for word in named}
        unnamed = [path for path in self._edits.files if path not in opened and not path.endswith(".py")]
        has_view = bool(ways := run.readings.guard.mechanisms) and "landlock" not in ways
        for path in (*self._scripts(job), *unnamed):
            if not has_view or any(holds(os.path.realpath(own), path) for own in run.request.allow_writes):
                raise InputError(
                    f"Putting the preset's settings back needs an edited copy of {path}, and the job may not "
                    "see one: this host allows no private view, or --allow-writes covers the file."
                )

    def completed(self, spec: ProbeSpec, is_baseline: bool) -> ProbeSpec:
        """Return a launch with the edits that `Settings` cannot hold."""
        restarts = bool(self._edits.variables) and not is_baseline  # or the baseline alone would pay for that
        edits = self._edits if is_baseline else PutBack(variables={_RESTART: ("1", None)} if restarts else {})
        marks = {SUSPENDED: self._is_suspended, _RESTART: restarts}
        plan = {"variables": edits.variables, "words": edits.words, "script": edits.script}
        hook = {
            "put_back": plan | {"idle": sorted(edits.idle), "start_up": self._has_start_up},
            "inductor": [key for key in self._preset.settings.python if key.startswith(INDUCTOR)],
        }
        job = Job(spec.command, spec.cwd or ".", {}, (), edits=edits)
        return replace(
            spec,
            command=tuple(map(edits.edited, spec.command)),
            env=spec.env | {name: "1" for name, is_set in marks.items() if is_set},
            hook=spec.hook | hook,
            scripts=self._scripts(job),
        )

    def _scripts(self, job: Job) -> dict[str, str]:
        scripts = job.scripts if job.edits.texts else {}
        return {path: new for path, text in scripts.items() if (new := job.edits.edited(text)) != text}

    def _jobs(self, run: RunningProbe, command: Sequence[str], cwd: str, edits: PutBack) -> Iterator[Job]:
        """Yield a launch as each of its ranks saw it, but once for ranks that are alike."""
        given, readings = run.settings, run.readings
        command = with_args(without_args(command, given.remove_args), given.args)
        facts = readings.stack.facts if readings.stack else {}
        alike = {repr((p.env, p.argv, p.gc_enabled, p.gc_threshold)): p for p in readings.trainers}
        for process in alike.values():
            gc = {"gc_enabled": str(process.gc_enabled).lower(), "gc_threshold": str(process.gc_threshold)}
            yield Job(command, cwd, process.env, process.argv, facts | gc, True, edits)
        if not alike:
            env = {name: value for name, value in os.environ.items() if name not in given.unset}
            words = [word for call in calls_in(command) for word in call.words]
            yield Job(command, cwd, env | given.env, words, edits=edits)

    @property
    def timers(self) -> Mapping[str, str]:
        return {}

    def watched(self) -> set[str]:
        settings = self._preset.settings
        return {
            *settings.env,
            *settings.unset,
            APPLIED,
            *(STARTUP_VARIABLE, "PYTHONPATH") * bool(settings.python),
        }

    def settings(self, config: Config, baseline_env: Mapping[str, str]) -> Settings:
        if not config:
            return self._edits.settings
        return joined([self._left_to_job.get(name, self._lines[name].settings) for name in config])

    def values_in(self, env: Mapping[str, str], argv: Sequence[str] | None) -> dict[str, str | None]:
        values: Config = {}
        for name, line in self._lines.items():
            is_given = self._left_to_job.get(name) != Settings()
            if isinstance(line, Variable) and is_given:
                values[name] = env.get(name)
            elif isinstance(line, Removal) and argv is not None:
                values[name] = "true" if line.is_in(argv) else None
            elif isinstance(line, Option) and argv is not None:
                given = line.given(argv)[1]
                if given is not None or (is_given and line.settings.args):
                    values[name] = line.value if line.is_value(given) else given
        return values

    def work_of(self, config: Config, env: Mapping[str, str], argv: Sequence[str]) -> float | None:
        evidence = self._preset.evidence
        return (
            evidence.work[bool(config)]
            if evidence and evidence.work and evidence.work_source == "space"
            else None
        )

    def loss_tolerance(self, config: Config) -> float:
        known: Config = {name: v for name, v in flags_in(self._preset, catalogue()).items() if v is not None}
        regroups = batch_like(self.whole(self._left_to_job))
        return max(LOSS_TOLERANCES["sampling" if regroups else "rounding"], catalogue().loss_tolerance(known))

    def collection(self, config: Config, domain: Domain) -> tuple[int, int] | None:
        return catalogue().collection(
            catalogue().config_of(replace(self.whole(config), unset=())), Domain(())
        )

    def narrow(self, setup: Setup) -> Narrowed:
        """Return the lines as a domain. Dead ones stay in, since the preset is tried as it stands."""
        stack = setup.calibration.stack if setup.calibration else Stack()
        dimensions = []
        for name, value in self.config.items():
            if self.dead.get(name) == _HAS_IT:
                continue
            other = "true" if value is None else None
            dimensions.append(Dimension(name, (other, value), other))
            options = compound.options_in({name: value or ""}, name) if name == compound.ALLOCATOR else {}
            for line in [f"{name}.{key}" for key in options] or [name] * (value is not None):
                if reason := dead_reason(line, stack) or inert_reason(line, stack):
                    self.dead[line] = reason
        return Narrowed(Domain(tuple(dimensions)), {}, [])
