"""Turns a probe's specification into a folder, a command line and an environment."""

import contextlib
import inspect
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from autotune import hook
from autotune.hook import torch_settings
from autotune.hook.protection import library_caches
from autotune.probe.srun import into_container
from autotune.records.launch import ProbeSpec
from autotune.shell.placeholders import with_args, without_args

_HOOK_SOURCE = Path(hook.__file__).parent


class ProbePaths:
    """Every file that a probe owns. The hook's go to `elsewhere`, if that is given."""

    def __init__(self, folder: Path, elsewhere: Path | None = None) -> None:
        self.folder = folder
        self.log = folder / "output.log"
        self.work = folder / "work"  # the job's own {probe_dir}
        self.hook = (elsewhere or folder) / "hook"  # exists only while the probe runs
        self.reports = self.hook / "reports"
        self.shim = self.hook / "shim.sh"
        self.overlay = self.hook / "overlay"  # takes the job's changes to the user's files
        self.journal = self.overlay / "journal"


def write_rule(
    spec: ProbeSpec, paths: ProbePaths, inherited: Mapping[str, str], cwd: str
) -> tuple[list[str], list[list[float]]]:
    """Return the paths that a probe may change and the times of the study's probes, for `Protection`."""
    work = Path(cwd).resolve()
    caches = (Path(cwd, cache).resolve() for cache in library_caches({**inherited, **spec.settings.env}))
    allowed = [paths.folder, paths.hook, *(cache for cache in caches if not work.is_relative_to(cache))]
    for path in (Path(cwd, path) for path in spec.allowed_writes):
        allowed += [path, Path(os.path.realpath(path.parent), path.name)]  # what a link names, and the link
    real = [*map(str, allowed), *map(os.path.realpath, allowed)]
    return sorted(set(real)), [*map(list, spec.probe_times), [time.time(), sys.float_info.max]]


def stage(
    spec: ProbeSpec, paths: ProbePaths, inherited: Mapping[str, str], rule: Sequence[object] = ((), ())
) -> tuple[list[str], dict[str, str]]:
    """Write the hook and the shim, and return the command and environment to launch."""
    for leftover in (paths.work, paths.hook):
        shutil.rmtree(leftover, ignore_errors=True)
    paths.work.mkdir(parents=True)
    paths.reports.mkdir(parents=True)
    paths.overlay.mkdir()
    paths.journal.touch()
    # The copy keeps the files' times, so that their compiled forms stay valid and no rank compiles them.
    shutil.copytree(_HOOK_SOURCE, paths.hook / "autotune_hook")
    options = {"watched": [], **spec.hook, "folder": str(paths.reports), "python": spec.settings.python}
    options["staged_at"] = time.time()
    (paths.hook / "sitecustomize.py").write_text(
        "from autotune_hook import file_guard, report, runtime\n"
        f"file_guard.install({os.path.realpath(paths.overlay)!a}, *{rule!a})\n"
        f"try:\n    runtime.chain()\nfinally:\n    report.install({options!a})\n"
    )

    ours = {name: value.replace("{probe_dir}", str(paths.work)) for name, value in spec.env.items()}
    ours |= {"AUTOTUNE_PROBE": str(spec.number), "AUTOTUNE_PROBE_DIR": str(paths.work)}
    changed = _without(ours | spec.settings.env, spec.settings.unset)
    paths.shim.write_text(_shim(changed, spec.settings.unset, paths.hook), errors="surrogateescape")
    env = _without({**inherited, **changed}, spec.settings.unset)
    env["PYTHONPATH"] = ":".join(filter(None, (str(paths.hook), env.get("PYTHONPATH"))))

    fillings = {"probe_dir": [str(paths.work)], "shim": ["sh", str(paths.shim)], "python": [sys.executable]}
    command = into_container(without_args(spec.command, spec.settings.remove_args), paths.folder, env)
    return with_args(command, spec.settings.args, fillings), env


@contextlib.contextmanager
def edited_configs(command: list[str], spec: ProbeSpec, paths: ProbePaths, cwd: str) -> Iterator[list[str]]:
    """Yield a staged command with this node's own copies of its config files, which last until the exit."""
    made: list[Path] = []
    try:
        if spec.settings.files:
            from autotune.config_files.copies import with_copies  # its parsers take a while to import

            tag = os.urandom(4).hex()
            command = with_copies(command, spec.settings.files, cwd, paths.hook, made.append, tag)
        yield command
    finally:
        for path in made:
            with contextlib.suppress(OSError):
                path.unlink()


def standalone_sitecustomize(python: Mapping[str, Any]) -> str:
    """Return a sitecustomize.py that applies in-process settings where autotune is not installed."""
    source = (_HOOK_SOURCE / "runtime.py").read_text(encoding="utf-8")
    for setter in torch_settings.setters(python):
        source += f"\n\n{inspect.getsource(setter)}\n\n"
        source += f"with_torch(lambda torch: {setter.__name__}(torch, {dict(python)!a}))\n"
    return f"{source}\n\ntry:\n    chain()\nfinally:\n    apply({dict(python)!a})\n"


def _without(env: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in names}


def _shim(env: Mapping[str, str], unset: Sequence[str], hook_folder: Path) -> str:
    """Return a script that sets the flags again where a launcher has replaced the environment."""
    lines = [f"unset {shlex.quote(name)}" for name in unset]
    lines += [f"export {shlex.quote(f'{name}={value}')}" for name, value in env.items()]
    lines.append(f'export PYTHONPATH={shlex.quote(str(hook_folder))}"${{PYTHONPATH:+:$PYTHONPATH}}"')
    return "\n".join([*lines, 'exec "$@"', ""])
