"""One launch of the workload, as it is stored."""

from dataclasses import dataclass, field
from typing import Literal

from autotune.records.config import Config

Phase = Literal["baseline", "prior", "explore", "race", "simplify", "confirm"]
Outcome = Literal[
    "running",
    "ok",
    "pruned",
    "oom",
    "timeout",
    "invalid",
    "crashed",
    "diverged",
    "not_applied",
    "interrupted",
    "node_failed",
]
BLAMELESS: tuple[Outcome, ...] = ("interrupted", "node_failed")
"""Not the flags' fault: such a probe costs no budget and teaches nothing."""
FAILED: tuple[Outcome, ...] = ("oom", "timeout", "invalid", "crashed", "diverged")
"""The flags' fault: the search learns to avoid the configuration."""
REAL_COMMAND = "the real command"
"""The label of the baseline that learns what a probe costs without `--probe-args`."""


@dataclass(frozen=True)
class Probe:
    number: int
    phase: Phase
    flags: Config
    outcome: Outcome = "running"
    cost: float | None = None
    """The objective, positive and lower is better. Only `ok` and `pruned` probes can have one."""
    slot: str = "local"
    nodes: tuple[str, ...] = ()
    round: int = 0
    """Goes up each time a finished study is extended. A confirmation uses one round's probes only."""
    pair: int | None = None
    """Shared by a candidate's and a baseline's confirmation launches on one slot."""
    label: str = ""
    """Why the planner chose it, such as the name of an expert preset."""
    reason: str = ""
    """Why it is not `ok`."""
    log: str = ""
    """Relative to the study folder."""

    started_at: float = 0.0
    """Unix time."""
    duration_s: float = 0.0
    clock_s: float = 0.0
    """The study's active time when the probe ended."""
    gpus: int = 0

    step_time_s: float | None = None
    startup_s: float | None = None
    """From launch to the first steady step."""
    steps_s: tuple[float, ...] = ()
    """Every step on the slowest rank, warm-up included."""
    warmup_steps: int = 0
    losses: tuple[float | None, ...] = ()
    """None stands for a loss that was not finite."""
    gpu_memory_bytes: int | None = None
    host_memory_bytes: int | None = None
    host_growth_bytes: float | None = None
    """Per step, where the growth was steady; 0 where it was not."""
    allocator_retries: int | None = None
    gc_s: float | None = None
    """Mean seconds of a steady step that went to Python's garbage collector."""
    unapplied: dict[str, str] = field(default_factory=dict)
    """Flags that were seen not to take effect, each with what was seen."""

    @property
    def memory_bytes(self) -> int | None:
        """Peak memory of the device that trains."""
        return self.gpu_memory_bytes or self.host_memory_bytes
