"""The settings that are applied inside the job's process, under a preset's `python`."""

from typing import NamedTuple


class InProcess(NamedTuple):
    code: str
    """The line of the job's own code that would replace it."""
    is_switch: bool = False
    words: tuple[str, ...] = ()
    """Its values, unless it is a switch or a whole number."""


IN_PROCESS = {
    "gc_interval": InProcess("gc.disable() after step 1, and in the loop: if step % {} == 0: gc.collect()"),
    "gc_threshold": InProcess("gc.set_threshold({})"),
    "gc_freeze": InProcess("gc.collect(); gc.freeze() after step 1", is_switch=True),
    "loader_workers": InProcess("DataLoader(..., num_workers={})"),
    "loader_prefetch": InProcess("DataLoader(..., prefetch_factor={})"),
    "loader_pin_memory": InProcess("DataLoader(..., pin_memory=True)", is_switch=True),
    "sdpa_backend": InProcess("with {}: ...", words=("flash", "cudnn", "efficient", "math")),
    "ddp_bucket_mb": InProcess("DistributedDataParallel(..., bucket_cap_mb={})"),
}


def sdpa_call(backend: str) -> str:
    """Return the call that allows one fused backend, and unfused attention for what it cannot serve."""
    fused = "" if backend == "math" else f"SDPBackend.{backend.upper()}_ATTENTION, "
    return f"sdpa_kernel([{fused}SDPBackend.MATH], set_priority=True)"


def code_for(name: str, value: int | str) -> str:
    return IN_PROCESS[name].code.format(sdpa_call(str(value)) if name == "sdpa_backend" else value)
