"""What a framework's arguments tell of the job, by the names of `FACTS`. What they leave open is left out."""

from autotune.probe.commands import Call

Facts = dict[str, str]

_MEGATRON_SIZES = {
    "tp": "tensor_model_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "cp": "context_parallel_size",
    "ep": "expert_model_parallel_size",
}
_MEGATRON_SWITCHES = {
    "sequence_parallel": ("--sequence-parallel",),
    "fsdp": ("--use-megatron-fsdp", "--use-torch-fsdp2", "--use-custom-fsdp"),
    "distributed_optimizer": ("--use-distributed-optimizer",),
    "moe": ("--num-experts",),
    "fp8_attention": ("--fp8-dot-product-attention", "--fp8-multi-head-attention"),
    "fp8_param_gather": ("--fp8-param-gather",),
    "tp_overlap": ("--tp-comm-overlap",),
    "nccl_ub": ("--use-nccl-ub",),
    "cuda_graphs": ("--enable-cuda-graph", "--external-cuda-graph"),
    "deterministic": ("--deterministic-mode",),
}
_FP8_RECIPES = {"delayed": "delayed", "tensorwise": "current", "blockwise": "blockwise", "mxfp8": "mxfp8"}


def megatron(call: Call) -> Facts:
    options = {fact: f"--{name}" for fact, name in _MEGATRON_SIZES.items()}
    facts = _sizes(call, options)
    facts |= {fact: "true" for fact, names in _MEGATRON_SWITCHES.items() if call.has(*names)}
    if call.get("--cuda-graph-impl") not in (None, "none"):
        facts["cuda_graphs"] = "true"
    if call.has("--fp8-format") and (recipe := _FP8_RECIPES.get(call.get("--fp8-recipe") or "delayed")):
        facts["fp8"] = recipe
    if call.get("--transformer-impl") == "local":
        facts["uses_te"] = "false"
    if (
        call.hides_options
        or call.has("--yaml-cfg", "--use-checkpoint-args")
        or not call.has("--micro-batch-size")
    ):
        return facts
    # Every argument is in sight, so a missing one has its default.
    defaults = {fact: "1" for fact, name in options.items() if not call.has(name)}
    defaults |= dict.fromkeys(_MEGATRON_SWITCHES, "false") | {"uses_te": "true"}
    return defaults | ({} if call.has("--fp8-format") else {"fp8": "none"}) | facts


def megatron_bridge(call: Call) -> Facts:
    switches = {
        "sequence_parallel": "model.sequence_parallel",
        "fsdp": "ddp.use_megatron_fsdp",
        "distributed_optimizer": "optimizer.use_distributed_optimizer",
        "tp_overlap": "comm_overlap.tp_comm_overlap",
        "nccl_ub": "ddp.nccl_ub",
    }
    facts = _sizes(call, {fact: f"model.{name}" for fact, name in _MEGATRON_SIZES.items()})
    if recipe := _FP8_RECIPES.get(call.get("mixed_precision.fp8_recipe") or ""):
        facts["fp8"] = recipe
    return facts | _switches(call, switches)


def nemo(call: Call) -> Facts:
    facts = _sizes(call, {fact: f"trainer.strategy.{name}" for fact, name in _MEGATRON_SIZES.items()})
    return facts | _switches(call, {"sequence_parallel": "trainer.strategy.sequence_parallel"})


def torchtitan(call: Call) -> Facts:
    kinds = {"tp": "tensor", "pp": "pipeline", "cp": "context", "ep": "expert"}
    facts = _sizes(call, {fact: f"--parallelism.{kind}_parallel_degree" for fact, kind in kinds.items()})
    shards = call.get("--parallelism.data_parallel_shard_degree") or ""
    if shards.isdigit() and int(shards) > 1:
        facts["fsdp"] = "true"
    if call.has("--compile.enable", "--training.compile"):
        facts["compile"] = "true"
    return facts


def hf_trainer(call: Call) -> Facts:
    switches = {"compile": "--torch_compile", "deterministic": "--full_determinism", "lora": "--use_peft"}
    facts = _switches(call, switches)
    if call.get("--fsdp") or call.has("--use_fsdp"):
        facts["fsdp"] = "true"
    return facts


def litgpt(call: Call) -> Facts:
    return {"lora": "true"} if {"finetune", "finetune_lora"} & set(call.names) else {}


def _sizes(call: Call, options: Facts) -> Facts:
    return {
        fact: str(int(size)) for fact, name in options.items() if (size := call.get(name) or "").isdecimal()
    }


def _switches(call: Call, options: Facts) -> Facts:
    meanings = {"": "true", "true": "true", "1": "true", "false": "false", "0": "false"}
    values = {fact: call.get(name) for fact, name in options.items()}
    return {
        fact: meanings[v.lower()] for fact, v in values.items() if v is not None and v.lower() in meanings
    }
