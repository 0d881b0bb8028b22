"""A torchtitan 0.4 recipe that logs rarely and saves often, into a folder that `--output-dir` cannot move."""

import os

from torchtitan.components.checkpointer import CheckpointManager
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel


def tiny():
    config = llama3_debugmodel(seq_len=16, attn_backend="flex")
    config.hf_assets_path = "tokenizer"
    config.dataloader.dataset.dataset.source.load_dataset_kwargs["data_files"] = "corpus/data.json"
    config.training.num_tokens_per_microbatch_per_dp_rank = 16
    config.training.mixed_precision_param = "float32"
    config.training.steps = int(os.environ.get("STEPS", "1000"))
    config.activation_remat = None  # needs a newer torch
    config.metrics.log_freq = 500
    config.checkpointer = CheckpointManager.Config(
        folder=os.path.abspath("saved"), interval=2, keep_latest_k=2, last_save_model_only=False
    )
    return config
