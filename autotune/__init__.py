"""Find the runtime flags that make a training job faster.

The names in `__all__` are the whole public API. Every submodule is private.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autotune.api import export, load_probes, savings, tune, verify
    from autotune.errors import AutotuneError
    from autotune.presets.apply import apply
    from autotune.presets.load import load_preset
    from autotune.records.preset import Preset

__all__ = [
    "AutotuneError",
    "Preset",
    "apply",
    "export",
    "load_preset",
    "load_probes",
    "savings",
    "step",
    "tune",
    "verify",
]

_HOMES = {
    "AutotuneError": "errors",
    "Preset": "records.preset",
    "apply": "presets.apply",
    "export": "api",
    "load_preset": "presets.load",
    "load_probes": "api",
    "savings": "api",
    "tune": "api",
    "verify": "api",
}


def step(loss: object = None, work: object = None) -> None:
    """Mark the end of a training step, for a loop with no torch optimizer or with work that cannot be seen.

    `work` is this rank's samples or tokens in the step: a number or a tensor of one. Outside a probe, nothing
    is recorded.
    """
    if mark := getattr(sys, "autotune_step", None):
        vars(sys)["autotune_work"] = work  # the probe's hook reads it from there
        mark(loss)


def __getattr__(name: str) -> object:
    """Imports on first use, so that the command and the trainer start quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    return getattr(import_module(f"autotune.{_HOMES[name]}"), name)
