"""One launch of the workload, as it is stored."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from autotune.records.config import Config
from autotune.records.work import Work

Phase = Literal["baseline", "prior", "screen", "explore", "race", "simplify", "confirm"]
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


class Role(Enum):
    """Why a probe was launched."""

    CALIBRATION = auto()
    """The first baseline, which runs long and decides how probes are timed."""
    REAL_COMMAND = auto()
    """The same for the command without `--probe-args`."""
    RECHECK = auto()
    """A baseline that tells a broken job from flags that crash it."""
    BASELINE = auto()
    CANDIDATE = auto()


# These texts are part of the stored format, and only `Probe` reads them.
LABELS = {
    Role.CALIBRATION: "",
    Role.REAL_COMMAND: "the real command",
    Role.RECHECK: "does the baseline still run?",
}
RULING_OUT = "rules out a missed gain"
TWIN_OF = "repeats probe "
OUT_OF_BUDGET = "the budget ran out"
_ROLES = {label: role for role, label in LABELS.items()}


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
    pace_s: float | None = None
    """The median real time between two steps' lines, where the job prints its step times."""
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
    parts: dict[str, float] = field(default_factory=dict)
    """Mean seconds of a steady step, by the name of a part or of a timer that the job prints."""
    work: Work | None = None
    throughput: float | None = None
    """The units of `work` a second."""
    unapplied: dict[str, str] = field(default_factory=dict)
    """Flags that were seen not to take effect, each with what was seen."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Flags that leave the search because the model may not learn the same, each with the reason."""
    unproven: tuple[str, ...] = ()
    """How the user's own flags may change what the model learns, where that could not be ruled out."""
    death: str = ""
    """How a process died, in a launch whose steps were timed all the same."""

    @property
    def role(self) -> Role:
        if self.flags:
            return Role.CANDIDATE
        return _ROLES.get(self.label, Role.BASELINE) if self.phase == "baseline" else Role.BASELINE

    @property
    def rules_out(self) -> bool:
        """Whether it was launched to narrow a bound, after the search had found nothing."""
        return self.label == RULING_OUT

    @property
    def twin(self) -> int | None:
        """The number of the real job's probe that this launch of the small copy repeats."""
        is_twin = self.phase == "screen" and self.label.startswith(TWIN_OF)
        return int(self.label.removeprefix(TWIN_OF)) if is_twin else None

    @property
    def was_cut_off(self) -> bool:
        """Whether the end of the budget interrupted it."""
        return self.reason == OUT_OF_BUDGET

    @property
    def real_step_s(self) -> float:
        """About how long the launch took for each of its step times, whatever those say."""
        return max(1e-6, (self.duration_s - (self.startup_s or 0)) / max(1, len(self.steps_s)))

    @property
    def symptom(self) -> str:
        """Its reason without the numbers, which differ between two failures of the same cause."""
        return re.sub(r"\d+", "", self.reason)

    @property
    def memory_bytes(self) -> int | None:
        """Peak memory of the device that trains."""
        return self.gpu_memory_bytes or self.host_memory_bytes
