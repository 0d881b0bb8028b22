"""Applying a preset to the running process."""

import os
import sys
import warnings
from collections.abc import Container
from pathlib import Path

from autotune.hook import runtime, torch_settings
from autotune.hook.put_back import APPLIED, SUSPENDED
from autotune.presets.load import load_preset
from autotune.records.config import Settings
from autotune.records.preset import Preset

_READ_AT_START = ("LD_", "MALLOC_", "GLIBC_", "TCMALLOC_", "PYTHON")
_READ_ON_IMPORT = {
    "torch": ("OMP_", "GOMP_", "KMP_", "MKL_"),
    "torch._dynamo.config": ("TORCH_DYNAMO_", "TORCHDYNAMO_"),
    "torch._inductor.config": ("TORCHINDUCTOR_",),
    "transformer_engine": ("NVTE_TORCH_COMPILE",),
}
_ALLOCATOR = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
# Transformer Engine reads most of its variables as layers are built, and building one starts CUDA.
_READ_WITH_CUDA = ("CUDA_", "CUBLAS", "CUDNN_", "TORCH_BLAS_", "NVTE_", "UB_", *_ALLOCATOR)
_READ_WITH_GROUP = ("NCCL_", "TORCH_NCCL_", "GLOO_")


def apply(preset: Preset | str | Path) -> list[str]:
    """Set the preset's variables and `python` settings in this process, and return its argument flags.

    Call it first, before torch is imported. A RuntimeWarning names each variable that comes too late
    for this process. It is set all the same, for the processes that this one starts.
    """
    settings = (preset if isinstance(preset, Preset) else load_preset(preset)).settings
    settings = unless_suspended(settings)
    wanted = dict.fromkeys(settings.unset) | settings.env
    late = [
        f"{name} ({reason})"
        for name, value in wanted.items()
        if value != os.environ.get(name) and (reason := _why_late(name, value))
    ]
    if late:
        warnings.warn(
            f"Too late to take effect in this process: {', '.join(late)}. "
            "Start the job with `autotune run PRESET -- COMMAND`.",
            RuntimeWarning,
            stacklevel=2,
        )
    if edits := [*settings.files, *(f"the removal of {switch}" for switch in settings.remove_args)]:
        warnings.warn(
            f"A running job cannot be given {', '.join(edits)} as the preset has it. "
            "Use `autotune patch`, or start the job with `autotune run PRESET -- COMMAND`.",
            RuntimeWarning,
            stacklevel=2,
        )
    for name in settings.unset:
        os.environ.pop(name, None)
    os.environ.update(settings.env)
    runtime.apply(dict(settings.python))
    torch_settings.apply(dict(settings.python))
    return list(settings.args)


def unless_suspended(settings: Settings) -> Settings:
    """Return the settings, or none in a job whose preset `verify` gives and withholds by itself."""
    if "AUTOTUNE_PROBE" in os.environ:
        os.environ[APPLIED] = "1"
    return Settings() if SUSPENDED in os.environ else settings


def is_read_early(name: str, value: str | None) -> bool:
    """Whether a variable is read before a recipe that has imported its framework can set it."""
    prefixes = (*_READ_AT_START, *(prefix for group in _READ_ON_IMPORT.values() for prefix in group))
    return name.startswith(prefixes) or (name in _ALLOCATOR and "backend" in (value or ""))


def why_late(
    name: str, value: str | None, modules: Container[str], has_cuda: bool, has_group: bool
) -> str | None:
    """Return why a process that has come this far has read the variable already."""
    if name.startswith(_READ_AT_START):
        return "read only when a process starts"
    for module, prefixes in _READ_ON_IMPORT.items():
        if module in modules and name.startswith(prefixes):
            return f"{module} is already imported"
    if "torch" in modules and name in _ALLOCATOR and "backend" in (value or ""):
        return "torch chose its allocator backend on import"
    if has_cuda and name.startswith(_READ_WITH_CUDA):
        return "CUDA is already initialised"
    return "the process group already exists" if has_group and name.startswith(_READ_WITH_GROUP) else None


def _why_late(name: str, value: str | None) -> str | None:
    torch = sys.modules.get("torch")
    has_cuda = bool(torch and torch.cuda.is_initialized())
    has_group = bool(torch and torch.distributed.is_available() and torch.distributed.is_initialized())
    return why_late(name, f"{value}{os.environ.get(name)}", sys.modules, has_cuda, has_group)
