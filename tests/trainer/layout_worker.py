"""Trains each case of a JSON file in turn, and saves this rank's losses and last gradients."""

import json
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

from autotune.trainer.__main__ import join_ranks, parse_arguments
from autotune.trainer.training import build, make_mesh, materialize, train
from autotune.trainer.weights import local, shares

STEPS = 4
gradients = {}


def keep_gradients(optimizer, args, kwargs):
    gradients.update({weight: local(weight.grad).clone() for weight in optimizer.param_groups[0]["params"]})


def run(words):
    job, _ = parse_arguments(words)
    mesh = make_mesh(job)
    model = build(job, mesh)
    materialize(model, job)
    losses = torch.stack(list(islice(train(model, job, mesh), STEPS)))
    dist.all_reduce(losses)
    for weight in model.parameters():  # `shares` then tells where each gradient lies in the whole model
        local(weight.detach()).copy_(gradients.get(weight, 0))
    parts = {share.source.name: (share.index, share.target) for share in shares(model)}
    return losses / mesh.size(), parts


if __name__ == "__main__":
    cases = Path(sys.argv[1])
    join_ranks(torch.device("cpu"))
    torch.compiler.set_stance(
        force_backend="aot_eager"
    )  # traces forward and backward, but runs no C++ compiler
    register_optimizer_step_pre_hook(keep_gradients)
    results = {name: run(words) for name, words in json.loads(cases.read_text()).items()}
    torch.save(results, cases.with_name(f"rank{dist.get_rank()}.pt"))
    dist.destroy_process_group()
