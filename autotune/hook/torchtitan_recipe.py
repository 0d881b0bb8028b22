"""A torchtitan 0.4 recipe module that returns the user's recipe, made quick to read and harmless.

A probe names it in a second `--module`. The last one wins, and the one before it is the user's.
"""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Callable
from typing import Any

_SETTINGS: dict[str, dict[str, object]] = {
    "metrics": {"log_freq": 1, "enable_wandb": False, "save_tb_folder": "tb"},
    # A relative folder lies in --output-dir. The checkpointer stays, since it loads the initial weights.
    "checkpointer": {
        "folder": "checkpoint",
        "interval": 10**9,
        "load_step": -1,
        "enable_first_step_checkpoint": False,
    },
}


def __getattr__(name: str) -> Callable[[], Any]:
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda: _for_probe(getattr(importlib.import_module(_users_module()), name)())


def _users_module() -> str:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--module", action="append")
    return str([module for module in parser.parse_known_args()[0].module if module != __name__][-1])


def _for_probe(config: Any) -> Any:
    trainer = getattr(config, "trainer", config)  # a recipe for reinforcement learning nests it
    for section_name, values in _SETTINGS.items():
        section = getattr(trainer, section_name, None)
        for name, value in values.items():
            if hasattr(section, name):
                setattr(section, name, value)
    if hasattr(trainer, "validator"):
        trainer.validator = None
    if trainer.debug.seed is None:
        trainer.debug.seed = 0
    return config
