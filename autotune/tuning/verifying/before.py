"""What a job had for each setting of its preset, so that a verification can put that back."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from autotune.config_files.values import as_text
from autotune.errors import InputError
from autotune.flags.load import restore_space
from autotune.masking import mask
from autotune.presets.users_files import newest_copy
from autotune.records.config import Config
from autotune.records.preset import Preset
from autotune.records.study import Setup
from autotune.shell.assignments import read_assignments
from autotune.tuning.verifying.job import Job
from autotune.tuning.verifying.lines import Option, Removal, Variable, lines_of

_PLAIN = re.compile(r"[\w.,:/+=@-]+")


def values_before(preset: Preset, setup: Setup) -> Config:
    """Return them as a search ends, while the job's scripts and config files are still as they were."""
    found, job = {}, _baseline(setup)
    for name, line in lines_of(preset).items():
        with contextlib.suppress(InputError, OSError):  # a file has gone since
            value = line.value_in(job)
            is_secret = mask(f"{name}={value}") != f"{name}={value}"
            if not (isinstance(line, Removal) or line.is_value(value) or is_secret):
                found[name] = value
    return found


def values_stored(preset: Preset, setup: Setup) -> Config:
    """Return those that the study itself holds, for a preset that is older or has been edited."""
    job, space = _baseline(setup), restore_space(setup.space)
    bound = (flag for flag in space.flags.values() if flag.file and flag.present)
    keys = {f"{f.file}:{f.file_key.lstrip('+')}": as_text(json.loads(f.present or "")) for f in bound}
    found: Config = {}
    for name, line in lines_of(preset).items():
        given = line.given(job.argv)[1] if isinstance(line, Option) else None
        if isinstance(line, Variable) and name in space.watched():
            found[name] = job.env.get(name)
        elif (value := given or keys.get(name) or line.in_force(job)) is not None:
            found[name] = value
    return found


def values_backed_up(preset: Preset, command: Sequence[str]) -> Config:
    """Return those that stand in plain text in the copies that `patch --write` kept of a job's files."""
    paths = [*Job(command, os.getcwd(), {}, ()).paths, *preset.settings.files]
    found: Config = {}
    with tempfile.TemporaryDirectory() as folder:
        kept = {Path(path).name: copy for path in paths if (copy := newest_copy(Path(path)))}
        for name, copy in kept.items():
            with contextlib.suppress(OSError):  # it is for its owner alone
                shutil.copyfile(copy, Path(folder, name))
        text = Job(list(kept), folder, {}, ()).shell_text
        given = [(one.name, one.value) for one in read_assignments(text, "job.sh") if one.known]
        env = {name: value for name, value in given if value and len({v for n, v in given if n == name}) == 1}
        job = Job(list(kept), folder, env, text.split())
        for name, line in lines_of(preset).items():
            with contextlib.suppress(InputError):  # that file has no copy
                if (value := line.value_in(job)) and not line.is_value(value) and _PLAIN.fullmatch(value):
                    found[name] = value
    return found


def _baseline(setup: Setup) -> Job:
    seen, command = setup.calibration, setup.workload.command
    facts = seen.stack.facts if seen else {}
    return Job(command, setup.cwd, setup.baseline_env, (seen and seen.argv) or command, facts)
