"""Turns a probe's specification into a folder, a command line and an environment."""

import inspect
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from autotune import hook
from autotune.hook import torch_settings
from autotune.hook.constants import set_constants
from autotune.hook.guard import local
from autotune.hook.guard.entry import ORIGIN, WRAPPER
from autotune.hook.guard.launchers import CONTAINER_RUNTIMES, with_binds
from autotune.hook.guard.layer import Layer
from autotune.hook.guard.notices import MARK, line_of
from autotune.hook.guard.plan import Plan
from autotune.hook.guard.stand_ins import GUARDED, PYTHONS
from autotune.records.launch import ProbeSpec
from autotune.shell.placeholders import with_args, without_args

_HOOK_SOURCE = Path(hook.__file__).parent
_FIND_PYTHON = """\
IFS=:
for python in {ours} $PATH; do
    [ -d "$python" ] && python=$python/python3
    [ "$python" != {wrappers}/python3 ] &&
        "$python" -I -S -c 'import _ctypes, sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null &&
        exec "$python" -I -S {launcher} "$@"
done
"""


class ProbePaths:
    """Every file that a probe owns. The hook's go to `elsewhere`, if that is given."""

    def __init__(self, folder: Path, elsewhere: Path | None = None) -> None:
        self.folder = folder
        self.log = folder / "output.log"
        self.work = folder / "work"  # the job's own {probe_dir}
        self.hook = (elsewhere or folder) / "hook"  # exists only while the probe runs
        self.reports = self.hook / "reports"
        self.shim = self.hook / "shim.sh"
        self.launcher = self.hook / "launch.py"
        self.layer = self.hook / "layer"  # takes Python's changes to the user's files

    def make(self) -> None:
        for leftover in (self.work, self.hook):
            local.remove(str(leftover))
        self.work.mkdir(parents=True)
        self.reports.mkdir(parents=True)


def stage(
    spec: ProbeSpec, paths: ProbePaths, inherited: Mapping[str, str], plan: Plan, wraps_python: bool = False
) -> tuple[list[str], dict[str, str]]:
    """Write the hook, the shim and the wrappers, and return the job's command and its environment."""
    # The copy keeps the files' times, so that their compiled forms stay valid and no rank compiles them.
    shutil.copytree(_HOOK_SOURCE, paths.hook / "autotune_hook")
    options = {"watched": [], **spec.hook, "folder": str(paths.reports), "python": spec.settings.python}
    options |= {"staged_at": plan.staged_at, "probe_dir": str(paths.work)}
    options["meeting"] = f"{plan.layer}/profile-from"  # all nodes share the layer's folder, if they share any
    if spec.settings.files:
        from autotune.config_files.copies import constants_for  # its parsers take a while to import

        options["constants"] = constants_for(spec.command, spec.settings.files, spec.cwd or ".")
    planned = f"from autotune_hook.guard.plan import Plan\nplan = Plan(**{vars(plan)!a})\n"
    (paths.hook / "sitecustomize.py").write_text(
        f"{planned}from autotune_hook import install, runtime\nfrom autotune_hook.guard import python\n"
        f"python.install(plan)\ntry:\n    runtime.chain()\nfinally:\n    install.install({options!a})\n"
    )
    paths.launcher.write_text(
        f"import sys\nsys.path.insert(0, {plan.hook!a})\n{planned}"
        "from autotune_hook.guard import entry\nentry.main(plan, sys.argv[1:])\n"
    )

    ours = {name: value.replace("{probe_dir}", str(paths.work)) for name, value in spec.env.items()}
    ours |= {"AUTOTUNE_PROBE": str(spec.number), "AUTOTUNE_PROBE_DIR": str(paths.work)}
    changed = _without(ours | {"AUTOTUNE_SHIM": plan.shim} | spec.settings.env, spec.settings.unset)
    env = _without({**inherited, **changed}, spec.settings.unset)
    _write_script(paths.shim, _shim(changed, spec.settings.unset, paths, plan))
    names = (*GUARDED, *PYTHONS * wraps_python) if spec.is_guarded else ()
    _write_wrappers(names, paths, env.get("PATH", os.defpath))
    env["PYTHONPATH"] = ":".join(filter(None, (str(paths.hook), env.get("PYTHONPATH"))))
    env["PATH"] = f"{paths.hook}/bin:{env.get('PATH', os.defpath)}"

    fillings = {"probe_dir": [str(paths.work)], "shim": ["sh", plan.shim], "python": [sys.executable]}
    command = with_args(without_args(spec.command, spec.settings.remove_args), spec.settings.args, fillings)
    is_srun = "srun" in names and (paths.hook / "bin" / "srun").exists()
    return [
        "srun" if is_srun and word.endswith("/srun") and " " not in word else word for word in command
    ], env


def guarded(command: list[str], spec: ProbeSpec, paths: ProbePaths, layer: Layer, cwd: str) -> list[str]:
    """Put the edited config files into the layer, and return what starts a staged command under the guard."""
    diverted: list[str] = []
    for path, text in spec.scripts.items():
        layer.put(path, partial(_write_like, path, text))
    if spec.settings.files:
        from autotune.config_files.copies import with_stand_ins  # its parsers take a while to import

        diverted = with_stand_ins(command, spec.settings.files, cwd, layer.put, layer.seen)
    if not spec.is_guarded:
        return diverted or command
    if os.path.basename(command[0]) in CONTAINER_RUNTIMES and str(paths.shim) in command:
        # A runtime must mount, which Landlock forbids. The shim guards what it starts.
        return with_binds(diverted or command, str(paths.shim))
    return [
        sys.executable,
        "-I",
        "-S",
        str(paths.launcher),
        ORIGIN,
        str(len(command)),
        *command,
        *diverted,
    ]


def standalone_sitecustomize(python: Mapping[str, Any], constants: Sequence[Mapping[str, Any]] = ()) -> str:
    """Return a sitecustomize.py that applies in-process settings where autotune is not installed."""
    source = (_HOOK_SOURCE / "runtime.py").read_text(encoding="utf-8")
    for setter in torch_settings.setters(python):
        source += f"\n\n{inspect.getsource(setter)}\n\n"
        source += f"with_torch(lambda torch: {setter.__name__}(torch, {dict(python)!a}))\n"
    if constants:
        source += (
            f"\n\n{inspect.getsource(set_constants)}\n\nset_constants({constants!a}, lambda name: None)\n"
        )
    return f"{source}\n\ntry:\n    chain()\nfinally:\n    apply({dict(python)!a})\n"


def _without(env: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in names}


def _write_like(original: str, text: str, path: str) -> None:
    Path(path).write_bytes(os.fsencode(text))
    shutil.copymode(original, path)


def _write_script(path: Path, text: str) -> None:
    path.write_text(f"#!/bin/sh\n{text}", errors="surrogateescape")
    path.chmod(0o755)


def _through_launcher(paths: ProbePaths) -> str:
    """Return the lines of a script that hand its arguments to the launcher, if a Python is to be found."""
    words = {"ours": sys.executable, "launcher": paths.launcher, "wrappers": paths.hook / "bin"}
    return _FIND_PYTHON.format(**{name: shlex.quote(str(word)) for name, word in words.items()})


def _shim(env: Mapping[str, str], unset: Sequence[str], paths: ProbePaths, plan: Plan) -> str:
    """Return a script that sets the flags again, and enters the guard, on the far side of a launcher."""
    lines = [f"unset {shlex.quote(name)}" for name in unset]
    lines += [f"export {shlex.quote(f'{name}={value}')}" for name, value in env.items()]
    lines.append(f'export PYTHONPATH={shlex.quote(plan.hook)}"${{PYTHONPATH:+:$PYTHONPATH}}"')
    lines.append(f'export PATH={shlex.quote(plan.hook)}/bin:"$PATH"')
    why = "a task has no Python 3.8 or later to start the guard with. `--allow-writes /` runs it unguarded."
    refusal = f"echo {shlex.quote(MARK + line_of(refused=why))} >&2; exit 1"
    return "\n".join(
        [*lines, _through_launcher(paths) + (refusal if plan.is_guarded else 'exec env "$@"'), ""]
    )


def _write_wrappers(names: Sequence[str], paths: ProbePaths, path: str) -> None:
    """Write a wrapper for each of these programs that is there. Others would mislead `command -v`."""
    for folder in ("bin", "real"):
        (paths.hook / folder).mkdir()
    for name in names:
        if real := shutil.which(name, path=path):
            (paths.hook / "real" / name).symlink_to(os.path.abspath(real))
            script = f'set -- {WRAPPER} {name} "$@"\n{_through_launcher(paths)}exit 127\n'
            _write_script(paths.hook / "bin" / name, script)
