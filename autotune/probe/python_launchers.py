"""Python scripts that hand a job to a scheduler, as a NeMo-Run launcher does, and what to run instead."""

import ast
import re
import shlex
from collections.abc import Sequence

from autotune.masking import mask_command

_REMOTE = re.compile(r"(?i)(?:slurm|skypilot|dgx_?cloud|lepton|kubeflow)_?executor")
_LOCAL = re.compile(r"(?i)(?:local|docker)_?executor\w*")
_TRAINS = re.compile(r"(?m)^\s*(?:import|from) .*\b(?:torch|jax|transformers|lightning|megatron|deepspeed)\b")
_STARTS_PROGRAMS = ("run", "call", "check_call", "check_output", "Popen", "system", "popen", "getoutput")
_SRUN_OPTIONS = {
    "--nodes": ("nodes", "num_nodes"),
    "--ntasks-per-node": ("ntasks_per_node", "num_gpus_per_node", "gpus_per_node", "devices"),
    "--gpus-per-node": ("gpus_per_node", "num_gpus_per_node", "devices"),
    "--container-image": ("container_image",),
}


def in_allocation(command: Sequence[str], options: Sequence[str] = ()) -> str:
    """Return the advice to tune a command where Slurm runs it."""
    shown = shlex.join(mask_command(command))
    return (
        f"Give `{shown}` instead, inside an allocation (the batch script or salloc), or let autotune ask for "
        f"one: `{shlex.join(['autotune', 'cluster', 'slurm', *options])} -- -- {shown}`"
    )


def instead_of_launcher(source: str, command: Sequence[str]) -> str | None:
    """Return what to do in place of running a script that only submits a job, or None for any other."""
    if not (_REMOTE.search(source) or "sbatch" in source):
        return None
    try:
        calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    names = [getattr(call.func, "attr", getattr(call.func, "id", "")) for call in calls]
    pairs = (keyword for call in calls for keyword in call.keywords)
    given = {pair.arg: pair.value.value for pair in pairs if isinstance(pair.value, ast.Constant)}
    may_run_here = given.get("direct") or any(map(_LOCAL.fullmatch, names))
    if any(map(_REMOTE.fullmatch, names)) and (not may_run_here or "--slurm" in command):
        values = {option: [given[k] for k in keys if given.get(k)] for option, keys in _SRUN_OPTIONS.items()}
        srun = ["srun", *(f"{option}={found[0]!s}" for option, found in values.items() if found), *command]
        how = "`run.run(recipe, direct=True)`" if "nemo_run" in source else "a plain call"
        return f"Have it train in its own process, with {how} in place of the executor. {in_allocation(srun)}"
    started = (
        call.args[0]
        for call, name in zip(calls, names, strict=True)
        if name in _STARTS_PROGRAMS and call.args
    )
    if not _TRAINS.search(source) and any(
        re.match(r"""[\[(f]*["']sbatch\b""", ast.unparse(w)) for w in started
    ):
        return f"Save what it gives to sbatch as job.sh. {in_allocation(['bash', 'job.sh'])}"
    return None
