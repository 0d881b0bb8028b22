"""The work of a step, and the settings that look as if they change it."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from autotune.records.config import Settings

WorkSource = Literal["step", "space", "model", "log", "arguments", "rate"]
SOURCES: dict[WorkSource, str] = {
    "step": "autotune.step",
    "space": "the space's `work`",
    "model": "the model's input",
    "log": "the log",
    "arguments": "the arguments",
    "rate": "the rate in the log",
}
"""Each as a sentence names it, the most trusted first. A rate gives throughput, but not a step's work."""
HOW_TO_TELL = "Give the space a `work:`, such as `work: mbs * ga`, or call autotune.step(loss, work=N)."

_LENGTH = re.compile(r"seq(?:uence)?_?len|block_size|(?:max|context|ctx|cutoff)_len|(?:^|_)seq$")
_BATCH = re.compile(
    r"batch_?(?:size|tokens)|micro_?b|accum|grad_acc|max_tokens|(?:^|_)(?:[mg]?bsz?|mb|batch|gas?|b)$"
)


@dataclass(frozen=True)
class Work:
    """What one step of a probe gets through, on all of its ranks together."""

    source: WorkSource
    unit: str
    """Tokens or samples, or "units" where the job does not say."""
    amount: float
    usual: float
    """The amount of the first baseline."""
    differs: bool = False
    """Whether it is other work than the baseline's, beyond what batches of varying size explain."""
    ratio: float = 1.0
    """Over the baseline's. It is exactly 1 unless the work differs, or its batches were put together anew."""
    regrouped: bool = False
    """Whether its samples may be split into other batches than the baseline's."""
    counts: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """The figures of each step. A single one stands for every step."""


def batch_like(settings: Settings, only_lengths: bool = False) -> list[str]:
    """Return the settings that are whole numbers, and are named like a batch size or a sequence length."""
    words = [part for word in settings.args for part in word.split("=", 1)]
    keys = [(key, str(value)) for keys in settings.files.values() for key, value in keys.items()]
    patterns = (_LENGTH,) if only_lengths else (_LENGTH, _BATCH)
    return [
        name
        for name, value in (*pairwise(words), *keys, *settings.env.items())
        if value.isdecimal() and any(p.search(re.sub(r"\W", "_", name.lower())) for p in patterns)
    ]
