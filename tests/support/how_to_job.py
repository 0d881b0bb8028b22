"""A stand-in for the trainers of the how-to pages. It prints seeded times in nanoGPT's format.

One setting for each page makes it a tenth faster.
"""

import os
import random
import sys

DEVICE_BATCH_SIZE = 2

gains = {
    "sft.py": any(name.startswith("MALLOC_") for name in os.environ),
    "run_recipe.py": os.environ.get("NCCL_NVLS_ENABLE") == "0",
    "train.py": DEVICE_BATCH_SIZE > 2,
}
luck = random.Random(os.environ.get("AUTOTUNE_PROBE"))
ms = 500 * 0.9 ** gains[sys.argv[0]] * luck.gauss(1, 0.001)
for step in range(12):
    print(f"iter {step}: loss 2.5000, time {ms * luck.gauss(1, 0.001):.2f}ms", flush=True)
