"""Lets unchanged Megatron and torchtitan train on CPUs, when this folder is on PYTHONPATH.

Torch is patched just before the framework is imported, so a launcher or autotune itself pays nothing.
"""

import importlib
import sys

_PATCHES = {"megatron": "megatron_on_cpu", "torchtitan": "torchtitan_on_cpu"}


class BeforeFramework:
    def find_spec(self, name, path=None, target=None):
        if patch := _PATCHES.pop(name, None):
            importlib.import_module(patch)


sys.meta_path.insert(0, BeforeFramework())
