"""Keeps the losses of a step's backward passes until the step is over."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .runtime import Steps

_MOST_KEPT = 4096


class Losses:
    """A loss that cannot be read is left out, and the step is still timed."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self.kept: list[Any] = []

    def keep(self, loss: Any) -> None:
        """Keep a copy of a scalar, since the next replay of a CUDA graph may take its memory back."""
        try:
            if not self._steps.capturing and len(self.kept) < _MOST_KEPT and loss.numel() == 1:
                self.kept.append(loss.detach().clone())
        except Exception:  # it may be several tensors, or none
            pass

    def take(self, torch: Any) -> Any:
        """Return the step's loss, or None. From a GPU it arrives in the background."""
        announced, kept, self.kept = self._steps.loss, self.kept, []
        if announced is not None:
            kept = [announced.detach() if hasattr(announced, "detach") else announced]
        try:
            losses = [loss.to_local() if hasattr(loss, "to_local") else loss for loss in kept]
            on_gpu = [loss.reshape(()).float().cuda() for loss in losses if getattr(loss, "is_cuda", False)]
            if on_gpu:
                return torch.stack(on_gpu).sum().to("cpu", non_blocking=True)
            return sum(map(float, losses)) if losses else None
        except Exception:
            return None
