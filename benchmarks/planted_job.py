"""A real CPU training job with one planted cause of slowness: `planted_job.py CAUSE [--steps N]`.

`planted.py` has the command, the environment and the cure of each cause.
"""

import argparse
import gc
import itertools
import os
import time

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cause", choices=["none", "data", "gc", "allocator", "communication"])
parser.add_argument("--steps", type=int, help="default: for ever")
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--bucket-mb", type=float, default=0.001)
options = parser.parse_args()
torch.set_num_threads(1)


class Samples(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> torch.Tensor:
        if options.cause == "data":
            time.sleep(0.005)  # a slow disk
        return torch.full((32, 64), index % 7 / 7)


model: nn.Module = nn.TransformerEncoderLayer(64, 4, 256, dropout=0, batch_first=True)
if options.cause == "allocator":  # wide activations, which a low threshold maps afresh in each step
    model = nn.Sequential(nn.Linear(64, 4), nn.Linear(4, 4096), nn.ReLU(), nn.ReLU(), nn.Linear(4096, 1))
if options.cause == "communication":
    torch.distributed.init_process_group("gloo")
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(40)))
    model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=options.bucket_mb)
heap = [[] for _ in range(500_000 * (options.cause == "gc"))]
if os.environ.get("PLANTED_NO_GC") == "1":
    gc.disable()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
loader = torch.utils.data.DataLoader(Samples(), batch_size=4, num_workers=options.workers)
for step, batch in enumerate(itertools.islice(loader, options.steps)):
    if options.cause == "gc":  # survivors of the young collections, which bring on full ones
        records = [[] for _ in range(40_000)]
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 100 == 0 and os.environ.get("RANK", "0") == "0":
        print(f"step {step}: loss {loss.item():.4f}")
