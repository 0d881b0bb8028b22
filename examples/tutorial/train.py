"""Trains a tiny model to predict the next of some random tokens. It knows nothing of autotune."""

import argparse
import time

import torch
from torch import nn


class RemoteRows(torch.utils.data.Dataset):
    """The planted fault: each row takes 25 ms to fetch, as it might from an object store."""

    def __len__(self) -> int:
        return 10_000

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.025)
        return torch.randint(256, (33,), generator=torch.Generator().manual_seed(index))


parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--workers", type=int, default=0)
arguments = parser.parse_args()

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(256, 32), nn.GELU(), nn.Linear(32, 256))
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(RemoteRows(), arguments.batch_size, num_workers=arguments.workers)
for rows in loader:
    loss = nn.functional.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
