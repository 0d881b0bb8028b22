"""The search that a batch script or a RayJob runs, and its words as shell text without secrets."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from autotune.errors import InputError
from autotune.masking import MASK, mask_command
from autotune.probe.srun import calls_srun, sbatch_options, size_of, steps_of
from autotune.records.study import Request

_SLURM_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_OUR_TIME = re.compile(r"(?:(\d+(?:\.\d+)?)d)?(?:(\d+(?:\.\d+)?)h)?(?:(\d+(?:\.\d+)?)m(?:in)?)?(?:(\d+)s)?")


@dataclass(frozen=True)
class Search:
    arguments: tuple[str, ...]
    """As they follow `autotune search`."""
    request: Request
    executor: str | None
    """None if the arguments leave it open."""
    study: str | None


@dataclass(frozen=True)
class Allocation:
    name: str
    nodes: int
    gpus_per_node: int | None
    time_s: int | None


@dataclass(frozen=True)
class Script:
    text: str
    secrets: dict[str, str]
    """The variables that `text` reads in place of secrets, with their values."""


def allocate(search: Search, name: str, nodes: int | None, gpus: int | None, time: str | None) -> Allocation:
    """What is not given is what one probe needs, by the search's options or else by the command's `srun`."""
    probe = search.request
    env = {variable: value for variable, value in os.environ.items() if not variable.startswith("SLURM_")}
    batch = size_of(sbatch_options(probe.command, env), {})
    if calls_srun(probe.command):
        whole = nodes or (probe.nodes if probe.nodes > 1 else batch.nodes)
        said = dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), str(whole))
        steps = steps_of(probe.command, env | (said if nodes or whole > 1 else {}))
        if not (steps.is_sure and (batch.is_sure or nodes)):
            raise InputError(
                "The command does not show how many nodes its srun takes. Give the job's --nodes."
            )
        per_node = steps.gpus_per_node if probe.gpus_per_node is None else probe.gpus_per_node
        if steps.has_gpus and not (per_node or gpus or batch.gpus_per_node):
            raise InputError("The command computes the GPUs of its srun. Give the job's --gpus-per-node.")
        probe = replace(probe, nodes=max(probe.nodes, steps.nodes), gpus_per_node=per_node)
    if nodes is not None and nodes < probe.nodes:
        raise InputError(f"One probe takes {probe.nodes} nodes, but the job's --nodes is {nodes}.")
    if gpus is not None and gpus < (probe.gpus_per_node or 0):
        raise InputError(
            f"One probe takes {probe.gpus_per_node} GPUs a node, but the job's --gpus-per-node is {gpus}."
        )
    gpus = next((count for count in (gpus, probe.gpus_per_node) if count is not None), batch.gpus_per_node)
    return Allocation(name, nodes or probe.nodes, gpus, None if time is None else seconds(time))


def seconds(time: str) -> int:
    """A time limit in any of Slurm's forms, or as `90m` or `1h30m`."""
    if match := _SLURM_TIME.fullmatch(time.strip()):
        days, *parts = match.groups()
        units = (3600, 60, 1) if days or parts[2] else (60, 1, 0)
        total = int(days or 0) * 86400 + sum(int(n or 0) * unit for n, unit in zip(parts, units, strict=True))
    elif match := _OUR_TIME.fullmatch(time.replace(" ", "").lower()):
        amounts = zip(match.groups(), (86400, 3600, 60, 1), strict=True)
        total = round(sum(float(amount or 0) * unit for amount, unit in amounts))
    if not match or not total:
        raise InputError(f"--time {time} is not a time limit such as 4h, 90m or 04:00:00.")
    return total


def shell_words(words: Sequence[str], environment: Mapping[str, str]) -> Script:
    """`words` quoted for bash. A secret becomes a variable: the user's own, where one has that value."""
    secrets: dict[str, str] = {}

    def variable(secret: str) -> str:
        known = sorted(name for name, value in {**environment, **secrets}.items() if value == secret)
        names = (name for name in known if re.fullmatch(r"[A-Z][A-Z0-9_]*", name))
        name = next(names, f"AUTOTUNE_SECRET_{len(secrets) + 1}")
        secrets[name] = secret
        return f'"${{{name}}}"'

    def quote(word: str, masked: str) -> str:
        if word == masked:
            return shlex.quote(word)
        plain = masked.split(MASK)
        if not (match := re.fullmatch("(.+)".join(map(re.escape, plain)), word, re.DOTALL)):
            return variable(word)  # its own asterisks leave it unclear which part is the secret
        hidden = [*map(variable, match.groups()), ""]
        return "".join((text and shlex.quote(text)) + name for text, name in zip(plain, hidden, strict=True))

    quoted = list(map(quote, words, mask_command(words)))
    checks = "".join(f': "${{{name}:?must hold a secret that this file leaves out}}"\n' for name in secrets)
    return Script(f"{checks}search=({' '.join(quoted)})\n", secrets)
