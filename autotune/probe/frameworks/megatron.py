"""Megatron-LM, and any script that calls its `pretrain`."""

from autotune.probe.commands import Call
from autotune.probe.frameworks.base import Edits, Framework, Why

SIZES = {
    "tp": "tensor_model_parallel_size",
    "pp": "pipeline_model_parallel_size",
    "cp": "context_parallel_size",
    "ep": "expert_model_parallel_size",
}
_SWITCHES = {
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
FP8_RECIPES = {"delayed": "delayed", "tensorwise": "current", "blockwise": "blockwise", "mxfp8": "mxfp8"}


class Megatron(Framework):
    name, title, aliases = "megatron", "Megatron-LM", ("megatron-lm",)
    logging = "--log-interval 1"
    safe = "--eval-iters 0 and no --save"
    takes_options = (
        r"[ /]pretrain_(?:gpt|bert|t5|mamba|hybrid|vlm|retro)\.py "
        r"|^(?=.* --micro-batch-size)(?=.* --(?:tensor|pipeline)-model-parallel-size)"
        r"(?=.* --train-(?:iters|samples))"
    )
    resembles = r" --(?:tensor|pipeline)-model-parallel-size[ =]"
    parser = r"from megatron(?:\.training)? import [^\n]*\bpretrain\b"

    def override(self, edits: Edits) -> None:
        edits.set(Why.EVERY_STEP, "--log-interval", "1")
        edits.set(Why.NO_EVALUATION, "--eval-iters", "0")
        edits.remove(Why.NO_SAVING, "--save")
        edits.remove(
            Why.NO_TRACKER, "--wandb-project", "--wandb-exp-name", "--wandb-save-dir", "--wandb-entity"
        )
        edits.change(Why.OWN_FOLDER, "--tensorboard-dir", "{probe_dir}")
        if (
            edits.call.hides_options
        ):  # these cannot be taken out of a variable or a script, but the last one wins
            edits.set(Why.OWN_FOLDER, "--save", "{probe_dir}")
            edits.set(Why.NO_TRACKER, "--wandb-project", "")
        if edits.call.has("--yaml-cfg"):
            edits.warn(
                "Megatron ignores arguments beside --yaml-cfg: turn saving and evaluation off in that file."
            )

    def facts(self, call: Call) -> dict[str, str]:
        options = {fact: f"--{name}" for fact, name in SIZES.items()}
        facts = call.sizes(options)
        facts |= {fact: "true" for fact, names in _SWITCHES.items() if call.has(*names)}
        if call.get("--cuda-graph-impl") not in (None, "none"):
            facts["cuda_graphs"] = "true"
        if call.has("--fp8-format") and (recipe := FP8_RECIPES.get(call.get("--fp8-recipe") or "delayed")):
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
        defaults |= dict.fromkeys(_SWITCHES, "false") | {"uses_te": "true"}
        return defaults | ({} if call.has("--fp8-format") else {"fp8": "none"}) | facts
