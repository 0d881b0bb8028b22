"""`autotune search`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli import options
from autotune.cli.options import option
from autotune.errors import InputError


def search(
    context: typer.Context,
    command: options.Command = None,
    model: options.Model = None,
    trainer: options.Trainer = None,
    study: Annotated[Path | None, option("DIR", "Where the study is kept. Default: under studies/.")] = None,
    spaces: options.Spaces = None,
    probes: options.Probes = None,
    time: options.Time = None,
    gpu_hours: options.GpuHours = None,
    objective: options.Objective = None,
    job_steps: options.JobSteps = None,
    min_gain: options.MinGain = None,
    speed_margin: Annotated[str | None, option("2%", "How much slower a preset for memory may be.")] = None,
    memory_margin: Annotated[
        str | None, option("3%", "The GPU memory that a preset must leave free.")
    ] = None,
    allow_precision: Annotated[
        bool, typer.Option("--allow-precision", help="Also search flags that change precision.")
    ] = False,
    warm_start: Annotated[list[str] | None, option("STUDY|PRESET", "Try an earlier answer first.")] = None,
    steps: options.Steps = None,
    timeout: options.Timeout = None,
    step_regex: options.StepRegex = None,
    probe_args: Annotated[
        str | None, option("ARGS", "Added to make probes cheaper. The confirmation runs without them.")
    ] = None,
    caches: Annotated[
        str | None, option("cold|warm", "Compile caches. Default: cold where start-up is timed.")
    ] = None,
    framework: options.Framework = None,
    facts: options.Facts = None,
    allow_writes: options.AllowWrites = None,
    nodes: options.Nodes = None,
    gpus_per_node: options.GpusPerNode = None,
    executor: options.Executor = None,
    ray_address: options.RayAddress = None,
    share_nodes: Annotated[
        bool, typer.Option("--share-nodes", help="Let probes on Ray share a node, and disturb each other.")
    ] = False,
    cluster_wait: Annotated[str | None, option("10m", "How long to wait for Ray nodes.")] = None,
    storage: Annotated[
        str | None, option("URL", "An Optuna database that gets a copy of every probe.")
    ] = None,
    seed: Annotated[int | None, option("S", "Seeds the planner.", min=0)] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and launch nothing.")] = False,
    stack: Annotated[str | None, option("NAME|FILE", "Plan for a described stack, such as 8xh100.")] = None,
) -> None:
    """Search for faster flags, confirm the gain, and write a preset.

    Repeating the command continues its study, and a larger budget extends it.
    """
    request = options.request_of(options.given(context))
    if dry_run:
        from autotune.tuning.dry_run import plan

        print(*plan(request, stack), sep="\n")
        return
    if stack:
        raise InputError("--stack describes a machine for --dry-run. A real search looks for itself.")

    from autotune.cli.closing import closing_lines
    from autotune.cli.screen import Screen
    from autotune.tuning import searching

    with Screen() as screen:
        result = searching.search(request, study, screen, ["autotune", *sys.argv[1:]])
    print(*closing_lines(result), sep="\n")
