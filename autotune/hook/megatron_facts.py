"""Facts on a job that is built on Megatron Core, from the configs that it trains with."""

from __future__ import annotations

import gc
import re
import sys
from collections import ChainMap
from enum import Enum
from functools import reduce
from importlib.util import find_spec
from math import gcd

from . import checkpoints, depth

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    Facts = Iterator[tuple[str, Any]]

_HOLDERS = (
    # A class, and the paths from its instance to configs. Where several have a field, the first counts.
    ("megatron.core.models.common.language_module.language_module", "LanguageModule", ("config", "")),
    ("megatron.core.distributed.data_parallel_base", "_BaseDataParallel", ("config", "ddp_config")),
    (
        "megatron.bridge.training.state",
        "GlobalState",
        (
            *("cfg.model", "cfg.ddp", "cfg.optimizer", "cfg.dist", "cfg.train", "cfg.peft", "cfg.checkpoint"),
            *("cfg.dataset", "cfg.dataset.dataset_kwargs", "cfg.dataset.offline_packing_specs", "cfg"),
        ),
    ),
    (
        "lightning.pytorch.trainer.trainer",
        "Trainer",
        ("strategy", "datamodule", "datamodule.dataset_kwargs", "lightning_module.model_transform"),
    ),
)
_EXTENSIONS = ("deep_ep", "fused_weight_gradient_mlp_cuda", "hybrid_ep_cpp")
_SWITCHES = {
    "sequence_parallel": ("sequence_parallel",),
    "distributed_optimizer": ("use_distributed_optimizer",),
    "fsdp": ("use_torch_fsdp2", "use_megatron_fsdp", "use_custom_fsdp"),
    "moe": ("num_moe_experts", "num_experts"),
    "tp_overlap": ("tp_comm_overlap",),
    "nccl_ub": ("nccl_ub",),
    "fp8_param_gather": ("fp8_param_gather",),
}


def facts(fields: Sequence[str]) -> Facts:
    """Yield the job's layout, and `config.NAME` for each of the `fields` that it gives a value."""
    state = sys.modules["megatron.core.parallel_state"]
    yield "tp", state.get_tensor_model_parallel_world_size()
    yield "pp", state.get_pipeline_model_parallel_world_size()
    yield "cp", state.get_context_parallel_world_size()
    yield "ep", state.get_expert_model_parallel_world_size()
    yield "megatron", sys.modules["megatron.core"].__version__.partition("+")[0]
    yield "extensions", ",".join(name for name in _EXTENSIONS if find_spec(name)) or "none"
    if configs := ChainMap(*_configs()):
        yield from config_facts(configs.get, fields)
        yield from _checkpoint(configs.get)
        yield from _batch(configs.get)
        if "megatron.bridge" in sys.modules or "nemo.lightning" in sys.modules:  # else its arguments tell
            yield depth.fact(*configs.maps)


def config_facts(get: Callable[[str], Any], fields: Sequence[str]) -> Facts:
    """Yield what follows from a job's configs alone, given their fields by name."""
    for name in fields:
        if get(name) is not None:
            yield f"config.{name}", _text(get(name))
    for fact, names in _SWITCHES.items():
        yield fact, any(map(get, names))
    has_graphs = get("enable_cuda_graph") or get("external_cuda_graph")
    yield "cuda_graphs", bool(has_graphs or get("cuda_graph_impl") not in (None, "none"))
    if "megatron.bridge" in sys.modules:
        yield "comm_overlap", get("comm_overlap") is not None
    if "megatron.bridge" in sys.modules or "nemo.lightning" in sys.modules:
        yield "lora", get("target_modules") is not None
    if get("recompute_granularity") == "full":
        stages = get("pipeline_model_parallel_size") * (get("virtual_pipeline_model_parallel_size") or 1)
        is_all = get("recompute_method") == "uniform"
        yield "recompute_layers", get("num_layers") // stages if is_all else get("recompute_num_layers")
    if count := parameters(get):
        yield "parameters", count
    yield from shape(get)
    yield "recompute_mode", get("recompute_granularity") or "none"
    if get("num_layers_per_virtual_pipeline_stage"):
        yield "stage_layers", get("num_layers_per_virtual_pipeline_stage")
    else:
        yield "vpp", get("virtual_pipeline_model_parallel_size") or 1
    if etp := get("expert_tensor_parallel_size"):  # one that is not given has been set to tp by now
        has_experts = get("num_moe_experts") or get("num_experts")
        is_tp = etp == get("tensor_model_parallel_size")
        yield "etp", etp if not is_tp else f"tp,{etp}" if has_experts else "tp"


def shape(get: Callable[[str], Any]) -> Facts:
    """Yield what is known of the model's shape and of a batch that grows, given the fields by name."""
    experts, gated = get("num_moe_experts") or get("num_experts"), get("gated_linear_unit")
    found = {
        "layers": get("num_layers"),
        "hidden": get("hidden_size"),
        "heads": get("num_attention_heads"),
        "kv_heads": None if get("multi_latent_attention") else get("num_query_groups"),
        "head_dim": get("kv_channels"),
        "ffn": (experts and get("moe_ffn_hidden_size")) or get("ffn_hidden_size"),
        "vocab": get("vocab_size") or get("padded_vocab_size"),
        "seq": get("seq_length"),
        "experts": experts or None,
        "active_experts": get("moe_router_topk") if experts else None,
        "gated": gated,
        "tied": get("share_embeddings_and_output_weights"),
        "batch_unit": _batch_unit(get),
    }
    return ((fact, value) for fact, value in found.items() if value is not None)


def _batch_unit(get: Callable[[str], Any]) -> int | None:
    sizes = re.findall(r":\s*(\d+)", get("step_batch_size_schedule") or "")
    if ramp := get("rampup_batch_size"):
        sizes = [*ramp[:2], get("global_batch_size") or 0]
    return reduce(gcd, map(int, sizes)) if sizes else None


def _checkpoint(get: Callable[[str], Any]) -> Facts:
    """A probe is made to take the weights alone, so the job itself is taken to want the optimizer too."""
    takes_state = not get("no_load_optim") and get("load_optim") is not False
    kind = checkpoints.of_megatron(get("load"), takes_state)
    yield "checkpoint", kind or checkpoints.of_megatron(get("pretrained_checkpoint"), False) or "none"


def parameters(get: Callable[[str], Any]) -> int | None:
    """Return about how many weights a transformer has, given its config's fields by name."""
    layers, width, heads = get("num_layers"), get("hidden_size"), get("num_attention_heads")
    if not (layers and width and heads):
        return None
    attention = (
        2 * width * (get("kv_channels") or width // heads) * (heads + (get("num_query_groups") or heads))
    )
    inner = get("ffn_hidden_size") or 4 * width
    if experts := get("num_moe_experts") or get("num_experts"):
        inner = experts * (get("moe_ffn_hidden_size") or inner) + (
            get("moe_shared_expert_intermediate_size") or 0
        )
    mlp = (3 if get("gated_linear_unit") or get("swiglu") else 2) * width * inner
    return int(layers * (attention + mlp) + 2 * width * (get("vocab_size") or 0))


def _configs() -> list[dict[str, Any]]:
    """Return the fields of each config, those of the model and its gradient buffers first."""
    kinds = [
        (getattr(sys.modules[module], name), paths)
        for module, name, paths in _HOLDERS
        if module in sys.modules
    ]
    wanted = tuple(kind for kind, _ in kinds)
    instances = [found for found in gc.get_objects() if issubclass(type(found), wanted)]
    owners = [
        _follow(found, path)
        for kind, paths in kinds
        for found in instances
        if isinstance(found, kind)
        for path in paths
    ]
    owners.append(getattr(sys.modules.get("megatron.training.global_vars"), "_GLOBAL_ARGS", None))
    return [owner if isinstance(owner, dict) else vars(owner) for owner in owners if _has_fields(owner)]


def _has_fields(owner: Any) -> bool:
    return isinstance(owner, dict) or hasattr(owner, "__dict__")


def _follow(owner: Any, path: str) -> Any:
    for name in filter(None, path.split(".")):
        owner = getattr(owner, name, None)
    return owner


def _text(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return ",".join(map(_text, value))
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, (str, int, float)):
        return str(value).lower()
    return str(getattr(value, "__name__", type(value).__name__))


def _batch(get: Callable[[str], Any]) -> Facts:
    """Yield the micro-batch, and the rest of the batch if that does not follow from the micro-batch."""
    calculator = sys.modules["megatron.core.num_microbatches_calculator"]
    # Megatron-LM derives a global batch that is not given from the micro-batch.
    is_derived = get("data_parallel_size") and not ({"megatron.bridge", "nemo.lightning"} & set(sys.modules))
    size, passes = calculator.get_micro_batch_size(), calculator.get_num_microbatches()
    yield "micro_batch", size
    if get("rampup_batch_size") or get("step_batch_size_schedule"):
        return
    if is_derived and not any(word.startswith("--global-batch-size") for word in sys.argv):
        yield "batch_follows", True
        return
    yield from (("accumulation", passes), ("rank_batch", size * passes))
    yield "global_batch", calculator.get_current_global_batch_size()
