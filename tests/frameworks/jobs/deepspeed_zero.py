"""A ZeRO job for DeepSpeed's own CPU accelerator. It resumes from `saved`, and saves there as it goes."""

import argparse
import os

import deepspeed
import torch

parser = deepspeed.add_config_arguments(argparse.ArgumentParser())
parser.add_argument("--local_rank", type=int, default=0)
parser.add_argument("--steps", type=int, default=100_000)
args = parser.parse_args()

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would be compiled first
deepspeed.init_distributed("gloo")
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 1))
engine, *_ = deepspeed.initialize(args, model, torch.optim.Adam(model.parameters()))
if os.path.isdir("saved"):
    engine.load_checkpoint("saved")
print(f"from step {engine.global_steps} with MALLOC_ARENA_MAX={os.environ.get('MALLOC_ARENA_MAX')}")
print(f"bucket of {engine.zero_reduce_bucket_size()!r}")
while engine.global_steps < args.steps:
    engine.backward(engine(torch.ones(2, 16)).square().mean())
    engine.step()
    if engine.is_gradient_accumulation_boundary() and engine.global_steps % 5 == 3:
        engine.save_checkpoint("saved", tag="last")
