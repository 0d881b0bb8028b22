"""What can be learnt of this machine without importing torch."""

import csv
import os
import platform
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from autotune.records.stack import Stack

_MALLOCS = ("libjemalloc.so.2", "libtcmalloc_minimal.so.4")


@dataclass(frozen=True)
class Gpu:
    index: str
    uuid: str
    name: str
    total_mib: float | None
    used_mib: float | None
    capability: str


def visible_gpus(env: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that a process with this environment would see."""
    query = "--query-gpu=index,uuid,name,memory.total,memory.used,compute_cap"
    try:
        table = subprocess.run(
            ["nvidia-smi", query, "--format=csv,noheader,nounits"],
            env={**os.environ, **env},
            capture_output=True,
            text=True,
            timeout=60,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [row for row in csv.reader(table.splitlines(), skipinitialspace=True) if len(row) == 6]
    gpus = [Gpu(row[0], row[1], row[2], _number(row[3]), _number(row[4]), row[5]) for row in rows]
    if (chosen := env.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    names = [name.strip() for name in chosen.split(",") if name.strip()]
    if any(name.startswith("MIG-") for name in names):  # a slice: the parent's memory says nothing of it
        return [Gpu(gpu.index, gpu.uuid, gpu.name, None, None, gpu.capability) for gpu in gpus[:1]]
    return [
        gpu
        for name in names
        for gpu in gpus
        if name == gpu.index or (name.startswith("GPU-") and gpu.uuid.startswith(name))
    ]


def this_machine() -> Stack:
    gpus = visible_gpus(os.environ)
    preloads = [
        str(path)
        for name in _MALLOCS
        for folder in (f"/usr/lib/{platform.machine()}-linux-gnu", "/usr/lib64")
        if (path := Path(folder, name)).exists()
    ]
    host: dict[str, Any] = {
        "nodes": 1,
        "gpus_per_node": len(gpus),
        "cpus": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "python": platform.python_version(),
        "torch": _version("torch"),
        "te": _version("transformer_engine"),
        "facts": {"preloads": ":".join(preloads)},
    }
    if not gpus:
        return Stack(device="cpu", **host)
    first = gpus[0]
    return Stack(
        device="cuda",
        gpu=first.name,
        gpu_memory_gib=first.total_mib and round(first.total_mib / 1024, 1),
        capability=first.capability if _number(first.capability) else None,
        cuda=_version("nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12") or os.environ.get("CUDA_VERSION"),
        cudnn=_version("nvidia-cudnn-cu13", "nvidia-cudnn-cu12") or os.environ.get("CUDNN_VERSION"),
        nccl=_version("nvidia-nccl-cu13", "nvidia-nccl-cu12") or os.environ.get("NCCL_VERSION"),
        **host,
    )


def stack_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """What differs among the fields that both stacks know."""
    names = [
        "device",
        "gpu",
        "nodes",
        "gpus_per_node",
        "ranks",
        "python",
        "torch",
        "cuda",
        "cudnn",
        "nccl",
        "te",
    ]
    if old.get("device") == "cpu":
        names.append("cpus")
    return [
        f"{name} was {old[name]} and is now {new[name]}"
        for name in names
        if old.get(name) is not None and new.get(name) is not None and not _same(old[name], new[name])
    ]


def _same(old: object, new: object) -> bool:
    """torch calls its CUDA 12.8 where the package is 12.8.90, and only one of them names its build."""
    if old == new:
        return True
    parts = [str(value).partition("+")[0].split(".") for value in (old, new)]
    both_builds = "+" in str(old) and "+" in str(new)
    return not both_builds and all(a == b for a, b in zip(*parts, strict=False))


def _version(*distributions: str) -> str | None:
    for name in distributions:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
