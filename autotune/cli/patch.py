import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer


def patch(
    preset: Annotated[
        Path, typer.Argument(metavar="PRESET", help="A preset, a study folder, or a shell or env file.")
    ],
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Shell or sbatch scripts, and JSON, YAML, TOML or Python files."
        ),
    ],
    write: Annotated[
        bool, typer.Option("--write", help="Change the files as the diff shows, and keep each as FILE.bak.")
    ] = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="Write what can be placed, even if something cannot.")
    ] = False,
    trainer: Annotated[
        str, typer.Option(metavar="NAME", help="The script or module that trains, if a script runs several.")
    ] = "",
) -> None:
    """Print a diff that puts a preset into your own scripts and config files.

    It exits with 1 if some of the preset cannot be placed.
    """
    from autotune.errors import InputError
    from autotune.files import write_or_print
    from autotune.masking import mask
    from autotune.patch.patch import patch as patched
    from autotune.presets.comments import doubts
    from autotune.presets.load import load_preset, preset_file

    loaded = load_preset(preset)
    for file in files:
        if file.is_file() and file.samefile(preset_file(preset)):
            raise InputError(f"{file} is the preset itself. Give the job's script or config file.")
    result = patched(loaded, files, trainer)
    is_refused = bool(result.not_placed) and not partial
    copies = result.write() if write and not is_refused else {}
    write_or_print(None, result.diff())
    sys.stdout.flush()
    for warning in (*doubts(loaded), *result.warnings):
        print(f"autotune: warning: {mask(warning)}", file=sys.stderr)
    changed = ", ".join(str(file.path) for file in result.files if file.changed)
    if copies:
        undo = " && ".join(shlex.join(["cp", str(copy), str(path)]) for path, copy in copies.items())
        outcome = f"Changed {changed}. To undo: {undo}"
    elif result.not_placed:
        outcome = "No file was changed." + " `--write --partial` writes the rest." * bool(changed)
    else:
        outcome = f"Add --write to change {changed}." if changed else "Nothing to change."
    print(f"autotune: {outcome}", file=sys.stderr)
    if result.not_placed:
        raise typer.Exit(1)
