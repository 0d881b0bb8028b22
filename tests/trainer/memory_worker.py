"""Trains for three steps, and prints the most bytes that rank 0's tensors took at once."""

import sys
from itertools import accumulate, islice

import torch
import torch.distributed as dist

from autotune.trainer.__main__ import join_ranks, parse_arguments
from autotune.trainer.training import build, make_mesh, materialize, train

if __name__ == "__main__":
    job, _ = parse_arguments(sys.argv[1:])
    join_ranks(job.device)
    mesh = make_mesh(job)
    model = build(job, mesh)
    with torch.profiler.profile(profile_memory=True) as run:
        materialize(model, job)
        list(islice(train(model, job, mesh), 3))
    events = sorted(run.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    if dist.get_rank() == 0:
        print(max(accumulate(event.nbytes() for event in events if event.name() == "[memory]")))
    dist.destroy_process_group()
