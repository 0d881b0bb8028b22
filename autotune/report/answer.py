"""What a result opens with: the settings as a block to copy, and the command to run next."""

import json
import os
import shlex

from autotune.masking import mask_command
from autotune.records.in_process import code_for
from autotune.records.preset import Preset
from autotune.report import words
from autotune.report.findings import Findings
from autotune.shell.scanner import SCRIPT_SUFFIXES


def block(preset: Preset) -> list[str]:
    """Return the settings as they are typed, under a comment on where each kind goes."""
    settings = preset.settings
    exports = (mask_command([f"{name}={value}"])[0].partition("=") for name, value in settings.env.items())
    groups = {
        "In the job's environment": [
            *(f"export {name}={shlex.quote(value)}" for name, _, value in exports),
            *(f"unset {name}" for name in settings.unset),
        ],
        "Among the trainer's arguments": [shlex.join(mask_command(settings.args))] * bool(settings.args),
        "No longer among its arguments": list(settings.remove_args),
        **{
            f"In {file}": [_key(file, key, value) for key, value in keys.items()]
            for file, keys in settings.files.items()
        },
        "In its Python code, which patch and run do for you": [
            code_for(name, value) for name, value in settings.python.items()
        ],
    }
    typed = [words.safe(line) for place, lines in groups.items() if lines for line in (f"# {place}", *lines)]
    return ["# The best candidate, NOT confirmed"] * bool(typed and preset.verdict != "improved") + typed


def next_command(findings: Findings, settle_with: str | None) -> tuple[str, str] | None:
    """Return a label and the command that takes a result further, if one does."""
    preset, setup, folder = findings.preset, findings.setup, findings.folder
    if settle_with:
        return "To settle it", f"autotune resume {folder} {settle_with}"
    if not (preset and preset.verdict == "improved"):
        return None
    scripts = [
        word for word in setup.request.command if word.endswith(SCRIPT_SUFFIXES) and word in setup.digests
    ]
    configs = [preset.trainers_file] * bool(preset.settings.args and preset.trainers_file)
    if files := dict.fromkeys(map(os.path.normpath, (*scripts, *configs, *preset.settings.files))):
        base = setup.cwd if os.path.isdir(setup.cwd) and not os.path.samefile(setup.cwd, ".") else ""
        return "Next", f"autotune patch {folder} {shlex.join(os.path.join(base, file) for file in files)}"
    return "Next", f"autotune export {folder} --format sh"


def _key(file: str, key: str, value: object) -> str:
    return f"{key} = {value!r}" if file.endswith(".py") else f"{key}: {json.dumps(value, ensure_ascii=False)}"
