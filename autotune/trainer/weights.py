"""Which tensors of a Hugging Face checkpoint make up each parameter, and their seeded values.

Filling a model through these tensors gives it the same weights in every layout.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from autotune.trainer.model import Transformer
from autotune.trainer.shapes import Shape

_SPREAD = 0.02


@dataclass(frozen=True)
class Source:
    """A whole tensor. A parameter is this rank's part of one or more of them, stacked."""

    name: str
    size: tuple[int, ...]
    split: int | None = None
    """The dimension that tensor parallelism cuts."""
    constant: float | None = None
    """Its first value, where that is not random."""

    def seeded(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        whole = torch.empty(self.size, device=device, dtype=dtype)
        if self.constant is not None:
            return whole.fill_(self.constant)
        generator = torch.Generator(device).manual_seed(zlib.crc32(self.name.encode()))
        return whole.normal_(std=_SPREAD, generator=generator)


@dataclass(frozen=True)
class Share:
    """What this rank holds of a source."""

    source: Source
    index: tuple[slice, ...]
    target: Tensor

    def fill(self, whole: Any) -> None:
        """From a tensor, or from a safetensors slice, of which only this part is then read."""
        if self.target.numel():
            self.target.copy_(whole[self.index])


def local(tensor: Tensor) -> Tensor:
    """This rank's rows of a tensor that FSDP may have sharded."""
    result: Tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return result


def shares(model: Transformer) -> Iterator[Share]:
    kit = model.kit
    for name, parameter in model.named_parameters():
        held, first = local(parameter.detach()), 0
        if mesh := getattr(parameter, "device_mesh", None):
            first = mesh.get_local_rank() * -(-len(parameter) // mesh.size())
        offset = 0
        for source in sources(name, kit.shape, kit.recipe.lora):
            index = [slice(0, extent) for extent in source.size]
            if source.split is not None:
                extent = source.size[source.split] // kit.tp.size
                index[source.split] = slice(kit.tp.rank * extent, (kit.tp.rank + 1) * extent)
            rows = index[0].stop - index[0].start
            start = max(offset, first)
            stop = max(start, min(offset + rows, first + len(held)))
            index[0] = slice(index[0].start + start - offset, index[0].start + stop - offset)
            yield Share(source, tuple(index), held[start - first : stop - first])
            offset += rows


def sources(parameter: str, shape: Shape, lora: int) -> list[Source]:
    if not parameter.startswith("layers."):
        table = (shape.vocab, shape.hidden)
        return {
            "embedding": [Source("model.embed_tokens.weight", table)],
            "head": [Source("lm_head.weight", table)],
            **_norm("norm", "model.norm", shape),
        }[parameter]
    _, layer, part = parameter.split(".", 2)
    found = (_mlp_sources(shape) if part.startswith("mlp.") else _attention_sources(shape, lora))[part]
    return [replace(source, name=f"model.layers.{layer}.{source.name}") for source in found]


def _norm(part: str, name: str, shape: Shape) -> dict[str, list[Source]]:
    return {
        f"{part}.layer_norm_weight": [Source(f"{name}.weight", (shape.hidden,), constant=1 - shape.gemma)],
        f"{part}.layer_norm_bias": [Source(f"{name}.bias", (shape.hidden,), constant=0)],
    }


def _attention_sources(shape: Shape, lora: int) -> dict[str, list[Source]]:
    hidden, out = shape.hidden, "self_attn.o_proj"
    widths = (shape.q_width, shape.kv_width, shape.kv_width)
    qkv = [(f"self_attn.{letter}_proj", width) for letter, width in zip("qkv", widths, strict=True)]
    return {
        **_norm("qkv", "input_layernorm", shape),
        "qkv.weight": [Source(f"{name}.weight", (width, hidden), 0) for name, width in qkv],
        "qkv.bias": [Source(f"{name}.bias", (width,), 0, constant=0) for name, width in qkv],
        "qkv_lora.down": [Source("self_attn.qkv_proj.lora_A", (lora, hidden))],
        "qkv_lora.up": [Source(f"{name}.lora_B", (width, lora), 0, constant=0) for name, width in qkv],
        "proj.weight": [Source(f"{out}.weight", (hidden, shape.q_width), 1)],
        "proj.bias": [Source(f"{out}.bias", (hidden,), constant=0)],
        "proj_lora.down": [Source(f"{out}.lora_A", (lora, shape.q_width), 1)],
        "proj_lora.up": [Source(f"{out}.lora_B", (hidden, lora), constant=0)],
    }


def _mlp_sources(shape: Shape) -> dict[str, list[Source]]:
    hidden, ffn = shape.hidden, shape.ffn
    ups, downs = (["mlp.up_proj"] if shape.neox else ["mlp.gate_proj", "mlp.up_proj"]), ["mlp.down_proj"]
    if shape.experts:
        experts = [f"block_sparse_moe.experts.{number}" for number in range(shape.experts)]
        ups = [f"{expert}.{matrix}" for expert in experts for matrix in ("w1", "w3")]
        downs = [f"{expert}.w2" for expert in experts]
    return {
        **_norm("mlp", "post_attention_layernorm", shape),
        "mlp.router_weight": [Source("block_sparse_moe.gate.weight", (shape.experts, hidden))],
        "mlp.fc1_weight": [Source(f"{name}.weight", (ffn, hidden), 0) for name in ups],
        "mlp.fc1_bias": [Source("mlp.up_proj.bias", (ffn,), 0, constant=0)],
        "mlp.fc2_weight": [Source(f"{name}.weight", (hidden, ffn), 1) for name in downs],
        "mlp.fc2_bias": [Source("mlp.down_proj.bias", (hidden,), constant=0)],
    }
