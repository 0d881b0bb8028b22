"""Building the sharded model and training it. One path serves CUDA with NCCL and CPU with gloo."""

import gc
import importlib.util
import math
import random
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from autotune.errors import InputError
from autotune.trainer.checkpoint import load
from autotune.trainer.layers import Kit
from autotune.trainer.model import Transformer
from autotune.trainer.overlap import Overlap
from autotune.trainer.recipe import Recipe
from autotune.trainer.shapes import Shape
from autotune.trainer.tensor_parallel import TensorParallel
from autotune.trainer.weights import local, shares, sources

_LEARNING_RATE = 1e-4
_WIDTH_PER_WARMUP_STEP = 128
"""AdamW's first steps move a layer's output in proportion to its width. Without a warm-up to match, a wide
model's loss jumps about and magnifies rounding, which the tuner would take for a flag's fault."""
_ALLOCATOR_HEADROOM = 2 * 2**30


@dataclass(frozen=True)
class Job:
    shape: Shape
    recipe: Recipe
    device: torch.device
    checkpoint: Path | None = None
    overlap: Overlap = field(default_factory=dict)


def make_mesh(job: Job) -> DeviceMesh:
    sizes = (torch.distributed.get_world_size() // job.recipe.tp, job.recipe.tp)
    return init_device_mesh(job.device.type, sizes, mesh_dim_names=("dp", "tp"))


def build(job: Job, mesh: DeviceMesh) -> Transformer:
    """The model on the meta device, already sharded."""
    recipe = job.recipe
    tp = TensorParallel(mesh.get_group("tp"), recipe.tp, mesh.get_local_rank("tp"), recipe.sequence_parallel)
    model = Transformer(_kit(job, tp))
    if recipe.compile:
        from torch._dynamo import config

        config.optimize_ddp = False  # each layer is a graph of its own already
        _collect_after_compile(recipe.gc_after_compile)
        for layer in model.layers:
            layer.compile()
    if recipe.data_parallel == "fsdp":
        from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard  # slow to import

        policy = MixedPrecisionPolicy(model.kit.compute_dtype, reduce_dtype=torch.float32)
        for layer in model.layers:
            fully_shard(layer, mesh=mesh["dp"], mp_policy=policy, reshard_after_forward=recipe.reshard)
        fully_shard(model, mesh=mesh["dp"], mp_policy=policy, reshard_after_forward=False)
        for module in model.modules():
            if job.device.type == "cpu" and isinstance(module, FSDPModule):
                module.set_force_sum_reduction_for_comms(True)  # torch 2.8's gloo sums when asked to average
    return model


def materialize(model: Transformer, job: Job) -> None:
    """Gives each rank its part of the weights, from the checkpoint or from their seeds."""
    if job.device.type == "cuda" and job.recipe.warmup_factor:
        # One large cudaMalloc, which the caching allocator keeps and hands out in place of many small ones.
        wanted = job.recipe.warmup_factor * sum(local(weight).nbytes for weight in model.parameters())
        free = torch.cuda.mem_get_info(job.device)[0] - _ALLOCATOR_HEADROOM
        torch.empty(max(0, int(min(wanted, free))), dtype=torch.uint8, device=job.device)
    model.to_empty(device=job.device)
    stored = []
    for share in shares(model):
        if job.checkpoint and ".lora_" not in share.source.name:
            stored.append(share)
        elif share.target.numel():
            share.fill(share.source.seeded(job.device, model.kit.compute_dtype))
    if job.checkpoint:
        load(stored, job.checkpoint, job.recipe.gc_between_shards)


def train(model: Transformer, job: Job, mesh: DeviceMesh) -> Iterator[Tensor]:
    """Takes one step for each loss that it yields, and never waits for the GPU."""
    recipe, tp = job.recipe, model.kit.tp
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    whole = [w for name, w in trained.items() if sources(name, job.shape, recipe.lora)[0].split is None]
    optimizer = torch.optim.AdamW(trained.values(), lr=_LEARNING_RATE, betas=(0.9, 0.95), fused=True)
    runner: nn.Module = model
    in_buckets = recipe.data_parallel == "ddp" and mesh["dp"].size() > 1
    if in_buckets:
        runner = nn.parallel.DistributedDataParallel(
            model, process_group=mesh.get_group("dp"), gradient_as_bucket_view=True
        )
    # FSDP casts the weights as it gathers them, and LoRA's are stored in bf16.
    casts = recipe.bf16 and recipe.data_parallel == "ddp" and not recipe.lora
    warmup_steps = max(1, job.shape.hidden // _WIDTH_PER_WARMUP_STEP)

    for step, tokens in enumerate(batches(job, mesh["dp"].size(), mesh.get_local_rank("dp")), 1):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(1, step / warmup_steps)
        passes, total = tokens.split(recipe.pass_size, dim=1), []
        for number, part in enumerate(passes, 1):
            # FSDP reduces after each pass, since keeping whole gradients would undo its saving.
            with runner.no_sync() if in_buckets and number < len(passes) else nullcontext():  # type: ignore[operator]
                with torch.autocast(job.device.type, torch.bfloat16, enabled=casts), model.kit.precision():
                    loss = runner(part[:-1], part[1:]) / len(passes)
                if tp.sequence:
                    loss.register_hook(lambda gradient: gradient / tp.size)
                loss.backward()
            total.append(loss.detach())
        if tp.sequence:
            tp.sum_gradients([local(weight.grad) for weight in whole if weight.grad is not None])
        optimizer.step()
        optimizer.zero_grad(set_to_none=not in_buckets)  # DDP's are views of its buckets
        yield torch.stack(total).sum()


def batches(job: Job, replicas: int, replica: int) -> Iterator[Tensor]:
    """Fresh tokens with Zipf's frequencies, as in text: the loss falls, but never towards zero."""
    recipe, length = job.recipe, job.recipe.seq
    generator, lengths = torch.Generator(job.device).manual_seed(0), random.Random(0)
    units = recipe.seq // recipe.length_unit
    while True:
        draws = torch.rand(replicas * recipe.batch, length + 1, generator=generator, device=job.device)
        rarity = draws.chunk(replicas)[replica].mul(math.log(job.shape.vocab)).exp()
        yield (rarity.long().clamp(max=job.shape.vocab) - 1).T.contiguous()
        if recipe.vary_lengths:
            length = lengths.randint((units + 1) // 2, units) * recipe.length_unit


def _kit(job: Job, tp: TensorParallel) -> Kit:
    if not job.recipe.te:
        return Kit(job.shape, job.recipe, tp)
    if not importlib.util.find_spec("transformer_engine"):
        raise InputError("Transformer Engine is not installed. Run `./install te`, or use te=false.")
    from autotune.trainer.te_layers import TeKit

    return TeKit(job.shape, job.recipe, tp, job.overlap)


def _collect_after_compile(generation: str) -> None:
    """torch offers generation 1 or nothing, so a callback takes the place of its own collection."""
    if generation == "torch":
        return
    from torch._dynamo import callback, config

    def collect(*_: object) -> None:
        gc.collect(int(generation))

    config.run_gc_after_compile = False
    if generation != "off":
        callback.on_compile_end(collect)
