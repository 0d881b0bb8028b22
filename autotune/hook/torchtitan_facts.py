"""What a torchtitan trainer runs with, and which of its options could change that."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from . import checkpoints, depth
from .means import can_compile, has_spare_memory
from .parsers import parse

AMOUNTS = {  # by option, its fact
    "parallelism.tensor_parallel_degree": "tp",
    "parallelism.pipeline_parallel_degree": "pp",
    "parallelism.context_parallel_degree": "cp",
    "parallelism.expert_parallel_degree": "ep",
    "parallelism.expert_tensor_parallel_degree": "etp",
    "parallelism.data_parallel_shard_degree": "dp_shard",
    "parallelism.data_parallel_replicate_degree": "dp_replicate",
    "parallelism.pipeline_parallel_layers_per_stage": "stage_layers",
    "parallelism.pipeline_parallel_microbatch_size": "pipeline_micro_batch",
    "training.local_batch_size": "micro_batch",
    "training.global_batch_size": "global_batch",
    "training.seq_len": "seq",
}
_LEVERS = {
    **AMOUNTS,
    "training.global_batch_size": "",
    "parallelism.pipeline_parallel_schedule": "schedule",
    "training.disable_cuda_graphs": "graphs_disabled",
    "training.gc_freq": "",
    "activation_checkpoint.mode": "recompute_mode",
    "compile.enable": "compiled_model",
    "optimizer.implementation": "optimizer",
    "parallelism.fsdp_reshard_after_forward": "reshard",
}
_MODES = {"Full": "full", "Selective": "selective", "MemoryBudget": "memory_budget"}


def facts(trainer: Any) -> Iterator[tuple[str, Any]]:
    config = getattr(trainer, "job_config", None) or trainer.config
    values = {option: value for option in _LEVERS if (value := _field(config, option)) is not None}
    yield from ((_LEVERS[option], value) for option, value in values.items() if _LEVERS[option])
    if "training.disable_cuda_graphs" in values and not _takes_split_batches():
        values.pop("parallelism.pipeline_parallel_degree", None)
    yield "options", " ".join(values) if parse.from_argv or parse.file else ""  # 0.4 parses none of them
    yield from parse.route()
    yield "spare_memory", has_spare_memory()
    yield "kernels", "inductor" if can_compile(sys.modules["torch"].cuda.is_initialized()) else ""
    for section in ("model", "model_spec"):
        if flavor := _field(config, f"{section}.flavor"):
            yield "model", f"{_field(config, f'{section}.name')} {flavor}"
    if (_field(config, "training.global_batch_size") or 0) > 0:
        micro_batch, accumulation = config.training.local_batch_size, trainer.gradient_accumulation_steps
        yield from (("accumulation", accumulation), ("rank_batch", micro_batch * accumulation))
        yield "global_batch", config.training.global_batch_size
    elif "training.global_batch_size" in values:
        yield "batch_follows", True
    yield "sequence_parallel", _field(config, "parallelism.enable_sequence_parallel") is not False
    if "activation_checkpoint.mode" not in values and hasattr(config, "activation_checkpoint"):
        kind = type(config.activation_checkpoint).__qualname__
        yield "recompute_mode", next((mode for name, mode in _MODES.items() if name in kind), "none")
    model = getattr(trainer, "model_args", None) or getattr(trainer, "model_config", None) or config.model
    yield from shape(model)
    yield depth.fact(*map(depth.fields_of, (model, config.parallelism, config.training)))
    if (_field(config, "training.num_tokens_per_train_step") or 0) > 0:
        yield "accumulation", trainer.gradient_accumulation_steps
    yield from _recipes_checkpoint(config)


def _takes_split_batches() -> bool:
    """Return whether torch's pipeline takes its micro-batches as torchtitan gives them from 0.3 on."""
    schedules = importlib.import_module("torch.distributed.pipelining.schedules")
    return "arg_mbs" in inspect.signature(schedules.PipelineScheduleSingle.step).parameters


def shape(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield a model's shape from its config, which is nested by layer from 0.3 on."""
    layers = getattr(model, "layers", ())
    attention = getattr(model, "first_attention", model)
    moe = next(filter(None, (getattr(layer, "moe", None) for layer in layers)), None)
    if getattr(model, "moe_enabled", True):
        moe = moe or getattr(model, "moe_args", None)
    found = {
        "layers": len(layers) or _field(model, "n_layers"),
        "hidden": _field(model, "dim"),
        "vocab": _field(model, "vocab_size"),
        "heads": _field(attention, "n_heads"),
        "kv_heads": _field(attention, "n_kv_heads"),
        "head_dim": _field(attention, "head_dim"),
        "attention": _field(model, "attn_type"),
        "ffn": _mlp_width(model, moe),
        "tied": bool(_field(model, "enable_weight_tying")),
        "moe": bool(moe),
        "experts": _field(moe, "num_experts"),
        "active_experts": _field(moe, "top_k") or _field(moe, "router.top_k"),
    }
    return ((fact, value) for fact, value in found.items() if value is not None)


def _mlp_width(model: Any, moe: Any) -> Any:
    if moe:
        names = ("routed_experts.inner_experts.hidden_dim", "experts.hidden_dim")
        return _field(model, "moe_inter_dim") or next(
            filter(None, (_field(moe, name) for name in names)), None
        )
    if layers := getattr(model, "layers", None):
        return _field(layers[0], "feed_forward.w1.out_features")
    if unit := _field(model, "multiple_of"):  # as Llama derives it
        return int(-(-int(8 * model.dim // 3 * (model.ffn_dim_multiplier or 1)) // unit) * unit)
    return _field(model, "hidden_dim")


def _recipes_checkpoint(config: Any) -> Iterator[tuple[str, Any]]:
    """A probe's own folders replace those that a config function of 0.3 names, so that is called again."""
    if hasattr(config, "checkpoint") and hasattr(config, "dump_folder"):
        recipe = sys.modules["torchtitan.config"].ConfigManager()._load_config(sys.argv[1:])[0]
        if config.checkpoint.enable and "dataloader" not in config.checkpoint.exclude_from_loading:
            yield (
                "checkpoint",
                checkpoints.of_torchtitan(recipe.dump_folder, recipe.checkpoint.folder) or "none",
            )


def _field(config: Any, option: str) -> Any:
    return functools.reduce(lambda section, name: getattr(section, name, None), option.split("."), config)
