"""Values that launchers and file formats are known to change, and presets made of them."""

from hypothesis import strategies as st

from autotune.errors import InputError
from autotune.presets.exports.formats import export_preset
from autotune.records.config import Settings
from autotune.records.preset import Preset

COMMON = {
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True,max_split_size_mb:512",
    "NCCL_ALGO": "ring,tree;allreduce:tree",
    "NCCL_T_OCTAL": "010",
    "NCCL_T_ON": "on",
    "NCCL_T_EXPONENT": "1e3",
    "NCCL_T_EMPTY": "",
    "NCCL_T_SPACES": "two  words # not a comment",
    "NCCL_T_APOSTROPHE": "it's",
    "NCCL_T_UNICODE": "é€😀",
}
AWKWARD = COMMON | {
    "NCCL_T_QUOTES": '"quoted"',
    "NCCL_T_COMMAND": "$(touch ran) `touch ran`",
    "NCCL_T_VARIABLE": "$HOME ${HOME} $$",
    "NCCL_T_PADDED": " padded ",
    "NCCL_T_BACKSLASH": "a\\nb\\",
    "NCCL_T_PERCENT": "%n 100%",
    "NCCL_T_LINES": "first\nsecond",
}

texts = st.text(st.sampled_from("a0 ,;:=#'\"$(){}`\\%*!~&|<>\n\t\r-é\x85\u2028\x7f😀"), max_size=12)


def export(target, env=None, **settings):
    return export_preset(Preset(Settings(env or {}, **settings)), target)


def carried(target):
    """The awkward values that the format does not refuse. All the common ones must be among them."""
    kept = dict(COMMON)
    for name, value in AWKWARD.items():
        try:
            export(target, {name: value})
        except InputError as error:
            assert name in str(error) and name not in COMMON
        else:
            kept[name] = value
    return kept
