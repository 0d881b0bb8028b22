"""The parts of a step that autotune times by itself. A space's `parts:` adds timers that the job prints."""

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
"""Each part, with what it is. Those that a probe has add up to its step time."""
HIDDEN_COMMUNICATION = "hidden_communication"
"""Communication that runs beside computation. It is kept with the parts, but is no share of the step."""
