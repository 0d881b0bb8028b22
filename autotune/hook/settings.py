"""Applies gc settings inside a training process, timed by its optimizer steps.

Exports embed this file, so it imports nothing of ours.
"""

from __future__ import annotations

import gc
import os
import sys
import time

TYPE_CHECKING = False  # importing typing would slow the start of every Python process in the job
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any


class Steps:
    """Turns optimizer calls into training steps, and tells its listeners of each."""

    def __init__(self) -> None:
        self.count = 0
        self.listeners: list[Callable[[], None]] = []
        self.before_backward: Callable[[], None] = lambda: None
        self.optimizer: Any = None
        self.losses: list[Any] = []
        self.backward_at: float | None = None  # when this step's first backward pass began
        self._explicit = False
        self._backwards = 0
        self._in_backward = False
        self._fired: dict[int, int] = {}  # optimizer id: the count of backward passes when it last fired

    def mark(self, loss: Any = None) -> None:
        """A step that the job announces itself. From then on, optimizers are ignored."""
        self._explicit = True
        if loss is not None:
            self.losses = [loss.detach() if hasattr(loss, "detach") else loss]
        self._advance()

    def attach(self, torch: Any) -> None:
        untraced = getattr(torch, "_disable_dynamo", lambda function: function)  # else a graph break
        original = torch.autograd.backward

        def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if self._in_backward:  # reentrant checkpointing
                return original(tensors, *args, **kwargs)
            self._backwards += 1
            self.before_backward()
            self.backward_at = self.backward_at or time.time()
            if isinstance(tensors, torch.Tensor) and tensors.numel() == 1 and len(self.losses) < 4096:
                self.losses.append(tensors.detach())
            self._in_backward = True
            try:
                return original(tensors, *args, **kwargs)
            finally:
                self._in_backward = False

        backward.__doc__ = original.__doc__
        backward.__wrapped__ = original  # type: ignore[attr-defined]
        torch.autograd.backward = untraced(backward)
        optimizers = sys.modules["torch.optim.optimizer"]
        optimizers.register_optimizer_step_post_hook(untraced(lambda fired, *_: self._after_optimizer(fired)))

    def _after_optimizer(self, optimizer: Any) -> None:
        # A step is over when an optimizer fires again. Chained and nested optimizers are other objects,
        # and one that fires once per parameter group does so with no backward pass in between.
        previous = self._fired.get(id(optimizer))
        again = previous is not None and (previous != self._backwards or not self._backwards)
        if not self._explicit and (again or not self.count):
            self._fired.clear()
            self.optimizer = optimizer
            self._advance()
        self._fired[id(optimizer)] = self._backwards

    def _advance(self) -> None:
        self.count += 1
        for listener in self.listeners:
            listener()
        self.losses = []
        self.optimizer = self.backward_at = None


class _AfterImport:
    """An import hook, since importing torch ourselves would come before the job's own set-up."""

    def __init__(self, name: str, callback: Callable[[Any], None]) -> None:
        self._name = name
        self._callback = callback

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                if module.__name__ == name and hasattr(module, "optim"):
                    self._callback(module)

            spec.loader.exec_module = exec_module
        return spec


def with_torch(callback: Callable[[Any], None]) -> None:
    if "torch" in sys.modules:
        callback(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _AfterImport("torch", callback))


def steps() -> Steps:
    """The process's one step counter. It lives on `sys`, where every copy of this file finds it."""
    if not hasattr(sys, "autotune_step"):
        counter = Steps()
        vars(sys)["autotune_step"] = counter.mark
        with_torch(counter.attach)
    shared: Steps = vars(sys)["autotune_step"].__self__
    return shared


def apply(python: Mapping[str, int]) -> None:
    """Set `gc_threshold` now, and `gc_freeze` and `gc_interval` once the first step has ended set-up."""
    threshold, interval = python.get("gc_threshold"), python.get("gc_interval")
    if threshold:
        gc.set_threshold(threshold)
    if not (interval or python.get("gc_freeze")):
        return
    counter = steps()
    first = counter.count + 1

    def after_step() -> None:
        if counter.count == first:
            gc.collect()
            if python.get("gc_freeze"):
                gc.freeze()
            if interval:
                gc.disable()
        elif interval and counter.count % interval == 0:
            gc.collect()

    counter.listeners.append(after_step)


def chain() -> None:
    """Run the sitecustomize that ours hides, if there is one."""
    ours = sys.modules.pop("sitecustomize")
    folder = os.path.dirname(os.path.abspath(ours.__file__ or ""))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
