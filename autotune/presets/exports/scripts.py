"""Targets whose idiom is a block of shell. All of it is POSIX, and safe under `set -eu`."""

import shlex
from collections.abc import Mapping, Sequence

from autotune.presets.comments import about, about_args, comment
from autotune.presets.exports.draft import Draft
from autotune.presets.exports.recipes import render
from autotune.presets.launching import cache_name
from autotune.probe.staging import standalone_sitecustomize
from autotune.shell.assignments import ARGS_VARIABLE

_SOURCE_IT = "Source this file after your own exports, just before the launch."
_TORCHTITAN_OVERWRITES = {
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "torchtitan",
    "PYTORCH_ALLOC_CONF": "torchtitan's run_train.sh",
    "NCCL_BUFFSIZE": "torchtitan's multinode_trainer.slurm",
}


def sh(draft: Draft) -> str:
    settings = draft.preset.settings
    return draft.text(_SOURCE_IT, [*_variables(draft), *_args(draft), *_gc(draft, settings.python)])


def sbatch(draft: Draft) -> str:
    """Return `export` lines for a batch script, since `--export` cuts a value at its first comma."""
    settings = draft.preset.settings
    body = [
        *_variables(draft),
        "",
        *comment(["Otherwise `sbatch --export=NONE`, or a list of names, would keep these from the tasks."]),
        "export SLURM_EXPORT_ENV=ALL",
    ]
    if settings.env:
        names = ",".join(settings.env)
        pyxis = (
            "With pyxis, the image's own values win unless they are named. If your pyxis does not read this "
            f"variable, or you give srun the option already, add --container-env={names}"
        )
        earlier = '"${PYXIS_CONTAINER_ENV:+,$PYXIS_CONTAINER_ENV}"'
        body += ["", *comment([pyxis]), f"export PYXIS_CONTAINER_ENV={names}{earlier}"]
    if settings.unset:
        draft.warnings.append(
            "If a container image sets what this preset unsets, start the command with "
            f"`env {' '.join(f'-u {name}' for name in settings.unset)}`."
        )
    if settings.python:
        draft.warnings.append(
            "In a container, the gc settings need the folder $AUTOTUNE_GC in --container-mounts, "
            "and first on the PYTHONPATH inside."
        )
    body += [*_args(draft), *_gc(draft, settings.python)]
    return draft.text(
        "Source or paste this in the batch script, after your own exports and before srun.", body
    )


def megatron(draft: Draft) -> str:
    python = dict(draft.preset.settings.python)
    interval = python.pop("gc_interval", None)
    gc_args = ["--manual-gc", "--manual-gc-interval", str(interval)] if interval else []
    return draft.text(_SOURCE_IT, [*_variables(draft), *_args(draft, gc_args), *_gc(draft, python)])


def torchtitan(draft: Draft) -> str:
    settings = draft.preset.settings
    draft.warnings += [
        f"{who} overwrites {name}."
        for name, who in _TORCHTITAN_OVERWRITES.items()
        if name in settings.env or name in settings.unset
    ]
    python = dict(settings.python)
    if threshold := python.pop("gc_threshold", None):
        reason = "torchtitan turns automatic collection off, so it would do nothing."
        draft.leave_out([f"python.gc_threshold={threshold}"], reason)
    interval = python.pop("gc_interval", None)
    body = [*_variables(draft), *_args(draft, ["--training.gc_freq", str(interval)] if interval else [])]
    if any(word.startswith("--") and "." in word.partition("=")[0] for word in settings.args):
        draft.warnings.append("torchtitan 0.4 takes no dotted flags: there, set the preset's in your recipe.")
    if interval:
        draft.warnings.append(
            f"With torchtitan 0.4, leave ${ARGS_VARIABLE} out and replace `--module M --config F` with "
            "`--module autotune_preset --config M.F`, which sets gc_freq."
        )
        body += [
            "",
            *_module("AUTOTUNE_RECIPE", "autotune_preset.py", render("torchtitan", interval=interval)),
        ]
    return draft.text(_SOURCE_IT, [*body, *_gc(draft, python)])


def _variables(draft: Draft) -> list[str]:
    lines = draft.variables(lambda name, value: f"export {name}={shlex.quote(value)}")
    for name in draft.preset.settings.unset:
        lines += [*comment(about(draft.preset, name)), f"unset {name}"]
    return lines


def _args(draft: Draft, gc_args: Sequence[str] = ()) -> list[str]:
    """Return the export of the arguments, even of none, so that a launch script suits any preset."""
    words = [*draft.preset.settings.args, *gc_args]
    joined = shlex.join(words)
    use = f"COMMAND ${ARGS_VARIABLE}" if joined == " ".join(words) else f'eval "COMMAND ${ARGS_VARIABLE}"'
    if words:
        draft.warnings.append(f"The job needs arguments too. Launch it as: {use}")
    sentences = about_args(draft.preset) + (about(draft.preset, "python.gc_interval") if gc_args else [])
    return ["", *comment(sentences), f"export {ARGS_VARIABLE}={shlex.quote(joined)}"]


def _gc(draft: Draft, python: Mapping[str, int]) -> list[str]:
    if not python:
        return []
    sentences = [
        " ".join([f"{name} = {value}.", *about(draft.preset, f"python.{name}")])
        for name, value in python.items()
    ]
    sentences.append(
        "Python has no variable for gc, so the rest writes a start-up file. Every node must see its folder: "
        "if $HOME is not shared, source this on each node."
    )
    source = standalone_sitecustomize(python)
    return ["", *comment(sentences), *_module("AUTOTUNE_GC", "sitecustomize.py", source)]


def _module(variable: str, file_name: str, source: str) -> list[str]:
    """Puts a module on PYTHONPATH. It is renamed into place, since another job may be importing it."""
    folder = f'"${variable}"'
    scratch = f'"${variable}/$(uname -n).$$"'
    return [
        f'export {variable}="${{XDG_CACHE_HOME:-${{HOME:-$(mktemp -d)}}/.cache}}/{cache_name(source)}"',
        f"{{ mkdir -p {folder} 2>/dev/null && [ -w {folder} ]; }} || {variable}=$(mktemp -d)",
        f'export PYTHONPATH="${variable}${{PYTHONPATH:+:$PYTHONPATH}}"',
        f"cat >{scratch} <<'AUTOTUNE_END'",
        source.rstrip("\n"),
        "AUTOTUNE_END",
        f'mv -f {scratch} "${variable}/{file_name}"',
    ]
