"""The shapes of the models, by name or from a Hugging Face config.json."""

import json
import os
import re
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from autotune.errors import InputError, suggest
from autotune.files import read_text


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    ffn: int
    vocab: int
    context: int
    head_dim: int = 128
    window: int = 0
    """Of sliding-window attention; 0 for none."""
    experts: int = 0
    active_experts: int = 0
    rope_theta: int = 10_000
    tied: bool = False
    """The output layer shares the embedding's weights."""
    qkv_bias: bool = False
    gemma: bool = False
    """GeGLU, scaled embeddings, and norm weights centred on zero."""
    neox: bool = False
    """LayerNorm, biases, and a two-matrix MLP beside the attention instead of after it."""

    def __post_init__(self) -> None:
        for field in fields(self):
            least, value = (0 if field.default == 0 else 1), getattr(self, field.name)
            if not least <= value <= (1000 if field.name in ("layers", "experts") else 10**10):
                raise InputError(f"A model cannot have {field.name}={value}.")
        if self.heads % self.kv_heads:
            raise InputError(f"{self.heads} heads cannot be shared among {self.kv_heads} key-value heads.")
        if self.head_dim % (8 if self.neox else 2):
            raise InputError(f"Rotary embeddings do not fit a head size of {self.head_dim}.")
        if self.experts and not 1 <= self.active_experts <= self.experts:
            raise InputError(f"{self.active_experts} of {self.experts} experts cannot be active.")

    @property
    def q_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def qkv_width(self) -> int:
        return self.q_width + 2 * self.kv_width

    @property
    def fc1_width(self) -> int:
        return self.ffn if self.neox else 2 * self.ffn

    @property
    def layer_parameters(self) -> int:
        attention = self.hidden * (self.qkv_width + self.q_width) + self.qkv_bias * self.qkv_width
        mlp = self.hidden * (self.fc1_width + self.ffn) * max(self.experts, 1) + self.hidden * self.experts
        biases = self.ffn + 4 * self.hidden if self.neox else 0
        return attention + mlp + 2 * self.hidden + biases

    @property
    def outer_parameters(self) -> int:
        """The embedding, the last norm and the output layer."""
        return self.hidden * (self.vocab * (1 if self.tied else 2) + (2 if self.neox else 1))

    @property
    def parameters(self) -> int:
        return self.layers * self.layer_parameters + self.outer_parameters


MODELS = {
    "llama2-7b": Shape(32, 4096, 32, 32, 11008, 32000, 4096),
    "llama2-13b": Shape(40, 5120, 40, 40, 13824, 32000, 4096),
    "llama2-70b": Shape(80, 8192, 64, 8, 28672, 32000, 4096),
    "llama3-8b": Shape(32, 4096, 32, 8, 14336, 128256, 8192, rope_theta=500_000),
    "llama3-70b": Shape(80, 8192, 64, 8, 28672, 128256, 8192, rope_theta=500_000),
    "llama3.1-405b": Shape(126, 16384, 128, 8, 53248, 128256, 131072, rope_theta=500_000),
    "mistral-7b": Shape(32, 4096, 32, 8, 14336, 32000, 32768, window=4096),
    "mixtral-8x7b": Shape(
        32, 4096, 32, 8, 14336, 32000, 32768, experts=8, active_experts=2, rope_theta=10**6
    ),
    "gemma-7b": Shape(28, 3072, 16, 16, 24576, 256000, 8192, head_dim=256, tied=True, gemma=True),
    "pythia-12b": Shape(36, 5120, 40, 40, 20480, 50688, 2048, qkv_bias=True, neox=True),
}
_SIZES = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "vocab_size")


def _defaults(*sizes: int, context: int, **others: int) -> dict[str, int]:
    return dict(zip(_SIZES, sizes, strict=True), max_position_embeddings=context, **others)


_EXACT_TYPES = {
    "llama": _defaults(32, 4096, 32, 11008, 32000, context=2048),
    "mistral": _defaults(
        32, 4096, 32, 14336, 32000, context=131072, num_key_value_heads=8, sliding_window=4096
    ),
    "mixtral": _defaults(
        32,
        4096,
        32,
        14336,
        32000,
        context=131072,
        num_key_value_heads=8,
        num_local_experts=8,
        rope_theta=10**6,
    ),
    "gemma": _defaults(28, 3072, 16, 24576, 256000, context=8192, num_key_value_heads=16, head_dim=256),
    "qwen2": _defaults(32, 4096, 32, 22016, 151936, context=32768, num_key_value_heads=32),
    "gpt_neox": _defaults(44, 6144, 64, 24576, 50432, context=2048),
}
"""The types whose own layers are built, each with what transformers takes for a key that is left out."""
_FOREIGN_KEYS = {
    "state-space or linear-attention layers": (
        r"hybrid_override_pattern|(?:mamba|ssm|linear|lightning)_\w+|state_size|conv_L_cache"
        r"|lru_width|attn_type_list"
    ),
    "latent attention": "kv_lora_rank",
    "another kind of experts": r"n_routed_experts|(?:moe_)?num_experts|moe_intermediate_size|\w+_size_mlp",
    "an encoder": "is_encoder_decoder",
    "layers of several shapes": "block_configs",
}
_ATTENTION_LAYERS = ("attention", "full_attention", "sliding_attention", "chunked_attention")


@dataclass(frozen=True)
class Model:
    """What `--model` names."""

    name: str
    shape: Shape
    folder: Path | None = None
    """Where its config.json lies; None for a built-in shape."""
    caveats: tuple[str, ...] = ()
    exact: bool = True
    """Whether the trainer builds the model's own layers, and all of them."""


def find_model(model: str) -> Model:
    if (name := model.strip().lower()) in MODELS:
        return Model(name, MODELS[name])
    path = Path(os.path.expanduser(model))
    try:
        path = path / "config.json" if path.is_dir() else path
        found = path.exists()
    except OSError:
        found = False
    if model and (found or path.suffix == ".json"):
        return _read_config(model, path)
    hint = suggest(model, MODELS)
    raise InputError(f"Unknown model {model!r}.{hint} The path of a Hugging Face config.json works too.")


def _read_config(name: str, path: Path) -> Model:
    try:
        config = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is not a Hugging Face model configuration.") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a Hugging Face model configuration.")
    is_part = isinstance(config.get("text_config"), dict)
    has_more = is_part and any(
        key.endswith("_config") and key.startswith(("vision", "audio")) for key in config
    )
    config = config["text_config"] if is_part else config
    if isinstance(rope := config.get("rope_parameters"), dict):
        config = rope | config
    defaults = _EXACT_TYPES.get(str(config.get("model_type")), {})
    try:
        _refuse_other_layers(config)
        shape = _shape_of(defaults | config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    kind = str(config.get("model_type", "llama"))
    left_out = ", ".join(key for key in _SIZES if key not in config)
    caveats = (
        (kind not in _EXACT_TYPES, f"Layers of type {kind} are built as Llama layers of their size."),
        (has_more, "Only the language model is built, without its encoders for images or sound."),
        (left_out, f"The config leaves out {left_out}, so transformers' defaults for {kind} are taken."),
    )
    notes = tuple(text for applies, text in caveats if applies)
    return Model(name, shape, path.absolute().parent, notes, exact=kind in _EXACT_TYPES and not has_more)


def _refuse_other_layers(config: dict[str, Any]) -> None:
    """Raise InputError for a model on which Llama layers would time quite different work."""
    advice = "Tune your own command for it."
    for what, pattern in _FOREIGN_KEYS.items():
        if key := next((key for key in config if config[key] and re.fullmatch(pattern, key)), None):
            raise InputError(f"a model with {key} is not Llama-like: it has {what}. {advice}")
    for key in ("layer_types", "layers_block_type", "block_types"):
        for layer in config[key] if isinstance(config.get(key), list) else ():
            if layer not in _ATTENTION_LAYERS:
                raise InputError(f"a model with {layer} layers is not Llama-like. {advice}")


def _shape_of(config: dict[str, Any]) -> Shape:
    def number(key: str, default: int | None = None) -> int:
        value = default if config.get(key) is None else config[key]
        if value is None:
            raise InputError(
                f"{key} is missing. The config leaves out a default that is not known here, or the model "
                "names its sizes otherwise. Add the key, or tune your own command."
            )
        if type(value) not in (int, float) or not 0 <= value <= 10**10 or value % 1:
            raise InputError(f"{key} must be a whole number, not {value!r}.")
        return int(value)

    kind = str(config.get("model_type", "llama"))
    hidden, heads = number("hidden_size"), number("num_attention_heads")
    return Shape(
        layers=number("num_hidden_layers"),
        hidden=hidden,
        heads=heads,
        kv_heads=number("num_key_value_heads", heads),
        ffn=number("intermediate_size"),
        vocab=number("vocab_size"),
        context=number("max_position_embeddings", 4096),
        head_dim=number("head_dim", hidden // max(heads, 1)),
        window=number("sliding_window", 0) if kind in ("mistral", "mixtral", "phi3") else 0,
        experts=number("num_local_experts", 0),
        active_experts=number("num_experts_per_tok", 2) if config.get("num_local_experts") else 0,
        rope_theta=number("rope_theta", 10_000),
        tied=bool(config.get("tie_word_embeddings", kind.startswith("gemma"))),
        qkv_bias=kind in ("qwen2", "gpt_neox") or bool(config.get("attention_bias")),
        gemma=kind.startswith("gemma"),
        neox=kind == "gpt_neox",
    )


def format_shape(shape: Shape, base: Shape | None) -> str:
    """The `--shape` argument that turns `base` into `shape`, or describes it in full."""
    return ",".join(
        f"{field.name}={int(getattr(shape, field.name))}"
        for field in fields(Shape)
        if getattr(shape, field.name) != getattr(base, field.name, field.default)
    )


def parse_shape(text: str, base: Shape | None) -> Shape:
    kinds = {field.name: field.type for field in fields(Shape)}
    try:
        pairs = [pair.split("=") for pair in text.split(",") if pair]
        sizes: dict[str, Any] = {k: bool(int(v)) if kinds[k] is bool else int(v) for k, v in pairs}
        return replace(base, **sizes) if base else Shape(**sizes)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"Give --model, or --shape as NAME=NUMBER,... of {', '.join(kinds)}.") from None
