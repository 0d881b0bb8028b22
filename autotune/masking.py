"""Keeping tokens and passwords out of what is stored and shown."""

import re
from collections.abc import Sequence

MASK = "***"

# The name must end in the word: --hf-token is a secret, --max-tokens and --tokenizer-model are not.
_NAME = r"(?<![\w.-])(?![\w.-]{0,80}?(?:eos|bos|eod|pad|unk|mask|sep|cls|per|image)[-_]token)[\w.-]{0,80}?"
_NAME += r"(?:token|secret|password|passwd|(?:api|access|secret|private|wandb)[-_.]?key|credentials?)"
_VALUE = r"""["']?(?P<secret>[^\s"'&;$-][^\s"'&;]*)"""
_SECRET_OPTION = re.compile(rf"(?=--){_NAME}", re.IGNORECASE)
_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_NAME}={_VALUE}",
        rf"(?=--){_NAME}\s+{_VALUE}",
        r"://[^\s/:@]*:(?P<secret>[^\s/]+)@",
        r"\bbearer\s+(?P<secret>[\w.~+/=-]{8,})",
        r"\b(?P<secret>(?:hf_|gh[pousr]_|sk-|nvapi-|glpat-)(?=[a-z_-]*\d|[a-z]{30})[\w-]{20,})",
    )
]


def mask(text: str) -> str:
    """`text` with each secret replaced by `***`."""
    for pattern in _PATTERNS:
        text = pattern.sub(_blank, text)
    return text


def mask_command(command: Sequence[str]) -> tuple[str, ...]:
    return tuple(
        MASK if _SECRET_OPTION.fullmatch(before) and not word.startswith("-") else mask(word)
        for before, word in zip(("", *command), command, strict=False)
    )


def secrets_in(command: Sequence[str]) -> list[str]:
    """The secrets themselves, so that they can be masked where a job echoes them."""
    text = " ".join(command)
    return sorted({match["secret"] for pattern in _PATTERNS for match in pattern.finditer(text)} - {MASK})


def _blank(match: re.Match[str]) -> str:
    start, end = match.span("secret")
    return match.string[match.start() : start] + MASK + match.string[end : match.end()]
