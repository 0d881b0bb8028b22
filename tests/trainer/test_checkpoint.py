"""Our layers and loader against Hugging Face's own models and files."""

import json

import pytest
import torch
import transformers

from autotune.errors import InputError
from autotune.trainer.checkpoint import load, write
from autotune.trainer.layers import NORM_EPSILON, Kit
from autotune.trainer.model import Transformer
from autotune.trainer.recipe import Recipe
from autotune.trainer.shapes import find_model
from autotune.trainer.tensor_parallel import TensorParallel
from autotune.trainer.weights import shares

SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "intermediate_size": 48,
    "vocab_size": 101,
    "rms_norm_eps": NORM_EPSILON,
}


def loaded(folder, collect=False):
    model = Transformer(Kit(find_model(str(folder)).shape, Recipe(), TensorParallel())).to_empty(device="cpu")
    load(shares(model), folder, collect)
    return model


def assert_same_loss(ours, theirs, length=12):
    tokens = torch.randint(101, (3, length + 1), generator=torch.Generator().manual_seed(0))
    expected = theirs(tokens, labels=tokens).loss
    torch.testing.assert_close(ours(tokens.T[:-1], tokens.T[1:]), expected, rtol=1e-5, atol=0)


@pytest.fixture
def written(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SIZES | {"model_type": "llama"}))
    write(tmp_path / "config.json", tmp_path / "model", 4)
    return tmp_path / "model"


@pytest.mark.parametrize(
    ("kind", "extra", "length"),
    [
        ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}, 12),
        ("mistral", {"sliding_window": 5}, 12),
        ("gemma", {}, 12),
        ("qwen2", {"tie_word_embeddings": True}, 12),
        ("mixtral", {"num_local_experts": 4}, 2),  # too short for an expert to be full
    ],
)
def test_a_hugging_face_checkpoint_gives_hugging_faces_loss(tmp_path, kind, extra, length):
    torch.manual_seed(0)
    theirs = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **SIZES, **extra)
    )
    for weight in theirs.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    theirs.save_pretrained(tmp_path, max_shard_size="30KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_same_loss(loaded(tmp_path), theirs, length)


def test_hugging_face_loads_what_we_write(written):
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        written, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values())
    assert_same_loss(loaded(written), theirs)


@pytest.mark.parametrize(("collect", "expected"), [(True, 4), (False, 0)])
def test_gc_runs_once_a_shard_if_asked(written, monkeypatch, collect, expected):
    calls = []
    monkeypatch.setattr("gc.collect", lambda: calls.append(1))
    loaded(written, collect)
    assert len(calls) == expected


def test_a_folder_is_never_written_over(written):
    with pytest.raises(InputError, match="already exists"):
        write(written, written, 2)


def test_a_missing_shard_is_named_by_its_tensor(written):
    (written / "model-00001-of-00004.safetensors").unlink()
    with pytest.raises(InputError, match=r"lacks model\.embed_tokens\.weight"):
        loaded(written)


def test_a_cut_shard_is_named(written):
    shard = written / "model-00002-of-00004.safetensors"
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(InputError, match=f"Cannot read .*{shard.name}"):
        loaded(written)


def test_a_config_that_does_not_match_the_weights_is_refused(written):
    (written / "config.json").write_text(json.dumps(SIZES | {"vocab_size": 64}))
    with pytest.raises(InputError, match=r"is \(101, 32\), but the model needs \(64, 32\)"):
        loaded(written)
