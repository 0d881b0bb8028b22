"""The plan of a search, for this machine or a described one, with nothing launched."""

import os
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import replace

from autotune.executors.local import local_stack
from autotune.flags.binding import bind
from autotune.flags.loading import load_space
from autotune.flags.stacks import load_stack
from autotune.records import units
from autotune.records.stack import Stack
from autotune.records.study import Request
from autotune.tuning import breakdown, messages
from autotune.tuning.budget import in_force
from autotune.tuning.setup import (
    ceilings_for,
    check_request,
    narrow_for,
    new_setup,
    traced,
    uses_ray,
    warm_starts,
    workload_for,
)


def plan(request: Request, described: str | None) -> Iterator[str]:
    check_request(request, launching=False)
    space = bind(load_space(request.spaces), request.command)
    machine = _machine(request, described)
    inherited = {name: os.environ[name] for name in space.watched() if name in os.environ}
    setup = new_setup(request, workload_for(request, machine), space, machine, inherited)
    setup = replace(setup, priors=warm_starts(request.warm_starts, space), traced=traced(request))
    narrowed = narrow_for(setup, space)

    yield f"Stack:    {messages.stack_line(machine)}"
    yield f"Command:  {shlex.join(setup.workload.command)}".replace("'{python}'", "python")
    yield f"Budget:   {messages.budget_line(in_force(request.budget, on_cpu=machine.device == 'cpu'))}"
    yield f"Lowering: {request.objective}"
    yield from ("", *setup.workload.notes, *narrowed.warnings)
    if request.command:
        yield "The first probe will show the job's real stack and settings, which may drop more flags."

    dimensions = narrowed.domain.dimensions
    if setup.shares:
        yield from ("\nIn the trace:", *breakdown.table(ceilings_for(setup), dimensions, None))
        yield from filter(None, [breakdown.beyond_flags(setup.shares, dimensions)])
    yield f"\nFlags to search ({len(dimensions)}; * marks the baseline):"
    width = max((len(dimension.name) for dimension in dimensions), default=0)
    for dimension in dimensions:
        values = [
            ("unset" if v is None else v or '""') + "*" * (v == dimension.baseline) for v in dimension.values
        ]
        yield f"  {dimension.name:<{width}}  {'  '.join(values)}"
    if narrowed.domain.priors:
        yield "\nTried first:"
        for prior in narrowed.domain.priors:
            yield _wrapped(f"{prior.name}: {units.assignments(prior.config)}", "  ", "    ")
    if narrowed.dropped:
        yield f"\nDropped ({len(narrowed.dropped)}):"
        for reason, names in messages.by_reason(narrowed.dropped).items():
            yield _wrapped(f"{reason}:", "  ", "  ")
            yield _wrapped(", ".join(names), "    ", "    ")


def _machine(request: Request, described: str | None) -> Stack:
    """A described stack is taken as it is, unless the options say how much of it a probe gets."""
    if described is None and not uses_ray(request):
        return local_stack(request)
    stack = load_stack(described) if described else local_stack(Request())
    nodes = request.nodes if request.nodes > 1 else stack.nodes
    gpus = stack.gpus_per_node if request.gpus_per_node is None else request.gpus_per_node
    if (nodes, gpus) == (stack.nodes, stack.gpus_per_node):
        return stack
    return replace(stack, nodes=nodes, gpus_per_node=gpus, ranks=(nodes or 1) * gpus if gpus else None)


def _wrapped(text: str, first: str, rest: str) -> str:
    return textwrap.fill(text, 110, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
