"""The parts of a layer from Transformer Engine 2.0 and later, with FP8 and tensor-parallel overlap."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import transformer_engine.pytorch as te
from torch import Tensor, nn
from transformer_engine.common import recipe as te_recipes

from autotune.trainer.layers import NORM_EPSILON, Kit
from autotune.trainer.overlap import Overlap

_RECIPES = {
    "delayed": "DelayedScaling",
    "current": "Float8CurrentScaling",
    "blockwise": "Float8BlockScaling",
    "mxfp8": "MXFP8BlockScaling",
}


@dataclass(frozen=True)
class TeKit(Kit):
    overlap: Overlap

    def __post_init__(self) -> None:
        """Both must come before the first layer is made."""
        if self.recipe.attention != "auto":
            for backend in ("flash", "fused", "unfused"):
                os.environ[f"NVTE_{backend.upper()}_ATTN"] = str(int(backend == self.recipe.attention))
        if self.recipe.tp_overlap:
            self._make_buffers()

    def qkv(self) -> nn.Module:
        module = te.LayerNormLinear(
            self.shape.hidden,
            self.shape.qkv_width,
            bias=self.shape.qkv_bias,
            parallel_mode="column" if self.tp.size > 1 else None,
            return_layernorm_output=self.recipe.lora > 0,
            ub_name="qkv",
            **self._common | self._norm | self._column_overlap("qkv"),
        )
        return cast(nn.Module, module)

    def attention(self, layer: int) -> nn.Module:
        module = te.DotProductAttention(
            self.shape.heads,
            self.shape.head_dim,
            num_gqa_groups=self.shape.kv_heads,
            qkv_format="sbhd",
            attn_mask_type="causal",
            window_size=(self.shape.window - 1, 0) if 0 < self.shape.window < self.recipe.seq else None,
            layer_number=layer + 1,
            **self._parallel,
        )
        return cast(nn.Module, module)

    def projection(self) -> nn.Module:
        module = te.Linear(
            self.shape.q_width,
            self.shape.hidden,
            bias=self.shape.neox,
            parallel_mode="row" if self.tp.size > 1 else None,
            ub_overlap_rs=self.recipe.tp_overlap,
            ub_name="proj",
            **self._common,
        )
        return cast(nn.Module, module)

    def mlp(self) -> nn.Module:
        if self.shape.experts:
            return super().mlp()
        module = te.LayerNormMLP(
            self.shape.hidden,
            self.shape.ffn,
            bias=self.shape.neox,
            activation="gelu" if self.shape.neox else "geglu" if self.shape.gemma else "swiglu",
            set_parallel_mode=self.tp.size > 1,
            ub_overlap_rs=self.recipe.tp_overlap,
            **self._common | self._norm | self._column_overlap("fc1"),
        )
        return cast(nn.Module, module)

    def recompute(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Unlike torch's, this checkpoint restores the FP8 state for the second forward pass."""
        return cast(Tensor, te.checkpoint(function, *inputs, use_reentrant=False))

    def precision(self) -> AbstractContextManager[Any]:
        if self.recipe.fp8 == "none":
            return nullcontext()
        if hasattr(te, "autocast"):  # from 2.9
            return cast(AbstractContextManager[Any], te.autocast(recipe=self._fp8_recipe))
        return cast(AbstractContextManager[Any], te.fp8_autocast(fp8_recipe=self._fp8_recipe))

    @cached_property
    def _fp8_recipe(self) -> Any:
        """One object for the whole run, since Transformer Engine keeps its scaling state by recipe."""
        options = {"fp8_dpa": True} if self.recipe.fp8_attention else {}
        return getattr(te_recipes, _RECIPES[self.recipe.fp8])(**options)

    @property
    def _parallel(self) -> dict[str, Any]:
        group = self.tp.group if self.tp.size > 1 else None
        return {"tp_group": group, "tp_size": self.tp.size, "sequence_parallel": self.tp.sequence}

    @property
    def _common(self) -> dict[str, Any]:
        overlap = self.recipe.tp_overlap
        return self._parallel | {
            "params_dtype": self.weight_dtype,
            "device": "meta",
            "ub_overlap_ag": overlap,
        }

    @property
    def _norm(self) -> dict[str, Any]:
        kind = "LayerNorm" if self.shape.neox else "RMSNorm"
        return {"normalization": kind, "eps": NORM_EPSILON, "zero_centered_gamma": self.shape.gemma}

    def _column_overlap(self, name: str) -> dict[str, Any]:
        pipelined = self.overlap.get(f"{name}_dgrad", {}).get("method", "bulk") != "bulk"
        # Bulk overlap rides on the weight gradient's GEMM. A frozen weight has none, and LayerNormLinear
        # would then skip the reduce-scatter of its input's gradient without a word.
        bulk = self.recipe.tp_overlap and not pipelined and not self.recipe.lora
        rs_dgrad = self.recipe.tp_overlap and pipelined
        return {"ub_overlap_rs_dgrad": rs_dgrad, "ub_bulk_dgrad": bulk, "ub_bulk_wgrad": bulk}

    def _make_buffers(self) -> None:
        fp8 = self.recipe.fp8 != "none"
        precision: dict[str, Any] = {"use_fp8": fp8}
        if modes := getattr(te, "UserBufferQuantizationMode", None):  # from 2.8
            precision = {"quantization_modes": [modes.FP8 if fp8 else modes.NONE]}
        te.initialize_ub(
            [self.recipe.seq * self.recipe.pass_size, self.shape.hidden],
            self.tp.size,
            dtype=self.compute_dtype,
            ub_cfgs=self.overlap or None,
            bootstrap_backend="nccl",
            **precision,
        )
