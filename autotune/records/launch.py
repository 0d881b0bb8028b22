"""What passes between the tuner, an executor and a supervisor. All of it survives JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal

from autotune.records.config import Settings


@dataclass(frozen=True)
class Slot:
    """Nodes and GPUs that run one probe at a time."""

    name: str
    """Follows from the nodes and GPUs, so that equal names mean equal hardware across restarts."""
    nodes: tuple[str, ...]
    gpus: int = 0
    """Over all of its nodes."""


@dataclass(frozen=True)
class ProbeSpec:
    """One launch on one node."""

    number: int
    command: tuple[str, ...]
    """May hold `{probe_dir}`, `{args}` and `{shim}`, which the supervisor fills in."""
    settings: Settings
    folder: str | None
    """The probe's folder. With None the supervisor uses a temporary one and sends `log` events."""
    cwd: str | None = None
    """The supervisor's own is used where this one does not exist."""
    env: dict[str, str] = field(default_factory=dict)
    """Variables that are not flags, such as the rendezvous."""
    step_regex: str | None = None
    hook: dict[str, Any] = field(default_factory=dict)
    """Options for the hook."""
    secrets: tuple[str, ...] = ()
    """Masked in the log."""
    deadline_s: float | None = None
    """The supervisor ends the probe by itself after this long, in case the tuner is suspended."""
    allowed_writes: tuple[str, ...] = ()
    """The user's files and folders that the probe may change."""
    is_guarded: bool = True
    """False for the built-in trainer, which writes nothing."""
    prepared: str | None = None
    """The study's folder for what the job builds before its first step. The first launch to step fills it."""
    shared_folder: str | None = None
    """A folder in which the nodes of a launch can share the guard's layer, if each of them sees it."""
    config_files: tuple[str, ...] = ()
    """Files that may hold secrets, beside those that the command names."""
    timers: dict[str, str] = field(default_factory=dict)
    """The pattern of each timer that the job prints."""
    scripts: dict[str, str] = field(default_factory=dict)
    """By real path, the text that the probe is to see in place of a shell script's own."""


@dataclass(frozen=True)
class Event:
    """News from one node of a probe. Each node ends with exactly one `exit` or `lost`."""

    number: int
    node: int
    """Its position in the slot."""
    kind: Literal["started", "report", "sample", "timers", "memory", "log", "exit", "lost"]
    data: dict[str, Any] = field(default_factory=dict)
    """A `log` has `text`, a `lost` has `reason` and `timers` has seconds by name. See `events.py` too."""
