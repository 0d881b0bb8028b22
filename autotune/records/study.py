"""What a study was asked to do, and what it learnt from its first probe."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from autotune.records.config import Config, Failure, Prior, Settings
from autotune.records.forecast import Forecast
from autotune.records.learning import Learning
from autotune.records.objective import OBJECTIVES, Objective, ObjectiveName
from autotune.records.parts import is_profiled
from autotune.records.probe import Probe, Role
from autotune.records.small_copy import SmallCopy
from autotune.records.stack import Stack

State = Literal["running", "interrupted", "finished", "failed"]
Variant = Literal["usual", "full", "copy"]
"""What a probe ran: the command that explores, that command without its `--probe-args`, or the small copy."""


GPU_DEFAULT_S = 3600.0
CPU_DEFAULT_S = 300.0
"""The time that a study takes if it is given no budget."""


@dataclass(frozen=True)
class Budget:
    """Totals for the study. None sets no limit."""

    probes: int | None = None
    time_s: float | None = None
    gpu_hours: float | None = None


@dataclass(frozen=True)
class Request:
    """The options of a search."""

    command: tuple[str, ...] = ()
    model: str | None = None
    trainer: dict[str, str] = field(default_factory=dict)
    spaces: tuple[str, ...] = ()
    budget: Budget = Budget()
    seed: int = 0
    objective: ObjectiveName = "step-time"
    min_gain: float = 0.005
    job_steps: int | None = None
    """The length of the real run."""
    gpu_price: float | None = None
    """Of one GPU-hour, in any currency."""
    speed_margin: float = 0.02
    memory_margin: float = 0.03
    allow_precision: bool = False
    caches: Literal["cold", "warm"] | None = None
    steps: int | None = None
    timeout_s: float | None = None
    step_regex: str | None = None
    framework: str | None = None
    facts: dict[str, str] = field(default_factory=dict)
    probe_args: tuple[str, ...] = ()
    warm_starts: tuple[str, ...] = ()
    nodes: int = 1
    gpus_per_node: int | None = None
    executor: Literal["local", "ray"] = "local"
    ray_address: str | None = None
    share_nodes: bool = False
    cluster_wait_s: float = 600.0
    storage: str | None = None
    allow_writes: tuple[str, ...] = ()
    sampler: str | None = None
    profile: tuple[str, ...] = ()
    stack: str | None = None
    screening: bool = True

    @property
    def goal(self) -> Objective:
        return OBJECTIVES[self.objective]

    def variant(self, probe: Probe) -> Variant:
        """Return what a probe ran. Its cost compares only with those of probes that ran the same."""
        if probe.phase == "screen":
            return "copy"
        is_full = self.probe_args and (probe.phase == "confirm" or probe.role is Role.REAL_COMMAND)
        return "full" if is_full else "usual"

    def cheapening(self, probe: Probe, copy: SmallCopy | None) -> Settings:
        """Return what turns the real command into the variant that a probe runs."""
        if (variant := self.variant(probe)) == "copy" and copy:
            return copy.settings
        return Settings(args=self.probe_args if variant == "usual" else ())


@dataclass(frozen=True)
class Workload:
    """What is timed."""

    command: tuple[str, ...]
    """As launched, with the probe-safe overrides."""
    model: str | None = None
    trainer: dict[str, str] = field(default_factory=dict)
    """The built-in trainer's options, as the user gave them."""
    proxy: bool = False
    notes: tuple[str, ...] = ()
    """Sentences on what was scaled down or overridden."""
    facts: dict[str, str] = field(default_factory=dict)
    """What the command says of the job, by the names of `FACTS`."""
    step_regex: str | None = None
    guessed: tuple[str, ...] = ()
    """Those of the facts that were read in a script's text, and hold only until the first launch."""


@dataclass(frozen=True)
class TimingPlan:
    """How probes are timed. The calibration chooses it."""

    source: str
    """`hook`, `regex`, `wall` or the name of a log format."""
    steps: int
    period: int | None = None
    """The job stalls every this many steps, so a window holds whole periods."""
    scale: float = 1.0
    """For a log that has only a rate: the seconds of a step times that rate."""
    loss_source: str | None = None
    long_steps: int = 0
    """As many as the first baseline ran, or as the long pair did once it has set `late_from`."""
    exits: bool = False
    """The job ends by itself after these steps."""
    late_from: int = 0
    """If set, a candidate's gain faded in a long launch, and only the steps from this one on are timed."""
    since: int = 0
    """The number of the first probe that was timed so."""
    clock_stride: int = 0
    """If set, steps are timed by when their lines arrive, and there is a line for every this many."""
    has_stall: bool = False
    """The first baseline stalled at no known period, so a lone stall in a probe may be one that recurs."""


@dataclass(frozen=True)
class Ending:
    """How a launch ended, for telling one that finished from one whose death a pipe has hidden."""

    printed_failure: str
    """The cause of a failure that it printed, or nothing."""
    lines: int
    last_line: str
    """Without its decimals. It is empty if other lines look the same."""
    vanished: int
    """The Python processes that ended without running their exit handlers."""
    denied: tuple[str, ...] = ()
    """The lines that told of a denied write, without their numbers."""


@dataclass(frozen=True)
class Calibration:
    """What the first baseline showed of the job and its stack."""

    stack: Stack
    method: TimingPlan
    env: dict[str, str] | None = None
    """The watched variables that were set. None if the hook stayed silent."""
    argv: tuple[str, ...] | None = None
    hook_steps: bool = False
    """Whether the hook saw steps, without which it cannot schedule collections."""
    manual_gc: bool = False
    """Whether the job turns automatic collection off by itself."""
    first_step: int | None = None
    """The first step number in the log."""
    checkpoint: str | None = None
    """The line that shows the job loading a checkpoint."""
    overflows: int = 0
    """Steps whose gradient norm was not finite, as is normal while fp16 looks for its loss scale."""
    full_method: TimingPlan | None = None
    """For the real command, where `method` is for the cheaper one of `--probe-args`."""
    work_source: str | None = None
    """What shows the work of a step, if anything does."""
    ending: Ending | None = None
    can_profile: bool = False
    """Whether search probes end with a few steps under torch.profiler."""
    job_steps: int | None = None
    """If such a job ended by itself, the steps after its first that it is known to take."""
    shares: dict[str, float] = field(default_factory=dict)
    """The baseline's parts, as shares of its step."""
    retries: int = 0
    """How often the baseline's CUDA allocator had to free its cache and try again."""
    learning: Learning = field(default_factory=Learning)
    unread: tuple[str, ...] = ()
    """The variables of the user's space that no Python code looked up, and no script of the command uses."""

    @property
    def confirming_method(self) -> TimingPlan:
        """How the launches of a confirmation are timed."""
        return self.full_method or self.method


@dataclass(frozen=True)
class Setup:
    """All that a study stores beside its probes. Secrets are masked."""

    request: Request
    workload: Workload
    space: dict[str, Any]
    """The resolved space, so that a study outlives its files and our catalogue."""
    machine: Stack
    """The stack as seen from outside the job."""
    inherited: dict[str, str]
    """The watched variables that the job inherits."""
    cwd: str
    invocation: tuple[str, ...] = ()
    """The command line that reproduces the study."""
    place: dict[str, str] = field(default_factory=dict)
    """The host name and job id, which may appear in the command without being part of the workload."""
    digests: dict[str, str] = field(default_factory=dict)
    """Of the space files and of the scripts that the command names, by path."""
    priors: tuple[Prior, ...] = ()
    """From `--warm-start`."""
    calibration: Calibration | None = None
    searched: tuple[str, ...] = ()
    dropped: dict[str, str] = field(default_factory=dict)
    """Flags that are not searched, each with its reason."""
    too_small: tuple[str, ...] = ()
    """Those of them whose part of the step is too small to give the least gain that is worth having."""
    left_out: tuple[str, ...] = ()
    """Those of them that a larger budget would bring in, the most promising first."""
    launches: int | None = None
    """About how many the budget buys in all, which decides how many flags are searched."""
    described: Stack | None = None
    """The stack of `--stack`, which supplies what the probes cannot see."""
    layout: Config | None = None
    """The layout that won, in a study that has gone on to its other flags."""
    layout_count: int = 0
    """In a search for a layout, how many can start beside the job's own."""
    forecasts: tuple[Forecast, ...] = ()
    """For the job's own layout, and then for each other one that was launched."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """Slots that are no longer used, each with its reason."""
    round: int = 0
    stopped_at: int | None = None
    """The probes that had been spent when `autotune stop` ended this round's exploring."""
    state: State = "running"
    error: str = ""
    traced: dict[str, float] = field(default_factory=dict)
    """The parts of the traces of `--profile`, as shares."""
    small_copy: SmallCopy | None = None
    no_copy: str = ""
    """Why there is no small copy, once the first baseline has shown the job."""
    copy_calibration: Calibration | None = None
    """What the first baseline of the small copy showed of it."""
    failures: tuple[Failure, ...] = ()
    """From `--warm-start`."""

    def seen_by(self, probe: Probe) -> "Setup":
        """Return the setup by which a probe is timed and judged. The copy has a calibration of its own."""
        return replace(self, calibration=self.copy_calibration) if probe.phase == "screen" else self

    @property
    def shares(self) -> dict[str, float]:
        """The parts of the baseline's step. A user's trace stands in for what the probes could not show."""
        measured = self.calibration.shares if self.calibration else {}
        if is_profiled(measured) or not self.traced:
            return measured
        return self.traced | {part: share for part, share in measured.items() if part != "communication"}

    @property
    def is_on_cpu(self) -> bool:
        """Whether the job has no GPU, by what the first launch saw or else by `--stack` or the machine."""
        seen = self.calibration.stack.device if self.calibration and self.described else None
        return (seen or (self.described or self.machine).device) == "cpu"

    @property
    def baseline_env(self) -> dict[str, str]:
        """The watched variables of the baseline: as its ranks saw them, or else as it inherits them."""
        return (
            self.calibration.env if self.calibration and self.calibration.env is not None else self.inherited
        )
