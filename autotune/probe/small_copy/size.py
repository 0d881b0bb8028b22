"""How many layers and micro-batches a copy gets, whatever its framework."""

import math
from dataclasses import dataclass
from typing import Any

from autotune.layout.training import count
from autotune.probe.small_copy.job import MOST_LAYERS, Job, NoCopy
from autotune.probe.small_copy.kinds import keeps_kinds, kinds_of, letters_of, lists_of, pattern_of
from autotune.probe.small_copy.stages import Cut, cuts_of

_USUAL_LAYERS = 4
_LAYERS_TO_OUTPUT = 3
"""How many times the output layer's work the layers should do."""
_MICRO_BATCHES = 4
_OBSTACLES = {
    "its model has an encoder and a decoder": ("is_encoder_decoder", "decoder_num_layers"),
    "its last layers share the keys and values of earlier ones": ("num_kv_shared_layers",),
    "a file gives each of its layers a shape of its own": (
        "heterogeneous_layers_config_path",
        "heterogeneous_layers_config_encoded_json",
    ),
    "it names the modules of each pipeline stage": (
        "module_fqns_per_model_part",
        "pipeline_parallel_module_fqns_per_model_part",
    ),
    "a file or a checkpoint overrides its arguments": ("yaml_cfg", "use_checkpoint_args"),
}
_SHARES_OF_A_STAGE = ("recompute_num_layers", "recompute_layers", "cpu_offloading_num_layers")


@dataclass(frozen=True)
class Size:
    layers: int
    micro_batches: int | None
    """None if the batch stays as it is."""
    fields: dict[str, Any]
    """The model's settings that must change with its depth, by the names that the job has for them."""
    own_layers: int
    description: str
    step_share: float


def size_for(job: Job, can_change_batch: bool = True) -> Size:
    for reason, names in _OBSTACLES.items():
        if job.given(*names):
            raise NoCopy(reason)
    layers = len(letters_of(pattern_of(job))) or count(job.facts, "layers")
    if not layers or layers > MOST_LAYERS:
        raise job.unknown("the number of its layers is not known")
    cut, output = _cut(job, layers), _output_in_layers(job) or 0
    lists = {name: [*own[: cut.layers], *own[layers:]] for name, own in lists_of(job, layers).items()}
    fields = {**lists, **cut.fields} | _counts_of_layers(job, layers, cut)
    fewer = _fewer_micro_batches(job) if can_change_batch else None
    share = (cut.layers + output) / (layers + output)
    told = [f"{cut.layers} of {layers} layers"]
    if cut.vpp != job.layout.vpp:
        told.append(f"{cut.vpp} of {job.layout.vpp} virtual stages")
    if fewer and job.micro_batches:
        told.append(f"{fewer} of {job.micro_batches} micro-batches")
        share *= fewer / job.micro_batches
    return Size(cut.layers, fewer, fields, layers, ", ".join(told), share)


def _cut(job: Job, layers: int) -> Cut:
    """Return a cut to at most half the depth, in the same stages if it can be, in which layers dominate."""
    output = _output_in_layers(job)
    wish = max(2, min(math.ceil(_LAYERS_TO_OUTPUT * output) if output else _USUAL_LAYERS, layers // 4))
    if layers < 4:
        raise NoCopy(f"it has only {layers} layer{'s' * (layers > 1)}")
    if not (cuts := [cut for cut in cuts_of(job, layers) if 2 <= cut.layers <= layers / 2]):
        raise NoCopy(f"its pipeline's stages need more than half of its {layers} layers")
    kinds = kinds_of(job, layers)
    if not (cuts := [c for c in cuts if keeps_kinds(job, kinds, c.layers) and _keeps_precisions(job, c)]):
        raise NoCopy(f"it takes more than half of its {layers} layers to keep each kind of layer")
    return min(cuts, key=lambda cut: (-cut.vpp, abs(math.log(cut.layers / wish))))


def _output_in_layers(job: Job) -> float | None:
    """Return the output layer's work in layers, each of which has about 12 times its width squared."""
    hidden = count(job.facts, "hidden") or job.amount("hidden_size")
    vocab = count(job.facts, "vocab") or job.amount("vocab_size")
    return vocab / (12 * hidden) if hidden and vocab else None


def _keeps_precisions(job: Job, cut: Cut) -> bool:
    """Return whether most layers still use FP8, in a job that keeps its first and last few in bf16."""
    ends = [job.amount(f"num_layers_at_{end}_in_bf16") or 1 for end in ("start", "end")]
    is_within_a_stage = max(ends) <= cut.layers // job.layout.pp
    return not job.given("first_last_layers_bf16") or (is_within_a_stage and cut.layers > 2 * sum(ends))


def _counts_of_layers(job: Job, layers: int, cut: Cut) -> dict[str, int]:
    """Return how many layers are recomputed or offloaded, which is the same share as in the job."""
    share = cut.layers / cut.vpp / (layers / job.layout.vpp)
    counts = {name: max(1, round(own * share)) for name in _SHARES_OF_A_STAGE if (own := job.amount(name))}
    if "recompute_num_layers" in counts and job.fields.get("recompute_method") == "uniform":
        counts["recompute_num_layers"] = math.gcd(job.amount("recompute_num_layers"), cut.each)  # of one unit
    if "cpu_offloading_num_layers" in counts:
        counts["cpu_offloading_num_layers"] = min(counts["cpu_offloading_num_layers"], cut.layers - 1)
    return counts


def _fewer_micro_batches(job: Job) -> int | None:
    """Return enough to accumulate gradients, and for a pipeline to run full between filling and draining."""
    pp = 1 if job.facts.get("framework") == "torchtitan" else job.layout.pp  # it drains after each of them
    group = job.amount(
        "microbatch_group_size_per_vp_stage", "microbatch_group_size_per_virtual_pipeline_stage"
    )
    unit = math.lcm(group or 1, pp)
    fewer = unit * math.ceil(max(_MICRO_BATCHES, 2 * pp) / unit)
    return fewer if fewer < (job.micro_batches or 0) else None
