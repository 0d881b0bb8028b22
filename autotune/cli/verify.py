"""`autotune verify`"""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli import options
from autotune.cli.options import option


def verify(
    context: typer.Context,
    preset: Annotated[
        Path,
        typer.Argument(
            metavar="PRESET", help="A preset, a study, or a shell or env file.", show_default=False
        ),
    ],
    command: options.Command = None,
    model: options.Model = None,
    trainer: options.Trainer = None,
    study: Annotated[Path | None, option("DIR", "Keep the probes in this new folder.")] = None,
    probes: Annotated[int | None, option("N", "The most launches. Default: 15.", min=1)] = None,
    time: Annotated[str | None, option("30m", "The most active time.")] = None,
    gpu_hours: options.GpuHours = None,
    objective: options.Objective = None,
    job_steps: options.JobSteps = None,
    min_gain: options.MinGain = None,
    steps: options.Steps = None,
    timeout: options.Timeout = None,
    step_regex: options.StepRegex = None,
    framework: options.Framework = None,
    facts: options.Facts = None,
    allow_writes: options.AllowWrites = None,
    nodes: options.Nodes = None,
    gpus_per_node: options.GpusPerNode = None,
    executor: options.Executor = None,
    ray_address: options.RayAddress = None,
) -> None:
    """Measure whether a preset still gains, and which of its lines have died.

    The exit code is 1 unless the gain is confirmed.
    """
    from autotune.cli.closing import verification_lines
    from autotune.cli.scratch import scratch_study
    from autotune.cli.screen import Screen
    from autotune.presets.reading import load_preset
    from autotune.tuning import verifying

    loaded = load_preset(preset)
    inherited = {"objective": loaded.evidence.objective} if loaded.evidence else {}
    request = options.request_of(inherited | options.given(context))
    with contextlib.nullcontext(study) if study else scratch_study("verify") as folder, Screen() as screen:
        verification = verifying.verify(loaded, request, folder, screen)
    print(*verification_lines(verification), sep="\n")
    if verification.measured.verdict != "improved":
        raise typer.Exit(1)
