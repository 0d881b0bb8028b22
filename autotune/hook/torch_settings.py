"""Applies settings that torch has no variable for: the data loader's, the SDPA backend and DDP's buckets.

`autotune run` embeds these functions one by one, so each imports what it needs. The shell exports have a
shorter form of them, in `startup.py.j2`.
"""

from __future__ import annotations

from .runtime import with_torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any


def set_loaders(torch: Any, settings: Mapping[str, Any]) -> None:
    """Change each DataLoader as it starts, except for evaluation and inside another loader's worker."""
    import multiprocessing
    import os

    start = torch.utils.data.DataLoader.__iter__

    def __iter__(loader: Any) -> Any:
        if torch.is_grad_enabled() and not multiprocessing.current_process().daemon:
            # Each worker of an iterable data set may yield all of its data.
            if "loader_workers" in settings and not isinstance(
                loader.dataset, torch.utils.data.IterableDataset
            ):
                share = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE") or 1) or 1
                loader.num_workers = min(settings["loader_workers"], share, len(os.sched_getaffinity(0)))
            if loader.num_workers:
                loader.prefetch_factor = settings.get("loader_prefetch") or loader.prefetch_factor or 2
            loader.pin_memory = settings.get("loader_pin_memory") or loader.pin_memory
        return start(loader)

    torch.utils.data.DataLoader.__iter__ = __iter__


def set_sdpa_backend(torch: Any, settings: Mapping[str, Any]) -> None:
    """Allow one fused backend only, since torch may reset its order of preference at the first call."""
    kinds, name = torch.nn.attention.SDPBackend, settings["sdpa_backend"].upper()
    backends = [kinds.MATH] if name == "MATH" else [getattr(kinds, f"{name}_ATTENTION"), kinds.MATH]
    torch.autotune_sdpa = torch.nn.attention.sdpa_kernel(backends, set_priority=True)  # must stay alive
    torch.autotune_sdpa.__enter__()


def set_ddp_buckets(torch: Any, settings: Mapping[str, Any]) -> None:
    import functools
    import inspect

    construct = torch.nn.parallel.DistributedDataParallel.__init__

    @functools.wraps(construct)
    def __init__(*args: Any, **kwargs: Any) -> None:
        call = inspect.signature(construct).bind(*args, **kwargs)
        call.arguments["bucket_cap_mb"] = settings["ddp_bucket_mb"]
        call.arguments.pop("bucket_cap_mb_list", None)
        construct(*call.args, **call.kwargs)

    torch.nn.parallel.DistributedDataParallel.__init__ = __init__


def setters(settings: Mapping[str, Any]) -> list[Callable[[Any, Mapping[str, Any]], None]]:
    table = {"loader_": set_loaders, "sdpa_": set_sdpa_backend, "ddp_": set_ddp_buckets}
    return [setter for prefix, setter in table.items() if any(name.startswith(prefix) for name in settings)]


def apply(settings: Mapping[str, Any]) -> None:
    def set_all(torch: Any) -> None:
        for setter in setters(settings):
            setter(torch, settings)

    if setters(settings):
        with_torch(set_all)
