"""What a study's job had for each setting of its preset, so that a verification can put that back."""

import contextlib
import json

from autotune.config_files.values import as_text
from autotune.errors import InputError
from autotune.flags.load import restore_space
from autotune.masking import mask
from autotune.records.config import Config
from autotune.records.preset import Preset
from autotune.records.study import Setup
from autotune.tuning.verifying.job import Job
from autotune.tuning.verifying.lines import Option, Removal, Variable, lines_of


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


def _baseline(setup: Setup) -> Job:
    seen, command = setup.calibration, setup.workload.command
    facts = seen.stack.facts if seen else {}
    return Job(command, setup.cwd, setup.baseline_env, (seen and seen.argv) or command, facts)
