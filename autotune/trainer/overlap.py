"""Per-GEMM settings of tensor-parallel overlap, as `--overlap proj_fprop.num_sm=32` gives them."""

from collections.abc import Iterable

from autotune.errors import InputError, suggest
from autotune.trainer.recipe import parse_boolean, parse_choice, parse_count

Overlap = dict[str, dict[str, str | int | bool]]

GEMMS = (
    *("qkv_fprop", "qkv_dgrad", "qkv_wgrad", "proj_fprop", "proj_dgrad"),
    *("fc1_fprop", "fc1_dgrad", "fc1_wgrad", "fc2_fprop", "fc2_dgrad"),
)
_COUNTS = ("num_sm", "cga_size", "num_splits")
_SWITCHES = ("set_sm_margin", "atomic_gemm", "aggregate", "use_ce", "fp8_buf")
_SETTINGS = ("method", *_COUNTS, *_SWITCHES)
_EMPTY = ("", "none", "null")


def parse_overlap(entries: Iterable[str]) -> Overlap:
    """The last entry for a setting wins. Empty ones are left out, or they would replace a default."""
    texts = {}
    for entry in entries:
        name, equals, text = entry.partition("=")
        gemm, _, setting = name.partition(".")
        if not equals:
            raise InputError(f"--overlap takes GEMM.SETTING=VALUE, not {entry!r}.")
        for word, what, known in ((gemm, "GEMM", GEMMS), (setting, "setting", _SETTINGS)):
            if word not in known:
                raise InputError(f"--overlap knows no {what} {word!r}.{suggest(word, known)}")
        texts[gemm, setting] = text
    overlap: Overlap = {}
    for (gemm, setting), text in texts.items():
        if text.strip().lower() not in _EMPTY:
            overlap.setdefault(gemm, {})[setting] = _value(gemm, setting, text)
    return overlap


def _value(gemm: str, setting: str, text: str) -> str | int | bool:
    name = f"{gemm}.{setting}"
    if setting == "method":
        return parse_choice(name, text, ("ring_exchange", "pipeline", "bulk"))
    return parse_count(name, text, 1) if setting in _COUNTS else parse_boolean(name, text)
