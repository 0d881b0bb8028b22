"""Writes two small data sets in Megatron's format, `data/books` and `data/code`, into the current folder."""

from pathlib import Path

import numpy as np
import torch
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

Path("data").mkdir(exist_ok=True)
torch.manual_seed(0)
for name in ("books", "code"):
    builder = IndexedDatasetBuilder(f"data/{name}.bin", dtype=np.uint16)
    for document in torch.randint(250, (100, 40)):
        builder.add_document(document, [len(document)])
    builder.finalize(f"data/{name}.idx")
