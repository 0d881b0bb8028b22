"""The parts of a step that autotune times by itself. A space's `parts:` adds timers that the job prints."""

from collections.abc import Mapping

from autotune.records.probe import Probe

PARTS = {
    "gemm": "matrix multiplications",
    "attention": "attention",
    "norm": "normalisation",
    "other_compute": "all other computation",
    "communication": "communication that no computation hides",
    "copies": "memory copies that nothing hides",
    "data": "waiting for the next batch",
    "gc": "Python's garbage collector",
    "allocator": "getting and releasing memory",
    "host": "the rest, in which the device is idle or Python runs",
}
"""Each part, with what it is. Those of a profiled probe add up to its step time."""
HIDDEN_COMMUNICATION = "hidden_communication"
"""Communication that runs beside computation. It is kept with the parts, but is no share of the step."""
REST = "rest"
"""What the parts of a probe without a profile leave of its step."""


def is_profiled(parts: Mapping[str, float]) -> bool:
    """Return whether the parts come from a profile, and so cover the whole step."""
    return HIDDEN_COMMUNICATION in parts


def shares_of(probe: Probe) -> dict[str, float]:
    return {name: s / probe.step_time_s for name, s in probe.parts.items()} if probe.step_time_s else {}
