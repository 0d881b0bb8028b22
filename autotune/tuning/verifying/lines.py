"""A preset's settings one by one: what a job has for each, and how one that it has is put back."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from autotune.config_files.documents import ConfigFile
from autotune.config_files.mentions import locate
from autotune.config_files.values import as_text, literal, same, typed_like
from autotune.errors import InputError
from autotune.flags import compound
from autotune.flags.arguments import name_of
from autotune.flags.catalogue import catalogue
from autotune.flags.config_route import flags_in
from autotune.flags.flag import Flag
from autotune.patch.arguments import split_arguments
from autotune.records.config import Settings
from autotune.records.preset import Preset
from autotune.scalars import boolean
from autotune.shell.commands import calls_in
from autotune.shell.placeholders import without_args
from autotune.shell.switches import OVERRIDE, spans
from autotune.tuning.verifying.job import Job, PutBack

_READ_BY_LAUNCHERS = ("SLURM_", "SRUN_", "PYXIS_", "OMPI_", "PMIX_", "I_MPI_", "HYDRA_")
_FRAMEWORKS_GC = re.compile(r"manual.gc|gc.freq")
_FACTS = {"loader_pin_memory": "loader_pins", "numa_binding": "numa_bound"}
_IDLE = {"gc_freeze": "freeze", "gc_threshold": "set_threshold"}
_CALLS = {"gc_freeze": "gc.freeze(", "gc_threshold": "gc.set_threshold({}", "sdpa_backend": "sdpa_kernel("}
"""The settings that a rank may not report, each with the code that would give it."""


class AlreadyThere(Exception):
    """The job has a setting that is not to be put back, since nothing says that it ever had another."""


@dataclass
class Line:
    name: str
    value: str | None
    settings: Settings
    preset: Preset

    @property
    def earlier(self) -> str | None:
        """Its value when the job was tuned. Where that is not known, the setting is taken out."""
        return self.preset.before.get(self.name)

    @cached_property
    def flag(self) -> Flag | None:
        """The catalogue's flag, if the ranks report the value that is in force as its `fact`."""
        names = flags_in(replace(self.preset, settings=self.settings), catalogue())
        flags = (catalogue().flags[name] for name in names if name in catalogue().flags)
        return next((f for f in flags if f.fact and f.part in ("hf", "torchtitan")), None)

    def in_force(self, job: Job) -> str | None:
        """Return the value that the trainer ran with, if the ranks tell it."""
        return job.facts.get(self.flag.fact) if self.flag else None

    def value_in(self, job: Job) -> str | None:
        """Return what a job has for it, or None."""
        return self.in_force(job)

    def may_be_hidden(self, job: Job) -> bool:
        """Return whether nothing shows what a job has for it, so that its code may hold this very value."""
        return False

    def take_out(self, job: Job, edits: PutBack) -> bool:
        """Return whether the job has it, and if so add the edits that put it back."""
        raise NotImplementedError

    def beside(self, job: Job) -> Settings:
        """Return what the preset's side is given, in a job that has it. An argument cannot be given twice."""
        return Settings()

    def is_value(self, text: str | None) -> bool:
        if text is None or self.value is None:
            return text is self.value
        return same(literal(text), literal(self.value))

    def stuck(self, why: str) -> InputError:
        return InputError(
            f"The job has {self.name} as the preset does, and it cannot be put back: {why}. "
            "Give verify the job as it was before that change."
        )

    def _needs_earlier(self, where: str) -> InputError:
        return InputError(
            f"The job has {self.name} as the preset does, in {where}, and the preset does not say what it "
            f'was before. Add that to the preset, as `before: {{"{self.name}": VALUE}}`.'
        )


class Variable(Line):
    def value_in(self, job: Job) -> str | None:
        """A script that reads it as `${NAME:-default}` has that default while it is unset."""
        defaults = set(re.findall(rf"\$\{{{self.name}:?-([\w.,:/+-]+)\}}", job.shell_text))
        return job.env.get(self.name, defaults.pop() if len(defaults) == 1 else None)

    def take_out(self, job: Job, edits: PutBack) -> bool:
        own, earlier = job.env.get(self.name), self.earlier
        is_there = self.is_value(own)
        if self.name == compound.ALLOCATOR and own and self.value:  # whose other options stay
            now, tuned, old = (compound.split(text) for text in (own, self.value, earlier or ""))
            changed = {key for key in tuned if key not in old or old[key] != tuned[key]}
            is_there = all(key in now and now[key] == tuned[key] for key in changed)
            kept = {key: old.get(key, now[key]) for key in now if key in old or key not in changed}
            earlier = earlier if own == self.value else compound.join(kept | old) or None
        acts_early = not job.is_hooked or self.name.startswith(_READ_BY_LAUNCHERS) or bool(self._reads(job))
        may_be_unseen = acts_early and (own is None or not job.is_hooked)
        is_written = bool(re.search(self._assignment, job.shell_text))
        if not (is_there or (may_be_unseen and is_written)):
            return False
        is_sites = (known := catalogue().flags.get(self.name)) and known.status == "site"
        if self.is_value(earlier) or (is_sites and self.name not in self.preset.before):
            raise AlreadyThere
        edits.env[self.name] = earlier
        if not acts_early:
            edits.variables[self.name] = (own, earlier)
        elif is_written:
            edits.texts[self._assignment] = self._rewritten(job)
        return True

    def beside(self, job: Job) -> Settings:
        return Settings() if self.name == compound.ALLOCATOR else self.settings

    @property
    def _assignment(self) -> str:
        """The pattern of the places where a script gives it the preset's value."""
        if self.value is None:
            return rf"\b(unset) {self.name}\b(?![ \t]+\w)"
        value = rf"""(?P<quote>["']?){re.escape(self.value)}(?P=quote)"""
        return rf"""(?:(?<![\w{{$-]){self.name}=|(?P<default>\$\{{{self.name}:?-)){value}(?![^\s;&|)"',}}])"""

    def _rewritten(self, job: Job) -> str:
        """Return what takes the place of those. A script acts on it before any Python starts."""
        if self.value is None:
            return ":"
        forms = {bool(found["default"]) for found in re.finditer(self._assignment, job.shell_text)}
        if self.earlier is None:
            if True in forms or not all(self._reads(job)):
                raise self._needs_earlier("a script that uses it")
            return f"AUTOTUNE_NOT_{self.name}=0"
        if forms == {True}:  # the inherited value beats a default
            return r"\g<0>"
        if shlex.quote(self.earlier) != self.earlier or len(forms) > 1:
            raise self.stuck("a script both sets it and uses it")
        return f"{self.name}={self.earlier}"

    def _reads(self, job: Job) -> list[str]:
        """Return an item for each use of it by a script, which is empty unless the use has a default."""
        uses = re.sub(rf"(?m)\b{self.name}=\S*|^\s*(?:echo|printf) [^>|;&\n]*$", "", job.shell_text)
        return re.findall(rf"\$\{{?{self.name}\b(:?[-+])?", uses)


class Option(Line):
    """An argument or a key of a config file. Whichever it was when tuned, a job may now have it as either."""

    @cached_property
    def _file(self) -> str:
        return next(iter(self.settings.files), "")

    @cached_property
    def _key(self) -> str:
        return self.name.removeprefix(f"{self._file}:").lstrip("-")

    @property
    def _is_switch(self) -> bool:
        return len(self.settings.args) == 1 and "=" not in self.settings.args[0]

    def given(self, argv: Sequence[str]) -> tuple[list[str], str | None]:
        """Return the last words with which a command sets it, and the value that they give."""
        names = {name_of(self.name)} if self.settings.args else {name_of(f"--{self._key}"), self._key}
        places = [n for n, word in enumerate(argv) if name_of(word) in names and re.search("^-|=", word)]
        if not places:
            return [], None
        word, *rest = argv[places[-1] :]
        if "=" in word:
            before = [w for w in argv[places[-1] - 1 : places[-1]] if w in self.settings.args[:-1]]
            return [*before, word], word.partition("=")[2]
        values = list(takewhile(lambda w: not re.match(r"--|-[A-Za-z]", w), rest))
        values = values[: max(1, len(self.settings.args) - 1)]
        values = [value for value in values if not self._is_switch or boolean(value) is not None]
        return [word, *values], " ".join(values) or "true"

    def value_in(self, job: Job) -> str | None:
        keys = (as_text(config.get(key)) for config, key in self._places(job))
        found = (self.given(job.argv)[1], *keys, self.in_force(job))
        return next((value for value in found if value is not None), None)

    def may_be_hidden(self, job: Job) -> bool:
        return self.value_in(job) is None

    def take_out(self, job: Job, edits: PutBack) -> bool:
        words, given = self.given(job.argv)
        in_force, is_named = self.in_force(job), self.is_value(given)
        if self.is_value(self.earlier) and self.is_value(self.value_in(job)):
            raise AlreadyThere
        if not job.is_hooked and not words and self.is_value(self.given(job.shell_text.split())[1]):
            raise self.stuck("a script gives it to a program that the hook does not run in")
        if in_force is not None and not (is_named or self.is_value(in_force)):
            return False
        if is_named and any(self.given(call.words)[0] == words for call in calls_in(job.command)):
            edits.command_words[tuple(words)] = tuple(self._as_before(words))
        elif is_named:
            edits.replace_words(job, words, self._as_before(words))
        if is_named and self.earlier is not None and not self._is_switch:
            return True
        if (is_named or not words) and self.take_out_of_files(job, edits):
            return True
        if is_named or not self.is_value(in_force):
            return is_named
        if self.name not in self.preset.before:
            raise AlreadyThere
        if job.facts.get("options_via") != "file" and self.earlier and self.settings.args:
            edits.replace_words(job, [], self._as_before(self.settings.args))  # its default has changed
        return True

    def take_out_of_files(self, job: Job, edits: PutBack) -> bool:
        found = False
        for config, key in self._places(job):
            keys = job.edits.files.get(path := os.path.realpath(config.file.path), {})
            if key in keys or f"~{key}" in keys or not self.is_value(as_text(present := config.get(key))):
                continue
            if self.is_value(self.earlier):
                raise AlreadyThere
            is_added = f"+{key}" in self.settings.files.get(self._file, ())
            if self.name not in self.preset.before and not is_added:
                raise self._needs_earlier(config.name)
            edit = {f"~{key}": None} if self.earlier is None else {key: self._typed(present, self.earlier)}
            edits.files.setdefault(path, {}).update(edit)
            found = True
        return found

    def _typed(self, present: Any, text: str) -> Any:
        try:
            return typed_like(present, text)
        except ValueError:
            return literal(text)

    def _places(self, job: Job) -> Iterator[tuple[ConfigFile, str]]:
        """Yield the config file that has it, with its key there."""
        own = (
            [ConfigFile(locate(self._file, job.command, job.cwd)[0], self._file)]
            if self._file
            else job.configs
        )
        keys = dict.fromkeys((self._key, self._key.replace("-", "_")))
        yield from [(config, key) for config in own for key in keys if config.has(key)][:1]

    def _as_before(self, words: Sequence[str]) -> list[str]:
        if self.earlier is None or (self._is_switch and not boolean(self.earlier)):
            return []
        if "=" in words[-1] and (len(words) == 1 or OVERRIDE.fullmatch(words[-1])):
            return [*words[:-1], f"{words[-1].partition('=')[0]}={self.earlier}"]
        return [words[0], *(self.earlier.split() if len(words) > 2 else [self.earlier])]


class Removal(Line):
    @property
    def earlier(self) -> str | None:
        return "true"

    def is_in(self, argv: Sequence[str]) -> bool:
        return any(spans(shlex.split(self.name), argv))

    def take_out(self, job: Job, edits: PutBack) -> bool:
        if self.is_in(job.argv) or without_args(job.command, [self.name]) != list(job.command):
            return False
        words, tuned = shlex.split(self.name), self.preset.workload.get("command", ())
        scripts = [[call.script for call in calls_in(command)] for command in (tuned, job.command) if command]
        if job.is_hooked and scripts[:-1] != scripts[-1:]:
            edits.replace_words(job, [], words)
        elif self.is_in(job.shell_text.split()) and not tuned:
            return False
        else:  # the search took it out of this very command
            edits.command_words[("", *words)] = tuple(words)
        return True


class InProcess(Line):
    """A setting of `python` that the job's own code or options give it. Ours is switched off as a whole."""

    @property
    def _key(self) -> str:
        return self.name.removeprefix("python.")

    def in_force(self, job: Job) -> str | None:
        return job.facts.get(_FACTS.get(self._key, self._key))

    def may_be_hidden(self, job: Job) -> bool:
        return self.in_force(job) is None and self._key not in ("gc_interval", *_CALLS)

    def take_out(self, job: Job, edits: PutBack) -> bool:
        key = self._key
        if key == "gc_interval" and (options := self._options(job)):
            for words in options:
                edits.replace_words(job, words, [])
            return True
        is_off = key == "gc_interval" and job.facts.get("gc_enabled") == "false"
        is_coded = key in _CALLS and _CALLS[key].format(self.value) in job.python_text
        is_coded &= _IDLE.get(key) not in job.edits.idle
        if not (is_off or is_coded or self.is_value(self.in_force(job))):
            return False
        if key in _IDLE:
            edits.idle.add(_IDLE[key])
        elif self.name not in self.preset.before or self.is_value(self.earlier):
            raise AlreadyThere
        elif self.earlier is None or key in _FACTS:
            raise self.stuck("its own code sets it")
        else:
            edits.python[key] = literal(self.earlier)
        return True

    def beside(self, job: Job) -> Settings:
        return Settings() if self._key == "gc_interval" else self.settings

    def _options(self, job: Job) -> list[Sequence[str]]:
        """Return the framework's own options for collections, if they give the preset's interval."""
        own = [argument for argument in split_arguments(job.argv) if _FRAMEWORKS_GC.search(argument.name)]
        return [argument.words for argument in own] if any(a.values == (self.value,) for a in own) else []


def lines_of(preset: Preset) -> dict[str, Line]:
    """Return a preset's lines by name. They come from its settings, since a person may have edited those."""
    whole, lines = preset.settings, list[Line]()
    lines += [Variable(name, None, Settings(unset=(name,)), preset) for name in whole.unset]
    lines += [Variable(name, value, Settings({name: value}), preset) for name, value in whole.env.items()]
    for key, value in whole.python.items():
        lines.append(InProcess(f"python.{key}", as_text(value), Settings(python={key: value}), preset))
    options: dict[str, Line] = {}
    for words in (argument.words for argument in split_arguments(whole.args)):
        name, equals, value = (words[-1] if OVERRIDE.fullmatch(words[-1]) else words[0]).partition("=")
        name, value = name.lstrip("+"), value if equals else " ".join(words[1:]) or "true"
        earlier = options.pop(name).settings.args if name in options else ()
        options[name] = Option(name, value, Settings(args=(*earlier, *words)), preset)
    lines += options.values()
    lines += [Removal(switch, None, Settings(remove_args=(switch,)), preset) for switch in whole.remove_args]
    for file, keys in whole.files.items():
        for key, value in keys.items():
            settings = Settings(files={file: {key: value}})
            lines.append(Option(f"{file}:{key.lstrip('+')}", as_text(value), settings, preset))
    return {line.name: line for line in lines}


def joined(parts: Sequence[Settings]) -> Settings:
    files: dict[str, dict[str, Any]] = {}
    for file, keys in (item for part in parts for item in part.files.items()):
        files.setdefault(file, {}).update(keys)
    return Settings(
        {name: value for part in parts for name, value in part.env.items()},
        tuple(name for part in parts for name in part.unset),
        tuple(word for part in parts for word in part.args),
        {name: value for part in parts for name, value in part.python.items()},
        tuple(switch for part in parts for switch in part.remove_args),
        files,
    )
