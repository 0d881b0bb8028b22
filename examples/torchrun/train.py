"""Data-parallel training in plain torch, for ever. It knows nothing of autotune."""

import itertools
import os

import torch
import torch.distributed as dist
from torch import nn

on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")

layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True)
model = nn.parallel.DistributedDataParallel(layer.to(device))
optimizer = torch.optim.AdamW(model.parameters())
for step in itertools.count():
    tokens = torch.randn(8, 64, 128, device=device)
    loss = nn.functional.mse_loss(model(tokens), tokens.roll(1, 1))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 100 == 0 and dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.4f}")
