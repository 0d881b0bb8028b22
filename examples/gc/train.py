"""Training whose data pipeline makes many Python objects, which keeps the garbage collector busy."""

import random
from collections import deque

import torch
from torch import nn

words = random.Random(0)
shuffle_buffer: deque[list[dict]] = deque(maxlen=20)


def next_batch() -> torch.Tensor:
    """Annotates each token, as a tokenizer written in Python does, and serves an earlier batch."""
    shuffle_buffer.append([{"id": words.randrange(1000), "span": [n, n + 1]} for n in range(8192)])
    return torch.tensor([token["id"] for token in shuffle_buffer[0]]).view(256, 32)


model = nn.Sequential(nn.EmbeddingBag(1000, 64), nn.Linear(64, 1000))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(shuffle_buffer.maxlen):
    next_batch()
while True:
    batch = next_batch()
    nn.functional.cross_entropy(model(batch), batch[:, 0]).backward()
    optimizer.step()
    optimizer.zero_grad()
