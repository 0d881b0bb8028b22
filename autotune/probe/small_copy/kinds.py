"""The kinds of layer in a model, which its copy must keep, and the fields that list its layers one by one."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from autotune.hook.depth import OF_DEPTH
from autotune.probe.small_copy.job import Job

PATTERNS = ("hybrid_layer_pattern", "hybrid_override_pattern")
"""Each has a letter for a layer, `|` between pipeline stages, and after a `/` the layers of MTP."""
_PERIODS = re.compile(
    r"moe_layer_freq|no_rope_freq|window_attn_skip_freq|\w*linear_attention_freq|dsa_indexer_topk_freq"
    r"|decoder_sparse_step|interleave_moe_layer_step|\w*every_n_layers\w*|sliding_window_pattern"
    r"|\w+_layer_(?:period|interval)|full_attention_interval|interleaved_attn_pattern"
)
_FIRST_FEW = re.compile(
    r"first_k_dense_replace|n(?:um)?_dense_layers|moe_num_hash_layers|moe_layer_start_index"
)
_MOST_SKEW = 1 / 3
"""The share of a copy's layers that may be of another kind than the job's mixture would give."""


def pattern_of(job: Job) -> str:
    return str(job.fields.get(job.given(*PATTERNS), ""))


def letters_of(pattern: str) -> str:
    return pattern.partition("/")[0].replace("|", "")


def lists_of(job: Job, layers: int) -> dict[str, list[Any]]:
    """Return the fields that have an item for each layer, and perhaps for those of MTP after them."""
    lengths = range(layers, layers + job.amount("mtp_num_layers") + 1)
    lists = ((name, value) for name, value in job.fields.items() if isinstance(value, list))
    return {name: value for name, value in lists if OF_DEPTH.search(name) and len(value) in lengths}


def kinds_of(job: Job, layers: int) -> list[Hashable]:
    """Return something for each layer that is equal for layers of one kind."""
    traits = (
        trait for trait in _traits(job, layers) if len(set(trait)) < layers
    )  # else it only numbers them
    return list(zip([0] * layers, *traits, strict=True))


def _traits(job: Job, layers: int) -> Iterator[Sequence[Hashable]]:
    listed = lists_of(job, layers)
    if pattern := pattern_of(job):
        yield letters_of(pattern)
    for name, value in job.fields.items():
        if name in listed:
            yield [bool(item) if isinstance(item, float) else str(item) for item in value[:layers]]
        elif _PERIODS.fullmatch(name):
            period = sum(n for n in (value if isinstance(value, list) else [value]) if isinstance(n, int))
            yield [index % max(1, period) for index in range(layers)]
        elif _FIRST_FEW.fullmatch(name) and isinstance(value, int):
            yield [index < value for index in range(layers)]
        elif isinstance(value, list) and re.search("layer|attn_idxs", name):  # the layers of one kind
            yield [index in value for index in range(layers)]


def keeps_kinds(job: Job, kinds: Sequence[Hashable], layers: int) -> bool:
    """Return whether the first `layers` have each kind, in about the job's mixture."""
    whole, kept = Counter(kinds), Counter(kinds[:layers])
    skew = sum(abs(kept[kind] / layers - count / len(kinds)) for kind, count in whole.items()) / 2
    is_whole_period = layers % (job.amount("no_rope_freq") or 1) == 0  # Megatron Core insists on it
    return len(kept) == len(whole) and skew <= _MOST_SKEW and is_whole_period
