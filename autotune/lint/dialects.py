"""Ways of setting a variable that belong to another shell or language, and set none in bash."""

import re
from collections.abc import Iterator

from autotune.lint.names import is_of_interest
from autotune.shell.assignments import Assignment
from autotune.shell.scanner import Scanner

_OTHER_SHELL = re.compile(r"#!.*\b(?:t?csh|fish|pwsh|tclsh|rc|make)\b|#%Module")
_KEYWORDS = re.compile(r"(?:(?:then|else|do|\{) )*")
_NAME = r"""["']?(?P<name>[A-Z]\w+)"""
# Each is matched against a command's words as they were typed, with one blank between two.
_FORMS = (
    (rf"set (?:-[a-zA-Z]*x[a-zA-Z]* |--export |-[gU] |--global )+{_NAME} ", "that is how fish sets one"),
    (rf"(?i:set) {_NAME}(?:=| |$)", "`set` only replaces the script's own arguments"),
    (rf"setenv {_NAME}[ =]", "`setenv` is csh's"),
    (rf"setx {_NAME} ", "`setx` is Windows'"),
    (rf"\$\{{?(?i:env):{_NAME}\}}? ?=", "`$env:` is PowerShell's"),
    (rf"ENV {_NAME}[ =]", "`ENV` is a Dockerfile's"),
    (rf"os\.environ\[{_NAME}.\] ?=", "`os.environ` is Python's"),
    (rf"(?:export )?\${_NAME}=", "with a $ before it, the name is replaced by its value"),
    (rf"(?:export (?:\w+=\S+ )*)?{_NAME} [:?]?=", "a shell takes no blank before the ="),
    (rf"(?:export (?:\w+=\S+ )*)?{_NAME}= [^=\s]+$", "a shell takes no blank after the ="),
    (rf"export {_NAME} [\"']?\d", "`export` needs an = before the value"),
)


def set_as_elsewhere(text: str) -> Iterator[tuple[Assignment, str]]:
    """Yield each variable that a script for sh or bash means to set and does not, with the reason."""
    if _OTHER_SHELL.match(text):
        return
    own_functions = {a or b for a, b in re.findall(r"(?m)^[ \t]*(?:function +(\w+)|(\w+) ?\(\))", text)}
    for command in Scanner(text, as_typed=True).commands():
        typed = " ".join(word.source for word in command.words[:50])[:2000]
        typed = _KEYWORDS.sub("", typed, count=1)
        if command.document or typed.partition(" ")[0] in own_functions:
            continue
        for form, why in _FORMS:
            if (match := re.match(form, typed)) and is_of_interest(name := match["name"]):
                found = Assignment(name, "", command.words[0].line, known=False)
                yield found, f"{name} is not set: {why}. Write `export {name}=VALUE`."
                break
