"""An estimate of the peak memory of one rank, quick enough to try every layout."""

from autotune.trainer.recipe import Recipe
from autotune.trainer.shapes import Shape

GIB = 2**30
EXPERT_CAPACITY = 1.25
"""An expert takes this many times its even share of a sequence's tokens."""


def usable_bytes(gpu_memory_gib: float) -> float:
    """What tensors may take, beside the CUDA context, NCCL's buffers and fragmentation."""
    return (0.92 * gpu_memory_gib - 3) * GIB


def peak_bytes(shape: Shape, recipe: Recipe, ranks: int) -> float:
    """Errs on the high side: it adds up activations and gradients, which never peak together."""
    return _weight_bytes(shape, recipe, ranks) + _activation_bytes(shape, recipe)


def _weight_bytes(shape: Shape, recipe: Recipe, ranks: int) -> float:
    width = 2 if recipe.bf16 else 4
    layer, outer = shape.layer_parameters / recipe.tp, shape.outer_parameters
    total = shape.layers * layer + outer
    adapters = shape.layers * recipe.lora * (2 * shape.hidden + shape.qkv_width + shape.q_width)
    # A trained weight has a gradient and two moments beside it.
    state = width * total + 4 * width * adapters if recipe.lora else 16 * total
    live_layers = min(shape.layers, shape.layers - recipe.recomputed(shape) + 1)
    fp8_copies = 0 if recipe.fp8 == "none" else 2 * layer * live_layers
    if recipe.data_parallel == "ddp":
        bf16_copies = 2 * total if recipe.bf16 else 0
        # DDP starts with one bucket for all gradients, which lives on while it fills the real ones in step 2.
        first_bucket = 0 if ranks == recipe.tp else width * adapters if recipe.lora else 4 * total
        return state + fp8_copies + first_bucket + (0 if recipe.lora else bf16_copies + 4 * max(layer, outer))
    # The layer at work, the next one, and the buffer that it arrives in.
    gathered = width * (outer + layer * (3 if recipe.reshard else shape.layers + 1))
    reducing = 0 if recipe.lora else width * outer + (width + 4) * max(2 * layer, outer)
    return state / (ranks // recipe.tp) + fp8_copies + gathered + reducing


def _activation_bytes(shape: Shape, recipe: Recipe) -> float:
    width, tokens = (2 if recipe.bf16 else 4), recipe.pass_size * recipe.seq
    own_tokens = tokens / (recipe.tp if recipe.sequence_parallel else 1)
    routed = EXPERT_CAPACITY * shape.active_experts if shape.experts else 1
    split = (2 * shape.qkv_width + 2 * shape.q_width + routed * 2 * shape.fc1_width) / recipe.tp
    whole = shape.hidden * (2 + (2 * routed if shape.experts else 0))
    layer = tokens * width * (split + whole) + own_tokens * shape.hidden * 16
    if recipe.attention == "unfused":
        layer += 8 * tokens * recipe.seq * shape.heads / recipe.tp
    recomputed = recipe.recomputed(shape)
    inputs = recomputed * own_tokens * shape.hidden * width
    logits = 12 * own_tokens * shape.vocab
    kept = (shape.layers - recomputed) * layer
    return kept + (max(2 * layer, logits) + inputs if recomputed else layer + logits)
