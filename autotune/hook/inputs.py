"""Counts what goes into the model, from the shapes of its input alone.

torch's global module hooks would slow every module and be traced by torch.compile. So calls are watched only
after the first step has compiled the job, and only until one is seen to be the model's. From then on, just
the model's own class has a wrapper.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

_STEPS_TO_FIND = 3
_INPUT_NAMES = ("input_ids", "inputs_embeds")
_MOST_SEARCHED = 16


class ModelInputs:
    """The model is the first outermost module that is called with a tensor and has weights to train."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._model: Callable[[], Any] = lambda: None
        self._counts: dict[str, int] = {}
        self._steps = 0
        self._unwrap = self._wrap(torch.nn.Module, self._find)

    def take(self) -> dict[str, int]:
        """Return the step's `calls`, `samples`, `tokens` and `longest` sequence, and whether it had `ids`."""
        counts, self._counts = self._counts, {}
        self._steps += 1
        if self._steps > _STEPS_TO_FIND and self._model() is None:  # it is inside a compiled function
            self._unwrap()
        return counts

    def _wrap(self, owner: type, note: Callable[[Any, Any], None]) -> Callable[[], None]:
        own, is_compiling = vars(owner).get("__call__"), self._torch.compiler.is_compiling

        def guarded(module: Any, given: Any) -> None:
            try:
                note(module, given)
            except Exception:  # the work then stays unknown, and the job goes on
                self._unwrap()

        untraced = self._torch._disable_dynamo(guarded)

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not is_compiling():
                untraced(module, (*map(kwargs.get, _INPUT_NAMES), args, kwargs))
            if own:
                return own(module, *args, **kwargs)
            return super(owner, module).__call__(*args, **kwargs)  # type: ignore[arg-type]

        def unwrap() -> None:
            if vars(owner).get("__call__") is call:
                setattr(owner, "__call__", own) if own else delattr(owner, "__call__")

        if frames := sys.modules.get("torch._dynamo.eval_frame"):  # else it is compiled after a graph break
            frames.skip_code(call.__code__)
        owner.__call__ = call  # type: ignore[method-assign]
        return unwrap

    def _find(self, module: Any, given: Any) -> None:
        if self._is_training() and any(weight.requires_grad for weight in module.parameters()):
            self._add(given)
            if self._counts:
                self._unwrap()
                self._model = weakref.ref(module)
                self._unwrap = self._wrap(type(module), self._count)

    def _count(self, module: Any, given: Any) -> None:
        if module is self._model() and self._is_training():
            self._add(given)

    def _is_training(self) -> bool:
        """Evaluation does not count, nor does a forward pass that a backward pass repeats."""
        return bool(self._torch.is_grad_enabled() and self._torch._C._current_graph_task_id() == -1)

    def _add(self, given: Any) -> None:
        if (tensor := next(self._tensors(given, 3), None)) is None:
            return
        shape = tensor.shape
        ids = tensor.dtype in (self._torch.int64, self._torch.int32) and len(shape) <= 2
        if ids:
            samples, length = (1, *shape)[-2:]
        else:
            samples, length = shape[0], shape[1] if len(shape) == 3 else 1
        counts = self._counts
        for name, more in (("calls", 1), ("samples", samples), ("tokens", samples * length)):
            counts[name] = counts.get(name, 0) + int(more)
        counts.update(longest=max(counts.get("longest", 0), int(length)), ids=ids)

    def _tensors(self, given: Any, depth: int) -> Iterator[Any]:
        if isinstance(given, self._torch.Tensor):
            yield from [given] if given.dim() else []
        elif depth and isinstance(given, Mapping):
            yield from self._tensors([*map(given.get, _INPUT_NAMES), *given.values()], depth)
        elif depth and isinstance(given, (list, tuple)):
            for item in given[:_MOST_SEARCHED]:
                yield from self._tensors(item, depth - 1)


def announced_work() -> Any:
    """Return what `autotune.step` was given as `work`, or None. From a GPU it arrives in the background."""
    work = vars(sys).pop("autotune_work", None)
    try:
        if getattr(work, "is_cuda", False):
            return work.detach().reshape(()).to("cpu", non_blocking=True)
        return None if work is None else float(work)
    except Exception:
        return None
