"""True widths, on a fake process group with tensors that take no memory."""

from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import pytest
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.testing._internal.distributed.fake_pg import FakeStore

from autotune.trainer.memory import GIB, peak_bytes, usable_bytes
from autotune.trainer.recipe import Recipe
from autotune.trainer.shapes import MODELS
from autotune.trainer.training import Job, build, make_mesh, materialize, train
from autotune.trainer.weights import local, shares

GPU = Recipe(seq=4096, bf16=True, recompute=True, data_parallel="fsdp")
TP4_LORA = replace(GPU, seq=8192, tp=4, sequence_parallel=True, lora=16, data_parallel="ddp")
LLAMA = MODELS["llama2-70b"]


@contextmanager
def built(shape, recipe, ranks, rank=0):
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=ranks)
    try:
        job = Job(shape, recipe, torch.device("cpu"))
        mesh = make_mesh(job)
        yield build(job, mesh), job, mesh
    finally:
        dist.destroy_process_group()


def test_70b_shards_for_64_ranks():
    with built(LLAMA, GPU, 64, rank=63) as (model, _, _):
        assert all(weight.is_meta for weight in model.parameters())
        assert sum(weight.numel() for weight in model.parameters()) == 68_976_648_192
        assert sum(local(weight).numel() for weight in model.parameters()) == 68_976_648_192 // 64
        assert sum(share.target.numel() for share in shares(model)) == 68_976_648_192 // 64


def test_70b_lora_at_tp4_builds_and_fits_8_h100s():
    with built(LLAMA, TP4_LORA, 8) as (model, _, _):
        held = sum(weight.nbytes for weight in model.parameters())
        assert model.layers[79].qkv.weight.shape == (10240 // 4, 8192)
        assert sum(weight.requires_grad for weight in model.parameters()) == 4 * 80
    assert 32 * GIB < held < peak_bytes(LLAMA, replace(TP4_LORA, fp8="delayed"), 8) < usable_bytes(79.2)


@pytest.mark.parametrize(
    ("name", "recipe", "ranks"),
    [
        ("llama2-70b", GPU, 8),
        ("llama2-70b", replace(TP4_LORA, data_parallel="fsdp"), 8),
        ("llama2-13b", replace(GPU, recompute=False, reshard=False), 8),
        ("gemma-7b", replace(GPU, seq=8192), 8),
        ("mixtral-8x7b", GPU, 8),
    ],
)
@pytest.mark.slow
def test_the_estimate_covers_the_tensors_that_torch_allocates(name, recipe, ranks):
    shape = replace(MODELS[name], layers=3)
    with built(shape, recipe, ranks) as (model, job, mesh):
        tracked = tracked_peak(model, job, mesh)
    assert tracked < peak_bytes(shape, recipe, ranks) < 1.8 * tracked


def tracked_peak(model, job, mesh):
    with FakeTensorMode(allow_non_fake_inputs=True):
        model.to_empty(device="cpu")
        steps = train(model, job, mesh)
        next(steps)
        with FSDPMemTracker(model, steps.gi_frame.f_locals["optimizer"]) as tracker:
            next(steps)
    return tracker.get_tracker_snapshot("peak")[job.device]["Total"]


@pytest.mark.parametrize(("hidden", "expected"), [(128, [1, 1, 1, 1, 1]), (512, [0.25, 0.5, 0.75, 1, 1])])
def test_a_wider_model_warms_its_learning_rate_up_for_longer(hidden, expected):
    shape = replace(LLAMA, layers=1, hidden=hidden, heads=2, kv_heads=2, head_dim=8, ffn=16, vocab=16)
    rates = []
    watching = register_optimizer_step_pre_hook(
        lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])
    )
    with watching, built(shape, Recipe(seq=8), 1) as (model, job, mesh):
        materialize(model, job)
        list(islice(train(model, job, mesh), 5))
    assert rates == pytest.approx([1e-4 * share for share in expected])
