"""Writing an export to a file without losing what a user had there."""

import hashlib
from pathlib import Path

from autotune.errors import InputError
from autotune.files import read_text, write_text
from autotune.presets.load import load_preset
from autotune.presets.save import preset_json, preset_yaml
from autotune.presets.users_files import replace_all

_SIGNATURE = "# Written by `autotune export`: "


def signed(text: str) -> str:
    """Return an export with a checksum as its last line.

    `save_export` replaces a file whose checksum holds without keeping a copy, since nobody has edited it.
    """
    return f"{text}{_SIGNATURE}{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}\n"


def save_export(path: Path, text: str) -> Path | None:
    """Write an export, and return where the file that it replaces is kept, if that was a user's."""
    if not path.is_file():
        write_text(path, text)
        return None
    if not path.stat().st_mode & 0o222:  # which would not stop root
        raise InputError(f"{path} is read-only, so it is left alone.")
    is_users = bool(path.stat().st_size) and not _is_export(path, text)
    return replace_all({path: text.encode(errors="surrogateescape")}, keep_copies=is_users).get(path)


def _is_export(path: Path, new: str) -> bool:
    try:
        text = read_text(path)
        if text in (new, signed(text.rpartition(_SIGNATURE)[0])):
            return True
        if not (text.startswith('{\n  "format"') or "\nformat: " in f"\n{text}"):
            return False
        preset = load_preset(path)
    except InputError:
        return False
    return text in (preset_yaml(preset), preset_json(preset))
