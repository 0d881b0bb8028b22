"""How the model is trained. Each field is a `--trainer` option and an argument of the trainer."""

from dataclasses import dataclass, field, fields
from typing import Any

from autotune.errors import InputError, suggest
from autotune.scalars import boolean, number
from autotune.trainer.shapes import Shape


def _option(default: Any, text: str, *, choices: tuple[str, ...] = (), least: int = 0) -> Any:
    return field(default=default, metadata={"help": text, "choices": choices, "least": least})


@dataclass(frozen=True)
class Recipe:
    batch: int = _option(1, "sequences a step on each data-parallel rank", least=1)
    seq: int = _option(128, "tokens in a sequence", least=1)
    vary_lengths: bool = _option(False, "draw each step's length between half of seq and all of it")
    tp: int = _option(1, "tensor-parallel size", least=1)
    sequence_parallel: bool = _option(False, "split the sequence among the tensor-parallel ranks")
    data_parallel: str = _option("ddp", "how the other ranks share the model", choices=("fsdp", "ddp"))
    reshard: bool = _option(True, "FSDP frees a layer's weights after forward (ZeRO-3), or not (ZeRO-2)")
    recompute: bool = _option(False, "activation checkpointing of every layer")
    bf16: bool = _option(False, "compute in bfloat16")
    lora: int = _option(0, "rank of the LoRA adapters on the attention; 0 trains every weight")
    attention: str = _option("auto", "attention backend", choices=("auto", "flash", "fused", "unfused"))
    compile: bool = _option(False, "torch.compile each layer")
    gc_after_compile: str = _option(
        "torch", "generation that gc collects after each compilation", choices=("torch", "off", "1", "2")
    )
    te: bool = _option(False, "use Transformer Engine layers")
    fp8: str = _option("none", "FP8 recipe", choices=("none", "delayed", "current", "blockwise", "mxfp8"))
    fp8_attention: bool = _option(False, "run the attention in FP8 too")
    tp_overlap: bool = _option(False, "overlap tensor-parallel communication with the GEMMs")
    gc_between_shards: bool = _option(False, "call gc.collect() after each shard of the checkpoint")
    warmup_factor: float = _option(0.0, "times the weights' size that the CUDA allocator reserves at first")
    micro_batch: int | None = _option(None, "sequences in one forward pass; by default the batch", least=1)
    recompute_layers: int | None = _option(None, "with recompute, checkpoint only so many layers")

    @property
    def pass_size(self) -> int:
        """The sequences of one forward pass."""
        return self.micro_batch or self.batch

    def recomputed(self, shape: Shape) -> int:
        """Return the number of layers that are checkpointed, which are the first."""
        wanted = shape.layers if self.recompute_layers is None else self.recompute_layers
        return min(wanted, shape.layers) if self.recompute else 0

    @property
    def length_unit(self) -> int:
        """Every sequence length is a multiple of this. FP8 GEMMs work on whole blocks of tokens."""
        block = {"none": 1, "blockwise": 128, "mxfp8": 128}.get(self.fp8, 16)
        return block * (self.tp if self.sequence_parallel else 1)

    def arguments(self) -> list[str]:
        """The trainer's arguments for what differs from the defaults."""
        changed = [name for name, option in FIELDS.items() if getattr(self, name) != option.default]
        return [word for name in changed for word in (argument_name(name), as_text(getattr(self, name)))]

    def conflict(self, shape: Shape, ranks: int) -> str | None:
        """Why `shape` cannot be trained like this on so many ranks."""
        tp, needs_te = self.tp, self.fp8 != "none" or self.tp_overlap
        rules = (
            (ranks % tp, f"tp={tp} does not divide the number of ranks, {ranks}."),
            (shape.kv_heads % tp, f"tp={tp} does not divide the model's {shape.kv_heads} key-value heads."),
            (shape.ffn % tp, f"tp={tp} does not divide the model's MLP width, {shape.ffn}."),
            (
                self.batch % self.pass_size,
                f"micro_batch={self.pass_size} does not divide batch={self.batch}.",
            ),
            (self.recompute_layers and not self.recompute, "recompute_layers needs recompute=true."),
            (self.sequence_parallel and tp == 1, "sequence_parallel needs tp above 1."),
            (self.seq % self.length_unit, f"seq={self.seq} must be a multiple of {self.length_unit} here."),
            (not self.reshard and self.data_parallel != "fsdp", "reshard=false needs data_parallel=fsdp."),
            (self.gc_after_compile != "torch" and not self.compile, "gc_after_compile needs compile=true."),
            (self.te and self.compile, "torch.compile cannot trace Transformer Engine layers: choose one."),
            (self.te and not self.bf16, "Transformer Engine layers need bf16=true."),
            (needs_te and not self.te, "fp8 and tp_overlap need Transformer Engine layers (te=true)."),
            (self.fp8_attention and self.fp8 != "delayed", "fp8_attention needs fp8=delayed."),
            (self.tp_overlap and self.fp8 == "blockwise", "tp_overlap has no buffers for fp8=blockwise."),
            (self.tp_overlap and not self.sequence_parallel, "tp_overlap needs tp and sequence_parallel."),
            (self.tp_overlap and self.vary_lengths, "tp_overlap has buffers of one size: drop vary_lengths."),
            (
                self.tp_overlap and (shape.experts or shape.q_width != shape.hidden),
                "tp_overlap needs a dense model whose heads add up to its hidden size.",
            ),
        )
        return next((message for broken, message in rules if broken), None)


FIELDS = {option.name: option for option in fields(Recipe)}


def argument_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_text(value: object) -> str:
    return str(value).lower()


def describe(name: str) -> str:
    """One line of help for a field."""
    option = FIELDS[name]
    choices = ("true", "false") if option.type is bool else option.metadata["choices"]
    return str(option.metadata["help"]) + (f" ({', '.join(choices)})" if choices else "")


def parse_field(name: str, text: str) -> Any:
    option = FIELDS[name]
    if option.type is bool:
        return parse_boolean(name, text)
    if choices := option.metadata["choices"]:
        return parse_choice(name, text, choices)
    if option.type in (int, int | None):
        return parse_count(name, text, option.metadata["least"])
    if (amount := number(text)) is None or not 0 <= amount <= 100:
        raise InputError(f"{name} must be a number from 0 to 100, not {text!r}.")
    return amount


def parse_boolean(name: str, text: str) -> bool:
    if (truth := boolean(text.strip())) is None:
        raise InputError(f"{name} must be true or false, not {text!r}.")
    return truth


def parse_choice(name: str, text: str, choices: tuple[str, ...]) -> str:
    if (word := text.strip().lower()) not in choices:
        raise InputError(f"{name} cannot be {text!r}.{suggest(word, choices)}")
    return word


def parse_count(name: str, text: str, least: int) -> int:
    word = text.strip()
    if not (word.isdecimal() and len(word) < 9 and int(word) >= least):
        raise InputError(f"{name} must be a whole number from {least} to 99999999, not {text!r}.")
    return int(word)
