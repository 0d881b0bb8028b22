"""Which jobs get the same gradients from another split of their batch."""

import sys
import types

import pytest
import torch
from torch.nn import functional

from autotune.hook import splits
from autotune.hook.fingerprints import digest, generator_states

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Tagger(torch.nn.Module):
    def __init__(self, layer=None, contrasts=False):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(16, 8), torch.nn.Linear(8, 16)
        self.layer, self.contrasts = layer or torch.nn.Dropout(0.5), contrasts

    def forward(self, input_ids, labels):
        hidden = self.layer(self.embed(input_ids).flatten(0, 1))
        loss = functional.cross_entropy(self.head(hidden), labels.flatten())
        return {"loss": loss + self.contrasts * (hidden @ hidden.T).logsumexp(1).mean()}


class IgnoresTheCount(Tagger):
    def forward(self, input_ids, labels, **kwargs):
        return super().forward(input_ids, labels)


def causal():
    config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=2, n_positions=8)
    return transformers.GPT2LMHeadModel(config)


@pytest.mark.parametrize(
    ("build", "is_padded", "size", "is_same"),
    [
        (causal, True, 1, True),
        (causal, True, 6, True),
        (Tagger, False, 2, True),
        (Tagger, True, 1, False),
        (Tagger, True, 4, False),
        (lambda: Tagger(torch.nn.BatchNorm1d(8)), False, 2, False),
        (lambda: Tagger(contrasts=True), False, 2, False),
        (IgnoresTheCount, False, 2, False),
    ],
    ids=["causal", "causal by 6", "dropout", "mean", "mean by 4", "BatchNorm", "contrastive", "summed means"],
)
def test_a_trainers_splits_are_compared_and_it_stays_as_it_was(tmp_path, build, is_padded, size, is_same):
    torch.manual_seed(0)
    rows = torch.randint(16, (64, 8))
    data = [
        {"input_ids": row, "labels": row.masked_fill(torch.arange(8) > (1 + n % 7 if is_padded else 8), -100)}
        for n, row in enumerate(rows)
    ]
    options = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 2}
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to="none", **options)
    trainer = transformers.Trainer(model := build(), arguments, train_dataset=data)
    model.train()

    def state():
        return digest(dict(model.state_dict())), repr(model), generator_states(), arguments.to_dict()

    before = state()
    found = splits.compare_splits(trainer, trainer.get_train_dataloader())
    assert found["distance"] < 1e-4 if is_same else found["distance"] > 0.03
    assert not found["is_random"] and not found["is_coarse"]
    assert state() == before and all(weight.grad is None for weight in model.parameters())
    assert splits.counts_tokens(trainer, items=8) == (build is causal)


def test_a_trainer_whose_step_the_job_has_replaced_is_left_alone(tmp_path):
    data = [{"input_ids": row, "labels": row} for row in torch.randint(16, (64, 8))]
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to="none")
    trainer = transformers.Trainer(model := causal(), arguments, train_dataset=data)
    trainer.current_gradient_accumulation_steps, step = 1, trainer.training_step
    trainer.training_step = lambda *args, **kwargs: step(*args, **kwargs)
    assert splits.compare_splits(trainer, trainer.get_train_dataloader()) == {}
    assert all(weight.grad is None for weight in model.parameters())
    assert not splits.counts_tokens(trainer, items=8)


@pytest.mark.parametrize(
    ("options", "is_known"),
    [
        ({}, True),
        ({"eod_mask_loss": True}, False),
        ({"sft": True, "calculate_per_token_loss": True}, True),
        ({"num_experts": 8, "moe_aux_loss_coeff": 0.01}, False),
    ],
)
def test_megatron_is_known_where_every_token_weighs_the_same(monkeypatch, options, is_known):
    data = type("GPTDataset", (), {})()
    modules = {
        "megatron.training.global_vars": {"get_args": lambda: types.SimpleNamespace(**options)},
        "megatron.core.datasets.gpt_dataset": {"GPTDataset": type(data)},
    }
    for name, contents in modules.items():
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(**contents))
    assert splits.megatron_is_unpadded() == is_known
