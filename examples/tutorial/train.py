"""Trains a tiny GPT-2 on random tokens with the Hugging Face Trainer. It knows nothing of autotune."""

import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments, set_seed


class RemoteRows(torch.utils.data.Dataset):
    """The planted fault: each row takes 25 ms to fetch, as it might from an object store."""

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        time.sleep(0.025)
        row = torch.randint(256, (32,), generator=torch.Generator().manual_seed(index))
        return {"input_ids": row, "labels": row}


(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
set_seed(arguments.seed)
config = GPT2Config(vocab_size=256, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
Trainer(GPT2LMHeadModel(config), arguments, train_dataset=RemoteRows()).train()
