"""What Transformer Engine is told about overlap. It needs a GPU, so a recorder stands in for it here."""

import importlib
import sys
from dataclasses import replace
from unittest.mock import MagicMock

import pytest

from autotune.errors import InputError
from autotune.trainer.overlap import parse_overlap
from autotune.trainer.recipe import Recipe
from autotune.trainer.shapes import MODELS
from autotune.trainer.tensor_parallel import TensorParallel

RECIPE = Recipe(batch=2, seq=8192, tp=4, sequence_parallel=True, bf16=True, te=True, tp_overlap=True)


@pytest.fixture
def te_layers(monkeypatch):
    for name in ("transformer_engine", "transformer_engine.pytorch", "transformer_engine.common"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    monkeypatch.delitem(sys.modules, "autotune.trainer.te_layers", raising=False)
    yield importlib.import_module("autotune.trainer.te_layers")
    del sys.modules["autotune.trainer.te_layers"]


def kit(te_layers, entries, **changes):
    tp = TensorParallel(object(), 4, 0, True)
    return te_layers.TeKit(
        MODELS["llama2-70b"], replace(RECIPE, **changes), tp, parse_overlap(entries.split())
    )


def test_settings_arrive_typed_and_empty_ones_are_left_out(te_layers):
    entries = "proj_fprop.num_sm=32 proj_fprop.atomic_gemm=True proj_fprop.num_splits= qkv_dgrad.method=None"
    kit(te_layers, f"fc2_fprop.num_sm=8 {entries} fc2_fprop.num_sm=null", fp8="delayed")
    te = te_layers.te
    args, options = te.initialize_ub.call_args
    assert args == ([2 * 8192, 8192], 4)
    assert options["ub_cfgs"] == {"proj_fprop": {"num_sm": 32, "atomic_gemm": True}}
    assert options["quantization_modes"] == [te.UserBufferQuantizationMode.FP8]


@pytest.mark.parametrize(
    ("entries", "lora", "bulk", "reduce_scatter"),
    [("", 0, True, False), ("", 16, False, False), ("qkv_dgrad.method=ring_exchange", 0, False, True)],
)
def test_a_layer_asks_for_the_overlap_that_its_buffers_have(te_layers, entries, lora, bulk, reduce_scatter):
    kit(te_layers, entries, lora=lora).qkv()
    options = te_layers.te.LayerNormLinear.call_args.kwargs
    assert options["ub_bulk_dgrad"] is options["ub_bulk_wgrad"] is bulk
    assert options["ub_overlap_rs_dgrad"] is reduce_scatter


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("proj_fprop.num_sm", "takes GEMM.SETTING=VALUE"),
        ("proj_fprob.num_sm=1", "Did you mean proj_fprop"),
        ("proj_fprop.num_sms=1", "Did you mean num_sm"),
        ("proj_fprop.num_sm=-1", "proj_fprop.num_sm must be a whole number"),
        ("proj_fprop.method=ring-exchange", "Did you mean ring_exchange"),
    ],
)
def test_a_bad_entry_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        parse_overlap([entry])
