"""The fields of a model's config that bear on its depth, from which the tuner plans a small copy."""

from __future__ import annotations

import dataclasses
import gc
import json
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

FACT = "config.depth"
OF_DEPTH = re.compile(
    r"layer|pattern|freq$|ratios$|cp_comm_type|_types$|heads$|intermediate_size$|^(?:hidden|vocab)_size$"
    r"|pipeline|_vp_stage|(?:attn|attention)_(?:interval|idxs)|sparse_step|first_k|is_encoder_decoder"
    r"|^recompute_method$|^train_iters$|^global_batch_size$|^num_tokens_per_train_step$"
)
_SPELT_OUT = re.compile(r"pattern$|layout$|method$")
_LETTERS = {"embedding": "E", "decoder": "t", "mtp": "m", "loss": "L"}


def fact(*configs: Mapping[str, Any]) -> tuple[str, str]:
    """Return the fact that holds those fields as JSON. Of several configs, the first with a field counts."""
    fields = {name: value for config in reversed(configs) for name, value in config.items()}
    kept = {name: _plain(name, value) for name, value in fields.items() if OF_DEPTH.search(str(name))}
    return FACT, json.dumps({name: value for name, value in kept.items() if value is not None})


def of_hugging_face() -> Iterator[tuple[str, Any]]:
    """Yield the facts on the outermost Hugging Face model that is being trained."""
    if "megatron.core" in sys.modules or "torchtitan" in sys.modules:
        return
    kind = sys.modules["transformers.modeling_utils"].PreTrainedModel
    models = [found for found in gc.get_objects() if issubclass(type(found), kind)]
    model = max(models, key=lambda found: (found.training, len(list(found.modules()))))
    config = text_config(model.config)
    yield "layers", config.num_hidden_layers
    yield fact({"hidden_size": config.hidden_size}, vars(model.config), vars(config))


def fields_of(config: Any) -> dict[str, Any]:
    """Return a dataclass's fields, which may be slots."""
    return {field.name: getattr(config, field.name, None) for field in dataclasses.fields(config)}


def text_config(config: Any) -> Any:
    return config.get_text_config() if hasattr(config, "get_text_config") else config


def _plain(name: str, value: Any) -> Any:
    value = getattr(value, "input_data", value)  # Megatron Core's layout keeps what it was made from
    if not isinstance(value, (list, tuple)):
        if isinstance(value, str):
            return value if _SPELT_OUT.search(name) else bool(value)
        return value if isinstance(value, (int, float)) else None
    if name.endswith("layout"):
        return "|".join("".join(_LETTERS[part] for part in stage) for stage in value)
    if all(isinstance(item, (str, int, float)) or item is None for item in value):
        return list(value)
    outlines = [_outline(item) for item in value]
    return [outlines.index(outline) for outline in outlines]


def _outline(config: Any) -> Any:
    """Return what makes one layer's config another kind of layer: its classes, switches and sizes."""
    if not dataclasses.is_dataclass(config):
        return config if isinstance(config, int) else type(config)
    parts = (part for name, part in fields_of(config).items() if not re.search("layer_i|depth", name))
    return type(config), list(map(_outline, parts))
