"""Tensor and sequence parallelism in Megatron's manner, which Transformer Engine's layers share.

Weights are plain local tensors and activations are [sequence, batch, hidden]. A split region starts with
`enter` and ends with `leave`. Weights outside such a region are whole on every rank.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

_Collective = Callable[[Tensor, dist.ProcessGroup], Tensor]
# Recent releases of torch deprecate the older names.
_all_gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


@dataclass(frozen=True)
class TensorParallel:
    group: dist.ProcessGroup | None = None
    size: int = 1
    rank: int = 0
    sequence: bool = False

    def enter(self, x: Tensor) -> Tensor:
        return self._exchange(x, *((_gather, _scatter) if self.sequence else (_keep, _sum)))

    def leave(self, x: Tensor) -> Tensor:
        return self._exchange(x, *((_scatter, _gather) if self.sequence else (_sum, _keep)))

    def own_tokens(self, tokens: Tensor) -> Tensor:
        return tokens.chunk(self.size)[self.rank] if self.sequence else tokens

    def sum_gradients(self, gradients: list[Tensor]) -> None:
        """Of whole weights, since each rank has seen only its part of the sequence."""
        small = [gradient for gradient in gradients if gradient.numel() < 2**20]
        for gradient in gradients:
            if gradient.numel() >= 2**20:
                dist.all_reduce(gradient, group=self.group)
        if small:
            flat = torch.cat([gradient.flatten() for gradient in small])
            dist.all_reduce(flat, group=self.group)
            for gradient, total in zip(small, flat.split([each.numel() for each in small]), strict=True):
                gradient.copy_(total.view_as(gradient))

    def _exchange(self, x: Tensor, forward: _Collective, backward: _Collective) -> Tensor:
        apply: Callable[..., Tensor] = _Exchange.apply
        return x if self.size == 1 else apply(x, self.group, forward, backward)


class _Exchange(torch.autograd.Function):
    """One collective on the way forward, and its counterpart on the way back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any, forward: _Collective, backward: _Collective) -> Tensor:
        ctx.group, ctx.collective = group, backward
        return forward(x.contiguous(), group)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.collective(gradient.contiguous(), ctx.group), None, None, None


def _keep(x: Tensor, group: dist.ProcessGroup) -> Tensor:
    return x.view_as(x)


def _sum(x: Tensor, group: dist.ProcessGroup) -> Tensor:
    total = x.clone()
    dist.all_reduce(total, group=group)
    return total


def _gather(x: Tensor, group: dist.ProcessGroup) -> Tensor:
    whole = x.new_empty(len(x) * group.size(), *x.shape[1:])
    _all_gather(whole, x, group=group)
    return whole


def _scatter(x: Tensor, group: dist.ProcessGroup) -> Tensor:
    part = x.new_empty(len(x) // group.size(), *x.shape[1:])
    _reduce_scatter(part, x, group=group)
    return part
