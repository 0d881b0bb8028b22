"""Keeps tokens and passwords out of what is stored and shown."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

MASK = "***"

# The name must end in the word: --hf-token is a secret, --max-tokens and --tokenizer-model are not.
_START = r"(?<![\w.-])(?![\w.-]{0,80}?(?:eos|bos|eod|pad|unk|mask|sep|cls|per|image)[-_]token)[\w.-]{0,80}?"
_SECRET = r"token|secret|passw(?:or)?d|passphrase|credentials?|(?-i:_KEY|_PAT)"
_SECRET += r"|(?:api|access|account|secret|private|storage|wandb)[-_.]?key"
_NAME = rf"{_START}(?:(?P<sure>{_SECRET})|(?<![a-z])(?:(?P<key>key)|auth|pass|(?<=[-_])pwd))"
_HARMLESS = re.compile(r"true|false|none|null|yes|no|on|off|basic|\d{1,3}", re.IGNORECASE)
"""Values that show a name such as --auth or --first-pass to be no secret's."""
_FIELD = re.compile(r"[a-z_]{1,12}")
"""Likewise for --json-key."""
_VALUE = r"""(?:(?P<quote>\\?["'])(?P<quoted>(?!\$).+?)(?P=quote)|["']?(?P<secret>[^\s"'&;$-][^\s"'&;]*))"""
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
_WHOLE_WORD = re.compile(rf"\+*{_NAME}=(?P<secret>[^$-].*)", re.IGNORECASE | re.DOTALL)
_WHOLE_URL = re.compile(r"(?:[\w.-]+=)?[\w+]+://[^\s/:@]*:(?P<secret>[^/]+)@")
_IN_TEXT = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_NAME}={_VALUE}",
        rf"(?=--){_NAME}\s+{_VALUE}",
        rf"""{_NAME}\\?["']\s*:\s*(?P<quote>\\?["'])(?P<quoted>.+?)(?P=quote)""",
        r"""[?&](?:[\w-]{0,20}-)?sig(?:nature)?=(?P<secret>[^\s"'&]+)""",
        r"""(?:(?<=["'])[\w+]+://[^\s/:@]*:(?P<quoted>[^/"'\n]+)|://[^\s/:@]*:(?P<secret>[^\s/]+))@""",
        r"\b(?:bearer|authorization: *(?:basic|token))\s+(?P<secret>[\w.~+/=-]{8,})",
        r"\b(?P<secret>(?:hf_|gh[pousr]_|sk-|nvapi-|glpat-)(?=[a-z_-]*\d|[a-z]{30})[\w-]{20,})",
    )
]
_HINT = re.compile(r"token|secret|pass|pwd|key|cred|auth|_pat|://", re.IGNORECASE)
_SETTING = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,80})["']?\]?(?:[ \t]*[:=][ \t]*|(?<=token|y-key|y_key) +)"""
    r"""(?:(?P<quote>["'])(?P<quoted>[^\n]{1,4096}?)(?P=quote)|(?=(?P<plain>[^\s"',;{}\[\]]{1,4096})))"""
)
_KEY_LINE = re.compile(
    rf"""{_NAME}["']?\]?[ \t]*(?::|=(?=\s)|(?<=\s)=)[ \t]*(?P<secret>[^\s$#{{][^\r\n]*|(?=\r?$))""",
    re.I | re.M,
)
_LOGIN = re.compile(
    r"\b(?:login|sshpass|mysql|redis-cli|configure set|config set)[ \t]+(?P<secret>[^\r\n]*)"
    r"|^(?P<quoted>[^#|\r\n]*)(?=\|[^|\r\n]*\blogin\b)"
)
_IN_FILES = re.compile(r"""(?:\s-u|--user)[ =]?["']?[^\s:]+:(?P<secret>\S+)|/hooks\.[\w.]+/(?P<quoted>\S+)""")
_LEAST_KNOWN = 6
"""A shorter secret is masked only beside its name, since it would also match ordinary text."""


def mask(text: str) -> str:
    """Return the text with each secret in it, those of this process's environment too, replaced by `***`."""
    return mask_known(_blank(text, _spans(text)), _own_secrets())


def mask_file(text: str) -> str:
    """Return a script or config file masked as by `mask`, with as many lines as it had.

    It also hides the value of a secret's key, with the more deeply indented lines below it, and what a
    command that logs in is given.
    """
    lines, hidden_below, quotes = [], None, ""
    known = [secret for secret in secrets_in_settings(text) if "\n" not in secret]
    for line in text.split("\n"):
        indent = len(line) - len(line.lstrip())
        if quotes or (hidden_below is not None and (indent > hidden_below or not line.strip())):
            spans, quotes = (
                [(indent, len(line.rstrip()))] if line.strip() else [],
                "" if quotes in line else quotes,
            )
        else:
            key = _KEY_LINE.search(line) if _HINT.search(line) else None
            key = key if key and not _is_harmless(key, key["secret"].strip("\"', ")) else None
            commands = (found for pattern in (_LOGIN, _IN_FILES) for found in pattern.finditer(line))
            spans = [found.span(found.lastgroup or 0) for found in commands]
            spans += [key.span("secret")] if key and key["secret"] else []
            hidden_below = indent if key or (_LOGIN.search(line) and line.endswith("\\")) else None
            quotes = next((mark for mark in ('"""', "'''") if key and line.count(mark) == 1), "")
        lines.append(_blank(line, sorted([*spans, *_spans(line)])))
    return mask_known("\n".join(lines), [*known, *(each for each in _own_secrets() if "\n" not in each)])


def mask_command(command: Sequence[str]) -> tuple[str, ...]:
    return tuple(mask_known(_blank(word, spans), _own_secrets()) for word, spans in _in_words(command))


def mask_known(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def secrets_in(command: Sequence[str], env: Mapping[str, str] | None = None) -> list[str]:
    """Return the secrets of a command and an environment, longest first, in each form that may be printed."""
    found = {word[start:end] for word, spans in _in_words(command) for start, end in spans}
    for name, value in (env or {}).items():
        in_value = _spans(value, _WHOLE_URL.match(value))
        found |= {value[start:end] for start, end in in_value}
        is_setting = _FIELD.fullmatch(value) and len(value) < 8  # as in CACHE_KEY=latest
        if _SECRET_NAME.fullmatch(name) and not (is_setting or _is_count(value) or os.path.exists(value)):
            found |= {value, *value.splitlines()}
    forms = {
        form
        for secret in found
        for form in (secret, secret.replace("'", r"'\''"), json.dumps(secret)[1:-1], repr(secret)[1:-1])
    }
    return sorted((form for form in forms if len(form) >= _LEAST_KNOWN), key=lambda form: (-len(form), form))


def secrets_in_settings(text: str, only_quoted: bool = False) -> list[str]:
    """Return the secrets of a config file or script, as `secrets_in` does. Code gives them `only_quoted`."""
    found = []
    for setting in _SETTING.finditer(text) if _HINT.search(text) else ():
        name, value = setting["name"], setting["quoted"] or ("" if only_quoted else setting["plain"] or "")
        named = _HINT.search(name) and _SECRET_NAME.fullmatch(name)
        if "://" in value or (named and not _is_harmless(named, value) and not value.startswith(("$", "<"))):
            found += secrets_in((), {name: value})
    return found


@cache
def _own_secrets() -> list[str]:
    return secrets_in((), os.environ)


def _is_count(value: str) -> bool:
    return value.isdigit() and len(value) < 10


def _in_words(command: Sequence[str]) -> Iterator[tuple[str, list[tuple[int, int]]]]:
    """Yield each word with the places of its secrets. A word that is one setting is a secret to its end."""
    for before, word in zip(("", *command), command, strict=False):
        option = (
            before.startswith("--") and not word.startswith(("-", "$")) and _SECRET_NAME.fullmatch(before)
        )
        if option and not _is_harmless(option, word):
            yield word, [(0, len(word))]
        elif re.fullmatch(r"-[a-z]*c[a-z]*", before):  # a script, in which the shell's rules end a value
            yield word, _spans(word)
        else:
            yield word, _spans(word, _WHOLE_WORD.match(word), _WHOLE_URL.match(word))


def _spans(text: str, *more: re.Match[str] | None) -> list[tuple[int, int]]:
    matches = [*filter(None, more), *(match for pattern in _IN_TEXT for match in pattern.finditer(text))]
    groups = ((match, "quoted" if match.groupdict().get("quoted") else "secret") for match in matches)
    return sorted(match.span(group) for match, group in groups if not _is_harmless(match, match[group]))


def _is_harmless(named: re.Match[str], value: str) -> bool:
    if named.groupdict().get("sure", True):
        return False
    return bool(_HARMLESS.fullmatch(value) or (named["key"] and _FIELD.fullmatch(value)))


def _blank(text: str, spans: Sequence[tuple[int, int]]) -> str:
    kept: list[str] = []
    done = 0
    for start, end in spans:
        if start > done or not kept:
            kept += [text[done:start], MASK]
        done = max(done, end)
    return "".join(kept) + text[done:]
