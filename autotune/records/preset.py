"""The answer of a search, and the evidence for it."""

from dataclasses import dataclass, field
from typing import Any, Literal

from autotune.records.config import Config, Settings
from autotune.records.objective import ObjectiveName

Verdict = Literal["improved", "no_gain", "unconfirmed"]


@dataclass(frozen=True)
class Ratio:
    """One cost over another, with its 95% interval where there is one."""

    estimate: float
    interval: tuple[float, float] | None = None

    @property
    def is_measurable(self) -> bool:
        """False if its interval holds 1 and spans more than a factor of two, and so says nothing."""
        low, high = self.interval or (1, 1)
        return not (low < 1 < high and high > 2 * low)


@dataclass(frozen=True)
class Effect:
    """What one flag of a preset is worth."""

    flag: str
    ratio: Ratio
    """The cost without it over the cost with it."""
    measured: bool = False
    """True if the preset was launched without it; otherwise the ratio is the model's estimate."""
    alternatives: Config = field(default_factory=dict)
    """Other flags, any one of which gives the same gain."""


@dataclass(frozen=True)
class Evidence:
    speedup: float | None = None
    """The baseline's cost over the preset's, from the confirmation alone."""
    interval: tuple[float, float] | None = None
    objective: ObjectiveName = "step-time"
    pairs: int = 0
    summary: str = ""
    """The verdict in a sentence."""
    effects: tuple[Effect, ...] = ()
    others: dict[str, Ratio] = field(default_factory=dict)
    """Baseline over preset on the objectives that were not tuned."""
    probes: int = 0
    gpu_hours: float = 0.0
    payback_hours: float | None = None
    """Hours of training on one slot after which the preset has saved what the search took."""
    caveats: tuple[str, ...] = ()
    """What could not be checked."""
    parts: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The seconds of each part of a step, for the baseline and for the preset."""
    why: tuple[str, ...] = ()
    """Sentences on where the gain came from, and on what no flag can reach."""
    throughput: tuple[float, float] | None = None
    """The work a second of the baseline and of the preset, in the confirmation."""
    work: tuple[float, float] | None = None
    """Their work a step. If the two differ, the preset changes the global batch."""
    work_unit: str = ""
    work_source: str = ""
    mfu: tuple[float, ...] = ()
    """The model's FLOPs a second over the GPUs' dense bf16 peak: the baseline's, and then the preset's."""
    step_times_s: tuple[tuple[float, ...], ...] = ()
    """Those of the confirmation's launches: first the preset's, and then the baseline's."""


@dataclass(frozen=True)
class Preset:
    """In the file, the fields of `settings` stand at the top level."""

    settings: Settings
    verdict: Verdict | None = None
    """None in a hand-written preset."""
    flags: Config = field(default_factory=dict)
    """The configuration that `settings` came from."""
    descriptions: dict[str, str] = field(default_factory=dict)
    """By flag name."""
    evidence: Evidence | None = None
    workload: dict[str, Any] = field(default_factory=dict)
    """The fields of a `Workload` that are set, with secrets masked."""
    stack: dict[str, Any] = field(default_factory=dict)
    """The fields of a `Stack` that are known."""
    requires: dict[str, int] = field(default_factory=dict)
    """If it changes the parallel layout, the job's `ranks` and `global_batch`, as far as they are known."""
    before: Config = field(default_factory=dict)
    """The value that the job had for each setting when it was tuned, or None for one that it lacked."""

    @property
    def trainers_file(self) -> str:
        """The config file that the trainer's parser was seen to read, or ""."""
        return str(self.stack.get("facts", {}).get("config_file", ""))
