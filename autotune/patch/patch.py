"""Deciding which of a user's files takes each setting of a preset."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from autotune.config_files.documents import LANGUAGES, ConfigFile
from autotune.config_files.values import as_text
from autotune.errors import InputError
from autotune.files import EditedText
from autotune.patch import configs, env_files
from autotune.patch.argument_goals import ArgumentGoal
from autotune.patch.arguments import Argument
from autotune.patch.diff import diff
from autotune.patch.measured import MeasuredJob
from autotune.patch.scripts import ScriptEditor
from autotune.patch.ties import settings_of, tied
from autotune.patch.variable_goal import VariableGoal
from autotune.presets.exports.scripts import in_process_lines, with_frameworks_gc
from autotune.presets.requirements import check_script
from autotune.presets.users_files import replace_all
from autotune.probe.frameworks import prepare
from autotune.records.config import Settings
from autotune.records.preset import Preset

_NO_SCRIPT = "Give the script that starts the job as a FILE."
_OTHER_LANGUAGE = re.compile(r"#![^\n]*\b(?:python[\d.]*|t?csh|fish|perl)\b")


@dataclass
class Patch:
    files: list[EditedText] = field(default_factory=list)
    not_placed: list[str] = field(default_factory=list)
    """For each setting that is left out: which, why, and what to do by hand."""
    notes: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.notes, *self.not_placed]))

    def diff(self) -> str:
        return "".join(map(diff, self.files))

    def write(self) -> dict[Path, Path]:
        """Change all of the files or none, and return where the old content of each is kept."""
        return replace_all({file.path: file.data() for file in self.files if file.changed})


def patch(preset: Preset, paths: Sequence[Path], trainer: str = "") -> Patch:
    """Return the files with the preset in them, in memory. `trainer` names the program that trains.

    They hold no trace of a setting that cannot be placed, nor any setting that belongs with it.
    """
    job = MeasuredJob(preset, trainer)
    placer = _Placer(preset, paths, job)
    left, not_placed = list(settings_of(placer.with_own_gc())), list[str]()
    while refused := {each: why for each in left if (why := list(filter(None, placer.place(each.settings))))}:
        not_placed += [_not_placed(each.label, why) for each, whys in refused.items() for why in whys]
        left = [each for each in left if each not in refused]
        also = tied(preset, left, list(refused)) if left else {}
        not_placed += [_not_placed(each.label, f"It belongs with {also[each].label}.") for each in also]
        left, placer = [each for each in left if each not in also], _Placer(preset, paths, job)
    if undone := [_not_placed(*each) for script in placer.scripts for each in script.read_back()]:
        placer = _Placer(preset, paths, job)
    notes = [*placer.notes, *(note for script in placer.scripts for note in script.notes)]
    return Patch(placer.files, [*not_placed, *undone], notes)


def _not_placed(what: object, reason: str) -> str:
    return f"Not placed: {what}. {reason}"


class _Placer:
    def __init__(self, preset: Preset, paths: Sequence[Path], job: MeasuredJob) -> None:
        self._preset, self._job = preset, job
        self.files: list[EditedText] = []
        self.notes: list[str] = []
        self._configs: list[ConfigFile] = []
        self._lists: list[EditedText] = []
        self.scripts: list[ScriptEditor] = []
        for path in paths:
            file = EditedText(path)
            if not any(path.samefile(other.path) for other in self.files):
                self.files.append(self._take(file))
        for outer in list(self.scripts):  # the inner script has the last word, so the settings go there
            for inner in (
                each for each in self.scripts if each.file.path.name == outer.inner and each is not outer
            ):
                inner.given += [word.text for run in outer.trainers for word in run.words[1:]]
                inner.was_measured |= outer.was_measured
                self.scripts = [each for each in self.scripts if each is not outer]
        self._launchers = [script for script in self.scripts if script.starts_job]
        self._runs = [run for script in self._launchers for run in script.trainers]
        documents = [config for config in self._configs if not config.is_python and not self._writer(config)]
        self._own = configs.trainers_files(documents, self._runs, preset)

    def place(self, settings: Settings) -> Iterator[str]:
        """Place one setting, and yield for each file why it could not take that, or else ""."""
        for name, keys in settings.files.items():
            for key, value in keys.items():
                yield from self._place_key(name, key, value)
        for switch in settings.remove_args:
            yield from self._remove(switch)
        if settings.args:
            yield from self._place_argument(Argument(settings.args))
        for name, value in (dict.fromkeys(settings.unset) | settings.env).items():
            yield from self._place_variable(name, value)
        if settings.python:
            lines = in_process_lines(self._preset, settings.python)
            yield from [script.set_block(lines) for script in self._launchers or self.scripts] or [_NO_SCRIPT]

    def _take(self, file: EditedText) -> EditedText:
        path = file.path
        is_config = path.suffix.lower() in LANGUAGES or re.match(r'\s*\{\s*"', file.text)
        has_constants = any(name.endswith(".py") for name in self._preset.settings.files)
        if is_config and (path.suffix != ".py" or has_constants):
            self._configs.append(ConfigFile(path))
            return self._configs[-1].file
        if path.suffix.lower() in (".py", ".csh", ".ini", ".cfg") or _OTHER_LANGUAGE.match(file.text):
            advice = "The preset sets no constant of a Python file. For a recipe, see `autotune export`."
            raise InputError(f"{path} is neither a shell script nor a JSON, YAML or TOML file. {advice}")
        check_script(self._preset, path, file.text)
        if env_files.is_list(file):
            self._lists.append(file)
        else:
            self.scripts.append(ScriptEditor(file, self._job))
        return file

    def with_own_gc(self) -> Settings:
        """Return the settings with the framework's own options in place of `gc_interval`, if it has any."""
        preset, python = self._preset, dict(self._preset.settings.python)
        if "gc_interval" not in python or not self._launchers:
            return preset.settings
        framework = {**preset.workload.get("facts", {}), **preset.stack.get("facts", {})}.get("framework")
        if self._runs and not framework:
            framework = prepare(["python", *map(str, self._runs[0].words)], None).facts.get("framework")
        if framework != "megatron-bridge":
            return with_frameworks_gc(preset, framework).settings
        own = ("train.manual_gc=true", f"train.manual_gc_interval={python.pop('gc_interval')}")
        return replace(preset.settings, args=(*preset.settings.args, *own), python=python)

    def _writer(self, config: ConfigFile) -> Path | None:
        """Return the script that writes a file anew, which would undo an edit."""
        return next((each.file.path for each in self.scripts if config.file.path.name in each.written), None)

    def _place_variable(self, name: str, value: str | None) -> list[str]:
        reasons = [env_files.set_line(file, name, value) for file in self._lists]
        files = [file.path.name for file in self._lists]
        options = (
            option for run in self._runs for layer in run.layers for option in layer.given("--runtime-env")
        )
        named = {option.value.name for option in options if option.value}
        for config in self._configs:
            if value is not None and (config.file.path.name in named or config.has("env_vars")):  # Ray's
                reasons.append(self._set(config, f"+env_vars.{name}", value))
                files.append(config.file.path.name)
        reasons += [script.set_variable(name, value, files) for script in self.scripts]
        return reasons or [f"{_NO_SCRIPT} It needs `{VariableGoal(name, value).line}`."]

    def _place_key(self, name: str, key: str, value: Any) -> list[str]:
        """Set one of the keys that a preset has for the config file `name`.

        They go into that very file if it was given, or else into the files with the same base name. Failing
        that, they go into the one file that has any of the keys and that the preset does not name otherwise.
        """
        alike = [config for config in self._configs if config.is_python == name.endswith(".py")]
        named = {Path(file).name for file in self._preset.settings.files}
        keys = self._preset.settings.files[name]
        others = [c for c in alike if c.file.path.name not in named and any(map(c.has, keys))]
        targets = (
            [config for config in alike if config.file.path.resolve() == Path(name).resolve()]
            or [config for config in alike if config.file.path.name == Path(name).name]
            or others[: len(others) == 1]
        )
        return [self._set(config, key, value) for config in targets] or [f"Give {name} as a FILE."]

    def _set(self, config: ConfigFile, key: str, value: Any) -> str:
        if writer := self._writer(config):
            return f"{writer} writes {config.name} anew each time. Change the key there."
        plain, runs = key.lstrip("+"), [run for run in self._runs if configs.is_named(config, run)]
        for argument in (Argument((f"--{plain}", as_text(value))), Argument((f"{plain}={as_text(value)}",))):
            is_given = any(map(ArgumentGoal(argument).mentions, runs))  # which beats the file
            refusals = (script.set_argument(argument, True) for script in self._launchers if is_given)
            if refusal := next(filter(None, refusals), ""):
                return refusal
        try:
            config.set(key, value)
        except InputError as error:
            return str(error)
        return ""

    def _place_argument(self, argument: Argument) -> list[str]:
        """Set the key that an argument overrides, if the trainer's own file has it, and else the argument."""
        holders = [(config, key) for config in self._own if (key := configs.key_in(config, argument))]
        in_file = len(holders) == 1 and configs.set_key(*holders[0], argument)
        reasons = [script.set_argument(argument, in_file) for script in self._launchers]
        if not in_file and not holders and (any(reasons) or not reasons) and self._add_key(argument):
            in_file, reasons = True, [script.set_argument(argument, True) for script in self._launchers]
        for config in (config for config in self._configs if not config.is_python):
            if configs.contradicts(config, argument) and (in_file or self._launchers):
                self.notes.append(f"{config.name} has {argument.name.lstrip('-+')} too, and keeps its value.")
        if self._launchers:
            return reasons
        if holders[1:]:
            return [
                f"{' and '.join(config.name for config, _ in holders)} have it. Give only the trainer's own."
            ]
        if in_file and any(map(argument.is_named_by, self._job.command)):
            return ["The measured command gives it too, which beats the file. Change it there."]
        return [] if in_file else [_NO_SCRIPT]

    def _add_key(self, argument: Argument) -> bool:
        """Add a key to the trainer's one file, if Hydra's `+` or the trainer's parser says that it may be."""
        name = argument.name.lstrip("-+")
        options = self._preset.stack.get("facts", {}).get("options", "").split()
        may_add = (argument.name.startswith("+") or name in options) and len(argument.values) < 2
        return may_add and len(self._own) == 1 and configs.set_key(self._own[0], f"+{name}", argument)

    def _remove(self, switch: str) -> list[str]:
        reasons = [script.remove_switch(switch) for script in self._launchers]
        argument = Argument(tuple(shlex.split(switch)))
        if argument.values or any(script.has_switch(switch) for script in self._launchers):
            return reasons or [_NO_SCRIPT]
        # No command has the switch, so it is on only if the trainer's own file turns it on.
        for config in self._own:
            if (key := configs.key_in(config, argument)) and isinstance(config.get(key), bool):
                return [*reasons, self._set(config, key, False)]
        for script in self._launchers:
            for name in (name for run in script.trainers for name in configs.own_files(run)):
                with suppress(InputError):
                    config = ConfigFile(script.file.path.parent / name)
                    if (key := configs.key_in(config, argument)) and config.get(key) is True:
                        return [f"{name} turns it on, so give that file too."]
        return reasons or [_NO_SCRIPT]
