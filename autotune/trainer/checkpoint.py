"""Sharded safetensors checkpoints in Hugging Face's layout: loading one, and writing a seeded one."""

import argparse
import gc
import json
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from autotune.errors import InputError
from autotune.files import read_text
from autotune.trainer.layers import Kit
from autotune.trainer.model import Transformer
from autotune.trainer.recipe import Recipe
from autotune.trainer.shapes import find_model
from autotune.trainer.tensor_parallel import TensorParallel
from autotune.trainer.weights import Share, Source, shares


def load(wanted: Iterable[Share], folder: Path, collect: bool) -> None:
    """Each rank reads only its own part of each tensor."""
    pending = {share.source.name: share for share in wanted}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            _load_shard(path, pending)
        except (SafetensorError, OSError) as error:
            raise InputError(f"Cannot read {path}: {error}.") from None
        if collect:
            gc.collect()
    if pending:
        raise InputError(f"The checkpoint in {folder} lacks {next(iter(pending))}.")


def _load_shard(path: Path, pending: dict[str, Share]) -> None:
    with safe_open(path, framework="pt") as shard:
        for name in sorted(pending.keys() & shard.keys()):
            share, stored = pending.pop(name), shard.get_slice(name)
            if (size := tuple(stored.get_shape())) != share.source.size:
                raise InputError(f"{path}: {name} is {size}, but the model needs {share.source.size}.")
            share.fill(stored)


def write(config: Path, folder: Path, shards: int) -> None:
    """The folder appears only once it is whole, and one that exists is never written over."""
    model = find_model(str(config))
    if model.folder is None or model.shape.neox:
        raise InputError(f"{config} is not the config.json of a Llama-like model.")
    if folder.exists():
        raise InputError(f"{folder} already exists.")
    built = Transformer(Kit(model.shape, Recipe(), TensorParallel()))
    groups: dict[int, list[Source]] = {}
    written = 0
    for share in shares(built):
        groups.setdefault(written * shards // model.shape.parameters, []).append(share.source)
        written += share.target.numel()

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as parent:
        scratch = Path(parent, "checkpoint")
        places: dict[str, str] = {}
        scratch.mkdir()
        for number, group in enumerate(groups.values(), 1):
            name = f"model-{number:05}-of-{len(groups):05}.safetensors"
            tensors = {source.name: source.seeded(torch.device("cpu"), torch.bfloat16) for source in group}
            save_file(tensors, scratch / name, metadata={"format": "pt"})
            places |= dict.fromkeys(tensors, name)
        index = {"metadata": {"total_size": 2 * written}, "weight_map": places}
        (scratch / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
        (scratch / "config.json").write_text(read_text(config / "config.json" if config.is_dir() else config))
        scratch.rename(folder)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m autotune.trainer.checkpoint", description="Write a checkpoint of seeded weights."
    )
    parser.add_argument("config", type=Path, help="a Hugging Face config.json")
    parser.add_argument("folder", type=Path, help="made for the checkpoint")
    parser.add_argument("--shards", type=int, default=15, help="at most so many files (default: 15)")
    given = parser.parse_args()
    try:
        write(given.config, given.folder, max(given.shards, 1))
    except (InputError, OSError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        sys.exit(InputError.exit_code)


if __name__ == "__main__":
    main()
