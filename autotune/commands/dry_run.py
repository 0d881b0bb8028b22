"""The plan of a search, for this machine or a described one, with nothing launched."""

import os
import shlex
import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from autotune.config_files.batch_constants import batch_advice
from autotune.executors.local import local_stack
from autotune.flags.narrow import Narrowed
from autotune.flags.space import Space
from autotune.flags.stacks import load_stack
from autotune.layout.hardware import hardware_of
from autotune.masking import mask_command
from autotune.records import units
from autotune.records.config import Domain
from autotune.records.forecast import Forecast
from autotune.records.small_copy import SmallCopy
from autotune.records.stack import Stack
from autotune.records.study import Request, Setup
from autotune.report import breakdown, messages
from autotune.report.plan_notes import left_out, recipes_in
from autotune.report.price import Price
from autotune.tuning.budget import in_force
from autotune.tuning.layouts import fitting, left_alone
from autotune.tuning.setup import (
    ceilings_for,
    check_request,
    narrow_for,
    new_setup,
    traced,
    uses_ray,
    workload_for,
)
from autotune.tuning.small_copy import with_copy
from autotune.tuning.warm_start import space_for, with_warm_starts

_FEW = 12
"""Up to this many flags are shown in full without `--verbose`."""
_REASONS = 4
_LEADING = 5


@dataclass(frozen=True)
class Plan:
    setup: Setup
    space: Space
    narrowed: Narrowed
    price: Price

    @cached_property
    def leading(self) -> list[Forecast]:
        """The layouts that are predicted to fit and to be fastest."""
        return fitting(self.narrowed.domain)[:_LEADING]

    @cached_property
    def sequel(self) -> Domain | None:
        """What would be searched once the first of those, or else the job's own layout, had won."""
        if not self.narrowed.domain.has_sequel:
            return None
        return narrow_for(self.settled, self.space).domain

    @cached_property
    def settled(self) -> Setup:
        """The setup in which flags would be searched."""
        if not self.narrowed.domain.has_sequel:
            return self.setup
        return with_copy(replace(self.setup, layout=self.favourite.flags), self.space)

    @property
    def favourite(self) -> Forecast:
        layouts = (Forecast.of(self.narrowed.domain, {}), *self.leading[:1])
        return min(layouts, key=lambda layout: layout.step_s or 0)

    @property
    def notes(self) -> list[str]:
        setup = self.setup
        return [*setup.workload.notes, *self.narrowed.warnings, *left_alone(setup, self.narrowed.domain)]


def plan(request: Request) -> Plan:
    described = request.stack
    check_request(request, launching=False)
    space = space_for(request)
    machine = _machine(request, described)
    inherited = {name: os.environ[name] for name in space.watched() if name in os.environ}
    (shares, notes), workload = traced(request), workload_for(request, machine)
    setup = new_setup(request, replace(workload, notes=(*workload.notes, *notes)), space, machine, inherited)
    budget = in_force(request.budget, on_cpu=machine.device == "cpu")
    gpus = (machine.nodes or 1) * (machine.gpus_per_node or 0)
    price = Price(budget, gpus, _slots(request, described, machine))
    setup = replace(with_warm_starts(setup, space), traced=shares, launches=price.launches)
    setup = with_copy(setup, space)
    return Plan(setup, space, narrow_for(setup, space), price)


def as_data(plan: Plan) -> dict[str, Any]:
    """Return the plan as `--json` prints it. None stands for a flag that is unset."""
    setup, narrowed, domain = plan.setup, plan.narrowed, plan.narrowed.domain
    return {
        "flags": _flags_as_data(domain),
        "layouts": _layouts_as_data(plan) if domain.layouts else None,
        "recipes": [{"source": p.source, "name": p.name, "settings": p.config} for p in recipes_in(domain)],
        "launches": plan.price.launches,
        "gpu_hours": plan.price.slot_seconds * plan.price.gpus / 3600,
        "small_copy": plan.settled.small_copy and _copy_as_data(plan.settled.small_copy),
        "no_copy": plan.settled.no_copy or None,
        "tried_first": [{"name": prior.name, "settings": prior.config} for prior in domain.priors],
        "left_out": list(narrowed.left_out),
        "dropped": {name: why for name, why in narrowed.dropped.items() if name not in narrowed.left_out},
        "command": list(setup.workload.command),
        "notes": plan.notes,
    }


def _flags_as_data(domain: Domain) -> list[dict[str, Any]]:
    return [
        {"name": d.name, "values": list(d.values), "baseline": d.baseline, "promise": round(d.promise, 2)}
        | {"screened": domain.has_copy and d.is_screened}
        for d in domain.dimensions
    ]


def _copy_as_data(copy: SmallCopy) -> dict[str, Any]:
    return {
        "description": copy.description,
        "layers": copy.layers,
        "args": list(mask_command(copy.settings.args)),
    }


def _layouts_as_data(plan: Plan) -> dict[str, Any]:
    def described(layout: Forecast) -> dict[str, Any]:
        return {
            "name": layout.name,
            "settings": layout.flags,
            "predicted_step_s": layout.step_s,
            "predicted_memory_bytes": layout.memory_bytes and round(layout.memory_bytes),
        }

    domain = plan.narrowed.domain
    return {
        "count": len(domain.layouts),
        "own": described(Forecast.of(domain, {})),
        "leading": list(map(described, plan.leading)),
        "flags_afterwards": _flags_as_data(plan.sequel) if plan.sequel else [],
    }


def lines(plan: Plan, verbose: bool = False) -> Iterator[str]:
    setup, space, narrowed, price = plan.setup, plan.space, plan.narrowed, plan.price
    request, machine, budget = setup.request, setup.machine, price.budget
    yield from price.lines(request.min_gain)
    if uses_ray(request) and not request.stack:
        yield "This prices one probe at a time. Give --stack to price a whole cluster."
    if warning := price.shortfall(len(narrowed.domain.dimensions), len(narrowed.left_out)):
        yield warning

    yield f"\nStack:    {messages.stack_line(machine)}"
    yield f"Command:  {shlex.join(setup.workload.command)}".replace("'{python}'", "python")
    yield f"Budget:   {messages.budget_line(budget)}"
    yield f"{'Raising: ' if request.goal.per_work else 'Lowering:'} {request.objective}"
    yield from plan.notes
    yield from batch_advice(request.command, [flag.file_key for flag in space.flags.values()])
    if request.command:
        yield "The first probe will show the job's real stack and settings, which may drop more flags."

    dimensions = narrowed.domain.dimensions
    if setup.shares:
        yield from ("\nIn the trace:", *breakdown.table(ceilings_for(setup), dimensions, None))
        yield from filter(None, [breakdown.beyond_flags(setup.shares, dimensions)])
    in_full = verbose or len(dimensions) <= _FEW
    yield from _searched(narrowed.domain) if in_full else _searched_briefly(narrowed.domain)
    yield from _layouts(plan, verbose) if narrowed.domain.layouts else ()
    if narrowed.left_out:
        yield _wrapped(left_out(narrowed.left_out, len(dimensions), name_all=verbose), "", "  ")
    yield from _screening(plan.settled, plan.sequel or narrowed.domain)
    yield from _tried_first(narrowed.domain, in_full)
    dropped = {name: why for name, why in narrowed.dropped.items() if name not in narrowed.left_out}
    names_all = verbose or len(dropped) <= _FEW
    named = {name for name in dropped if names_all or space.flags[name].listed}
    yield from _dropped(dropped, named, {dropped[name] for name in narrowed.too_small})
    if not (in_full and names_all):
        yield "--verbose lists every value, and every dropped flag."


def _searched(domain: Domain) -> Iterator[str]:
    yield f"\nFlags to search ({len(domain.dimensions)}; * marks the baseline):"
    width = max((len(dimension.name) for dimension in domain.dimensions), default=0)
    for dimension in domain.dimensions:
        values = [
            ("unset" if v is None else v or '""') + "*" * (v == dimension.baseline) for v in dimension.values
        ]
        yield f"  {dimension.name:<{width}}  {'  '.join(values)}"


def _searched_briefly(domain: Domain) -> Iterator[str]:
    names = ", ".join(dimension.name for dimension in domain.dimensions)
    yield from ("", _wrapped(f"Flags to search ({len(domain.dimensions)}): {names}", "", "  "))


def _layouts(plan: Plan, verbose: bool) -> Iterator[str]:
    domain = plan.narrowed.domain
    own, others = Forecast.of(domain, {}), units.counted(len(domain.layouts), "other layout")
    if domain.predict:
        yield f"\nThe search has {others}. The fastest that should fit, as PREDICTED and not measured:"
        yield f"  {'Step':>8}  {'Memory':>9}"
        for layout in (*plan.leading, own):
            figures = (
                f"  {units.duration(layout.step_s or 0):>8}  {units.size(layout.memory_bytes or 0):>9}  "
            )
            yield _wrapped(layout.name + " (the job's own)" * (not layout.flags), figures, " " * len(figures))
            if verbose and layout.flags:
                yield _wrapped(units.assignments(layout.flags), *[" " * (len(figures) + 2)] * 2)
        if not hardware_of(plan.setup.machine).is_known:
            yield "This device's rates are not known, so only the order of these times means anything."
    else:
        yield f"\nThe search has {others}. Predicting them takes the model's shape, from a probe or --fact."
    if plan.sequel:
        names = ", ".join(dimension.name for dimension in plan.sequel.dimensions) or "none"
        where = "the first of these" if plan.favourite.flags else "the job's own layout"
        title = f"Flags to search afterwards, if {where} wins ({len(plan.sequel.dimensions)})"
        yield from ("", _wrapped(f"{title}: {names}", "", "  "))


def _screening(setup: Setup, domain: Domain) -> Iterator[str]:
    if domain.layouts or not domain.dimensions:
        return
    if not setup.small_copy:
        yield from ("", _wrapped(f"No small copy to screen flags on: {setup.no_copy}.", "", "  "))
        return
    told = "Flags are screened on a small copy, if it proves at least twice as cheap"
    yield from ("", _wrapped(f"{told}: {setup.small_copy.description}.", "", "  "))
    if names := [dimension.name for dimension in domain.dimensions if not dimension.is_screened]:
        yield _wrapped(f"On the real job only: {', '.join(names)}", "  ", "    ")


def _tried_first(domain: Domain, in_full: bool) -> Iterator[str]:
    if domain.priors:
        yield "\nTried first:"
    for prior in domain.priors:
        settings = f": {units.assignments(prior.config)}" if in_full or prior.source else ""
        yield _wrapped(prior.name + settings, "  ", "    ")
        if prior.source:
            yield f"    from {prior.source}"


def _dropped(dropped: Mapping[str, str], named: set[str], from_trace: set[str]) -> Iterator[str]:
    """Yield the `named` flags under their reasons, and a count of the others for the commonest reasons."""
    if dropped:
        yield f"\nDropped ({len(dropped)}):"
    for reason, names in messages.by_reason({k: v for k, v in dropped.items() if k in named}).items():
        yield _wrapped(f"{reason}:", "  ", "  ")
        yield _wrapped(", ".join(names), "    ", "    ")
    counts = Counter(reason for name, reason in dropped.items() if name not in named).most_common()
    counts.sort(key=lambda row: row[0] not in from_trace)  # what a trace shows is always told
    shown = _REASONS + sum(reason in from_trace for reason, _ in counts)
    if len(rest := counts[shown:]) > 1:
        counts[shown:] = [(f"for {len(rest)} other reasons", sum(count for _, count in rest))]
    for reason, count in counts:
        yield _wrapped(reason, f"{count:>5} ", " " * 6)


def _slots(request: Request, described: str | None, machine: Stack) -> int:
    """Return how many probes of this size Ray would run at once on the described stack."""
    if described is None or not uses_ray(request):
        return 1
    whole = load_stack(described)
    shared = (whole.gpus_per_node or 1) // (machine.gpus_per_node or 1) if request.share_nodes else 1
    return max(1, (whole.nodes or 1) // (machine.nodes or 1) * shared)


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
    width = shutil.get_terminal_size((110, 24)).columns
    return textwrap.fill(
        text,
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
        break_long_words=False,
    )
