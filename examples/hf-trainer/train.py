"""Fine-tunes distilgpt2 on random tokens with the Hugging Face Trainer. It knows nothing of autotune."""

import torch
from transformers import AutoModelForCausalLM, HfArgumentParser, Trainer, TrainingArguments, set_seed

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
set_seed(arguments.seed)
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
rows = torch.randint(model.config.vocab_size, (4096, 16))
Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in rows]).train()
