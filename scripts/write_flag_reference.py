"""Writes docs/flags.md from the catalogue."""

from pathlib import Path

from autotune.files import write_text
from autotune.flags.describing import reference_page

if __name__ == "__main__":
    write_text(Path(__file__).parents[1] / "docs" / "flags.md", reference_page())
