"""The timers that a job prints: those of a space's `parts:`, and the frameworks' own."""

import math
import re
from collections.abc import Mapping

from autotune.probe.readers.custom import printed_number

FRAMEWORK_TIMERS = {
    # Megatron, with --timing-log-level 1 or 2.
    "batch-generator": "data",
    "all-grads-sync": "communication",
    "params-all-gather": "communication",
    "embedding-grads-all-reduce": "communication",
    "layernorm-grads-all-reduce": "communication",
    "non-tensor-parallel-grads-all-reduce": "communication",
    "forward-recv": "communication",
    "forward-send": "communication",
    "backward-recv": "communication",
    "backward-send": "communication",
    "forward-send-backward-recv": "communication",
    "backward-send-forward-recv": "communication",
    "forward-send-forward-recv": "communication",
    "backward-send-backward-recv": "communication",
    # DeepSpeed, with wall_clock_breakdown.
    "batch_input": "data",
    "bwd_allreduce": "communication",
    "optimizer_allgather": "communication",
    "pipe_send_output": "communication",
    "pipe_send_grad": "communication",
    "pipe_recv_input": "communication",
    "pipe_recv_grad": "communication",
}
"""The part that each timer belongs to. None of these encloses another."""

_FIGURE = r"\d{1,12}\.\d{1,9}"
# Megatron gives the least and the most over its ranks, or the most alone.
_MEGATRON = re.compile(rf"(?<![\w-])([a-z-]{{1,40}}) \.{{3,}}: (?:\({_FIGURE}, )?({_FIGURE})")
_DEEPSPEED = re.compile(rf"\| (\w{{1,40}}): ({_FIGURE})")


class Timers:
    def __init__(self, patterns: Mapping[str, str]) -> None:
        self._patterns = {name: re.compile(pattern) for name, pattern in patterns.items()}

    def read(self, line: str) -> dict[str, float]:
        """Return the seconds of each timer in a line. A space's timers replace the frameworks'."""
        if self._patterns:
            return {
                name: figure / (1000 if pattern.groupindex else 1)
                for name, pattern in self._patterns.items()
                if (match := pattern.search(line)) and 0 <= (figure := printed_number(match[1])) < math.inf
            }
        own = _MEGATRON if "...: " in line else _DEEPSPEED if "time (ms) |" in line else None
        found = own.findall(line) if own else ()
        return {name: float(ms) / 1000 for name, ms in found if name in FRAMEWORK_TIMERS}
