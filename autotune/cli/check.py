"""`autotune check`"""

import typer

from autotune.cli import options


def check(
    context: typer.Context,
    command: options.Command = None,
    model: options.Model = None,
    trainer: options.Trainer = None,
    spaces: options.Spaces = None,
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
    """Launch a job once: can it be tuned, at what cost, and where?"""
    from autotune.cli.scratch import scratch_study
    from autotune.cli.screen import Screen
    from autotune.tuning import checking

    request = options.request_of(options.given(context))
    with scratch_study("check") as folder, Screen() as screen:
        checkup = checking.check(request, folder, screen)
    print("This job can be tuned.\n")
    for name, text in checkup.facts.items():
        print(f"  {name:<12} {text}")
    print("\nWorth a look:" if checkup.findings else "\nNothing stood out in this launch.")
    for finding in checkup.findings:
        print(f"  - {finding}")
