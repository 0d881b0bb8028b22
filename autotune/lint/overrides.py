"""Misspelt options and `a.b=value` overrides in a trainer's command."""

import re
from collections.abc import Iterator
from functools import cache

from rapidfuzz.distance import OSA

from autotune.flags.catalogue import catalogue
from autotune.flags.config_fields import PREFIX, names_by_field
from autotune.shell.commands import Call

_KEY = re.compile(r"(--|\+*)([a-z][\w.-]{9,80})(=|$)")
_IN_TEMPLATE = re.compile(r"(?:^|[ +~])(?:--)?([a-z][\w.-]+)")
_TWO_SLIPS_FROM = 24
# What most jobs give, beside what the catalogue searches.
_USUAL = """
    global_batch_size seq_length max_position_embeddings num_attention_heads num_query_groups hidden_size
    ffn_hidden_size num_layers train_iters train_samples eval_iters eval_interval save_interval log_interval
    lr_warmup_iters lr_decay_iters lr_decay_style weight_decay tokenizer_type tokenizer_model transformer_impl
    pretrained_checkpoint tensorboard_dir use_flash_attn learning_rate num_train_epochs lr_scheduler_type
    warmup_steps warmup_ratio logging_steps save_steps eval_steps save_strategy eval_strategy output_dir
    model_name_or_path per_device_eval_batch_size dataloader_num_workers dataloader_pin_memory
    dataloader_prefetch_factor dataloader_persistent_workers ddp_find_unused_parameters ddp_bucket_cap_mb
    resume_from_checkpoint max_grad_norm
"""


def misspelt(call: Call) -> Iterator[tuple[str, str]]:
    """Yield each of the trainer's keys that is a slip away from a known one, with that one."""
    source = call.source.replace("-", "_")
    for word in call.words:
        if not (match := _KEY.match(word)) or not (match[1] == "--" or match[3]):
            continue
        dashes, key = "--" * (match[1] == "--"), match[2]
        plain = key.replace("-", "_")
        section, dot, name = plain.rpartition(".")
        if name in _known():
            meant = _nearest(plain, 1) if dot else None
        elif re.search(rf"\b{re.escape(name)}\b", source):
            continue
        elif meant := _nearest(name, 1 + (len(name) >= _TWO_SLIPS_FROM)):
            meant = section + dot + meant
        # argparse takes the start of an option for the whole.
        if meant and not (dashes and meant.startswith(plain)):
            yield dashes + key, dashes + (meant.replace("_", "-") if "-" in key else meant)


def _nearest(name: str, slips: int) -> str | None:
    if name in _known():
        return None
    near = (known for known in _known() if OSA.distance(name, known, score_cutoff=slips) <= slips)
    return next((known for known in near if not _is_sibling(name, known)), None)


def _is_sibling(name: str, known: str) -> bool:
    """Return whether two names differ as real options do: in a number, or in a short word such as tp."""
    differing = set(re.split("[._]", name)) ^ set(re.split("[._]", known))
    return re.findall(r"\d+", name) != re.findall(r"\d+", known) or all(len(word) < 4 for word in differing)


@cache
def _known() -> dict[str, None]:
    """Return the keys of the catalogue's arguments, whole and without their sections, in order."""
    flags = catalogue().flags.values()
    templates = " ".join(text for flag in flags for text in (flag.arg, *flag.args.values()))
    keys = [key.replace("-", "_") for key in _IN_TEMPLATE.findall(f"{templates} {' '.join(_USUAL.split())}")]
    keys += [name.removeprefix(PREFIX) for name in names_by_field()]
    return dict.fromkeys([*keys, *(key.rpartition(".")[2] for key in keys)])
