"""The stack and the job's layout, as a rank sees them after its first step."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

from . import depth, job_facts
from .numa import is_bound
from .reporter import launcher_rank

_FRAMEWORKS = (  # the first whose module is loaded; outer frameworks come before those they build on
    ("autotune.trainer", "builtin"),
    ("megatron.bridge", "megatron-bridge"),
    ("nemo.lightning", "nemo"),
    ("swift.megatron", "swift-megatron"),
    ("megatron.core.sequence_parallel", "megatron-deepspeed"),
    ("megatron.training", "megatron"),
    ("torchtitan", "torchtitan"),
    ("litgpt", "litgpt"),
    ("transformers.trainer", "hf-trainer"),
    ("lightning.pytorch", "lightning"),
    ("pytorch_lightning", "lightning"),
    ("deepspeed", "deepspeed"),
)
_LIBRARIES = (
    *("transformers", "trl", "peft", "accelerate", "datasets", "deepspeed", "lightning", "torchtitan"),
    *("nemo", "megatron.core", "megatron.bridge", "flash_attn", "triton", "torchao", "bitsandbytes", "numpy"),
)
_FP8_RECIPES = {
    "DelayedScaling": "delayed",
    "Float8CurrentScaling": "current",
    "Float8BlockScaling": "blockwise",
    "MXFP8BlockScaling": "mxfp8",
    "NVFP4BlockScaling": "nvfp4",
}


def describe(torch: Any, optimizer: Any, fields: Sequence[str] = ()) -> dict[str, Any]:
    """The fields of a `Stack`, with this process's `rank`, `node` and pipeline `stage`.

    `fields` are those to read from Megatron Core's configs.
    """
    found: dict[str, Any] = {
        "rank": str(launcher_rank()),
        "node": os.environ.get("AUTOTUNE_NODE") or os.environ.get("SLURMD_NODENAME") or os.uname().nodename,
        "python": ".".join(map(str, sys.version_info[:3])),
        "cpus": os.cpu_count(),
    }
    facts = {"framework": next((name for module, name in _FRAMEWORKS if module in sys.modules), "none")}
    with contextlib.suppress(Exception):  # a lazy module runs code of its own for this
        facts["libraries"] = _libraries()
    if torch is not None:
        # Much of this is private to its library. What cannot be read stays unknown; the job must go on.
        for into, reader in (
            (found, _device(torch)),
            (found, _ranks(torch)),
            (found, _transformer_engine()),
            (found, _pipeline_stage()),
            (facts, _gpu_facts(torch)),
            (facts, _torch_facts(torch)),
            (facts, _sharding_facts(optimizer)),
            (facts, _megatron_facts(fields)),
            (facts, _fp8_facts()),
            (facts, depth.of_hugging_face()),
            *((facts, reader) for reader in job_facts.readers()),
        ):
            with contextlib.suppress(Exception):
                for name, value in reader:
                    into[name] = value if into is found or isinstance(value, str) else str(value).lower()
    return dict(found, facts=facts)


def _device(torch: Any) -> Iterator[tuple[str, Any]]:
    yield "torch", str(torch.__version__)
    yield "device", "cuda" if torch.cuda.is_initialized() else "cpu"
    yield "cpus", len(os.sched_getaffinity(0))
    if torch.cuda.is_initialized():
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        yield "gpu", gpu.name
        yield "gpu_memory_gib", round(gpu.total_memory / 2**30, 1)
        if not (is_amd := getattr(torch.version, "hip", None)):
            yield "capability", f"{gpu.major}.{gpu.minor}"
            yield "cuda", torch.version.cuda
        yield "nccl", ".".join(map(str, torch.cuda.nccl.version()[:3]))
        if is_amd:  # its "cuDNN" is MIOpen
            return
        cudnn = torch.backends.cudnn.version()
        major, rest = divmod(cudnn, 10000 if cudnn >= 90000 else 1000)
        yield "cudnn", f"{major}.{rest // 100}.{rest % 100}"


def _gpu_facts(torch: Any) -> Iterator[tuple[str, Any]]:
    if torch.cuda.is_initialized():
        if hip := getattr(torch.version, "hip", None):
            yield "gpu_vendor", "amd"
            yield "rocm", ".".join(hip.split(".")[:2])
        yield "numa_bound", is_bound(torch)


def _grouped(torch: Any) -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def _ranks(torch: Any) -> Iterator[tuple[str, Any]]:
    if _grouped(torch):
        yield "rank", str(torch.distributed.get_rank())
        yield "ranks", torch.distributed.get_world_size()
        yield "nodes", torch.distributed.get_world_size() // int(os.environ["LOCAL_WORLD_SIZE"])


def _transformer_engine() -> Iterator[tuple[str, Any]]:
    yield "te", metadata.version("transformer_engine")


def _libraries() -> str:
    versions = {name: getattr(sys.modules.get(name), "__version__", "") for name in _LIBRARIES}
    return " ".join(f"{name}={version}" for name, version in versions.items() if version)


def _pipeline_stage() -> Iterator[tuple[str, Any]]:
    yield "stage", sys.modules["megatron.core.parallel_state"].get_pipeline_model_parallel_rank()


def _torch_facts(torch: Any) -> Iterator[tuple[str, Any]]:
    backend = str(torch.distributed.get_backend()) if _grouped(torch) else "none"
    on_gpu = torch.cuda.is_initialized() and backend != "gloo"  # the default group's name is "undefined"
    yield "backend", "none" if backend == "none" else "nccl" if on_gpu else "gloo"
    yield "deterministic", torch.are_deterministic_algorithms_enabled()
    yield "uses_te", _has_te_layers(torch)
    dynamo = sys.modules.get("torch._dynamo.utils")
    yield "compile", bool(dynamo and dynamo.counters.get("stats", {}).get("unique_graphs"))
    if on_gpu:
        yield "pinned_memory", bool(torch.cuda.host_memory_stats().get("allocated_bytes.peak"))


def _has_te_layers(torch: Any) -> bool:
    """An import shows nothing, since peft imports Transformer Engine wherever it is installed."""
    if "transformer_engine.pytorch" not in sys.modules:
        return False
    kinds = (kind for kind in set(map(type, gc.get_objects())) if issubclass(kind, torch.nn.Module))
    return any(base.__module__.startswith("transformer_engine.") for kind in kinds for base in kind.__mro__)


def _sharding_facts(optimizer: Any) -> Iterator[tuple[str, Any]]:
    if "megatron.core" in sys.modules:  # its optimizers hold plain copies of the weights
        return
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    fsdp = any(hasattr(weight, "_fsdp_flattened") for weight in weights)
    for weight in weights:
        if hasattr(weight, "device_mesh"):
            mesh = weight.device_mesh
            for axis, placement in enumerate(weight.placements):
                name = mesh.mesh_dim_names[axis] if mesh.mesh_dim_names else ""
                if name in ("tp", "ep"):
                    yield name, mesh.size(axis)
                elif not placement.is_replicate():
                    fsdp = True
    yield "fsdp", fsdp


def _megatron_facts(fields: Sequence[str]) -> Iterator[tuple[str, Any]]:
    if "megatron.core" in sys.modules:
        from . import megatron_facts

        yield from megatron_facts.facts(fields)


def _fp8_facts() -> Iterator[tuple[str, Any]]:
    if "transformer_engine.pytorch" not in sys.modules:
        yield "fp8", "none"
        return
    layer = sys.modules["transformer_engine.pytorch.module.base"].TransformerEngineBaseModule
    recipes = (
        found.fp8_meta["recipe"] for found in gc.get_objects() if issubclass(type(found), layer) and found.fp8
    )
    recipe = next(recipes, None)
    yield "fp8", _FP8_RECIPES[type(recipe).__name__] if recipe else "none"
    yield "fp8_attention", bool(getattr(recipe, "fp8_dpa", False))
