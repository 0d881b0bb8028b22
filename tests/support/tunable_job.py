"""A stand-in trainer that each kind of setting makes a tenth faster. It prints seeded times.

A file `slow` beside it multiplies them, and a file `deaf` makes it gain from nothing.
"""

import gc
import os
import random
import sys

import autotune

BATCH = 2


def text(name):
    if not os.path.exists(name):
        return ""
    with open(name) as file:
        return file.read()


words = " ".join(sys.argv[1:]).replace("=", " ") + " "
config = text("config.yaml")
workers = words.rpartition("--workers ")[2] if "--workers " in words else config.partition("workers: ")[2]
gains = [
    "\0MALLOC_TOP_PAD_=4096\0" in "\0" + text("/proc/self/environ"),  # as malloc reads it
    os.environ.get("FLAG_A") == "1",
    workers.startswith("4"),
    "--recompute " not in words,
    "fused: true" in config,
    BATCH == 8,
    gc.get_threshold()[0] == 9000,
]
luck = random.Random(os.environ.get("AUTOTUNE_PROBE"))
seconds = (
    0.9 ** (0 if os.path.exists("deaf") else sum(gains)) * float(text("slow") or 1) * luck.gauss(1, 0.002)
)
for _ in range(12):
    print(f"step_time={seconds * luck.gauss(1, 0.001):.6f}", flush=True)
    autotune.step()
