"""The job cut to a few layers, on which flags are screened."""

from dataclasses import dataclass, field
from typing import Any

from autotune.records.config import Settings


@dataclass(frozen=True)
class SmallCopy:
    description: str
    """Such as "4 of 80 layers, 4 of 16 micro-batches, no checkpoint"."""
    settings: Settings
    """What turns the job into its copy, with the layout that has been settled."""
    layers: int | None = None
    """The depth that its ranks should report. It is None for a copy that a space describes."""
    step_share: float | None = None
    """About how long its step is, as a share of the job's. This is arithmetic, and no measurement."""
    changes_batch: bool = False
    """Whether it has fewer micro-batches than the job."""
    in_process: dict[str, Any] = field(default_factory=dict)
    """What the hook is to change in the trainer's config, as `hook/shrinking.py` takes it."""
