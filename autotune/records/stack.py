"""Where a job runs."""

from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True)
class Stack:
    """None means "not known", except for `te` and `nccl` on a stack whose `device` is known: "absent"."""

    device: Literal["cpu", "cuda"] | None = None
    gpu: str | None = None
    gpu_memory_gib: float | None = None
    capability: str | None = None
    """CUDA compute capability, such as "9.0"."""
    nodes: int | None = None
    gpus_per_node: int | None = None
    ranks: int | None = None
    cpus: int | None = None
    """Usable cores of one node."""
    python: str | None = None
    torch: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    nccl: str | None = None
    te: str | None = None
    facts: dict[str, str] = field(default_factory=dict)
    """What is known of the job, by the names of `FACTS`. A missing name is not known."""

    def completed_by(self, described: "Stack | None") -> "Stack":
        """Return the stack with what is not known of it taken from a description."""
        if described is None:
            return self
        is_alike = self.device in (None, described.device)
        known = {name: value for name, value in vars(self).items() if value is not None}
        known["facts"] = described.facts | self.facts
        return replace(described if is_alike else self, **known)

    @property
    def is_amd(self) -> bool:
        """Whether it has ROCm. The `device` of AMD's GPUs is "cuda" too, as in torch."""
        return self.facts.get("gpu_vendor") == "amd"


ON_AMD = (
    "These are AMD GPUs, on which autotune has never run. NVIDIA's own flags (NVLink, CUDA, cuBLAS, cuDNN "
    "and Transformer Engine) are not searched. ROCm's own (HSA_*, RCCL_*, GPU_MAX_HW_QUEUES) are not in the "
    "catalogue, and are searched only if your space lists them."
)
NO_AMD_GPU = (
    "This machine has ROCm, but no AMD GPU is in use, so only CPU flags are searched. The GPUs need torch's "
    "ROCm build, /sys/class/kfd, /dev/kfd and /dev/dri, and HIP_VISIBLE_DEVICES must not hide them."
)
ROCM_TORCH = "They need torch's ROCm build: install it, and then autotune beside it with `pip install .`."


FRAMEWORKS = (
    *("megatron", "megatron-bridge", "nemo", "torchtitan", "hf-trainer", "deepspeed", "litgpt", "lightning"),
    *("swift-megatron", "megatron-deepspeed", "nccl-tests", "builtin", "none"),
)
MEGATRON_CORE = ("megatron", "megatron-bridge", "nemo")
FACTS = {
    "framework": f"{', '.join(FRAMEWORKS[:-1])} or {FRAMEWORKS[-1]}",
    "backend": "the process group's backend: nccl, gloo or none",
    "megatron": "the version of Megatron Core",
    "libraries": "the training libraries that the job loads, as NAME=VERSION with spaces between",
    "extensions": "which of Megatron Core's optional kernel packages are installed, joined by commas",
    "tp": "tensor-parallel size",
    "cp": "context-parallel size",
    "pp": "pipeline-parallel size",
    "ep": "expert-parallel size",
    "vpp": "the virtual stages of each pipeline stage",
    "stage_layers": "the layers of each virtual stage, in a job that gives those in place of vpp",
    "etp": "the experts' own tensor-parallel size, or tp if it follows that; both, if that is unclear",
    "schedule": "torchtitan's pipeline schedule",
    "pipeline_micro_batch": "the samples of one pass through torchtitan's pipeline",
    "dp_shard": "torchtitan's data_parallel_shard_degree",
    "dp_replicate": "torchtitan's data_parallel_replicate_degree",
    "graphs_disabled": "true if torchtitan is told to record no CUDA graphs",
    "data_parallel": "how the built-in trainer's replicas share the model: ddp or fsdp",
    "restores_batch": "true if resuming puts the checkpoint's micro-batch back, as in transformers 4",
    "checkpoint": "what the job loads at its start: none, weights, state, buckets or files (see layouts.md)",
    "layers": "the model's layers",
    "hidden": "its hidden size",
    "heads": "its attention heads",
    "kv_heads": "its key-value heads",
    "head_dim": "the size of one head",
    "ffn": "the width of its MLP, or of one expert",
    "gated": "true if that MLP is gated, as with SwiGLU",
    "vocab": "the size of its vocabulary",
    "tied": "true if the output layer shares the embedding's weights",
    "experts": "its experts",
    "active_experts": "those that each token goes to",
    "seq": "the tokens of a sequence",
    "global_batch": "the sequences of a step, if that stays the same whatever the layout",
    "batch_follows": "true if the job gives no global batch, so that it grows with the data-parallel ranks",
    "batch_unit": "the greatest common divisor of the global batches of a job that ramps them up",
    "sequence_parallel": "true or false",
    "fsdp": "true or false",
    "distributed_optimizer": "true or false",
    "moe": "true or false",
    "lora": "true or false",
    "uses_te": "true if the model has Transformer Engine layers",
    "te_attention": "the attention backend that Transformer Engine logs: flash, fused or unfused",
    "fp8": "the FP8 recipe: none, delayed, current, blockwise, mxfp8 or nvfp4",
    "fp8_attention": "true or false",
    "fp8_param_gather": "true or false",
    "tp_overlap": "true or false",
    "comm_overlap": "true if a Megatron-Bridge recipe has a comm_overlap section",
    "atomic_gemm": "true or false",
    "nccl_ub": "true if NCCL user buffers are registered",
    "cuda_graphs": "true or false",
    "compile": "true if torch.compile is used",
    "compile_mode": "the mode that the job gives to torch.compile",
    "compile_autotunes": "true if Inductor times several kernels for each matrix product",
    "deterministic": "true or false",
    "pinned_memory": "true or false",
    "loader": "the data set of the job's DataLoader: map, iterable or none",
    "loader_workers": "its num_workers",
    "loader_prefetch": "its prefetch_factor",
    "loader_pins": "true or false",
    "ddp_bucket_mb": "the bucket size of torch's DistributedDataParallel, if the job has one",
    "zero_stage": "DeepSpeed's ZeRO stage",
    "zero_overlap": "true or false",
    "zero_offload": "what DeepSpeed offloads: none, optimizer or weights",
    "micro_batch": "the samples of one forward pass",
    "accumulation": "the forward passes of a step",
    "rank_batch": "the product of those two, if it stays the same when the micro-batch changes",
    "recompute": "true or false",
    "recompute_layers": "the layers of a pipeline stage that are recomputed",
    "most_micro_batch": "the largest micro-batch that is thought to fit in memory",
    "least_recompute_layers": "the fewest recomputed layers that are thought to fit in memory",
    "recompute_mode": "which activations are recomputed: none, selective, memory_budget or full",
    "recompute_selectively": "true if a switch asks for selective recomputation",
    "reshard": "torchtitan's fsdp_reshard_after_forward, or the built-in trainer's reshard",
    "attention": "the attention implementation of a Hugging Face model",
    "optimizer": "the Trainer's --optim, or torchtitan's optimizer.implementation",
    "liger": "true or false",
    "compiled_model": "true if the model itself is compiled",
    "kernels": "those of inductor, liger, sdpa and flash_attention_N that are installed and suit the model",
    "spare_memory": "true if half of the memory stays free",
    "sequence_fill": "a sample's mean length over the longest allowed, in a job that could pack its samples",
    "options": "the framework's options that the trainer takes and a search can reach, with spaces between",
    "options_via": "how they reach it: arguments, file or none",
    "config_file": "the file that the trainer's parser reads",
    "model": "the name or path of the model or recipe",
    "parameters": "about how many the model has",
    "network": "between nodes: ib, socket or efa",
    "nvlink": "true or false",
    "gpu_vendor": "nvidia or amd",
    "rocm": "the major and minor version of torch's ROCm",
    "numa_bound": "true if a rank runs only on the CPUs nearest to its GPU, or was given too few of those",
    "preloads": "installed replacements for malloc, as paths joined by colons",
}
