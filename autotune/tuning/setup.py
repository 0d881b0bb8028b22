"""From a request to a setup: checks the input before anything is launched."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from autotune.errors import InputError
from autotune.flags.advice import advised
from autotune.flags.ceilings import Ceilings, bounded
from autotune.flags.experts import fit
from autotune.flags.layouts import Layouts, chooses_layout, choosing, in_layout, with_arithmetic
from autotune.flags.narrow import Narrowed, narrow
from autotune.flags.recipes import Recipe, index
from autotune.flags.shortlist import MOST_FLAGS, flags_within, shortlisted
from autotune.flags.space import Space
from autotune.flags.stacks import load_stack
from autotune.masking import mask, mask_command
from autotune.measure.learning import left_out
from autotune.probe.frameworks import prepare
from autotune.probe.readers.custom import check_step_regex
from autotune.probe.srun import calls_srun
from autotune.records.config import Config, Domain, Prior
from autotune.records.probe import Probe
from autotune.records.stack import Stack
from autotune.records.study import Budget, Request, Setup, Workload
from autotune.report.work_notes import unread_variables, unseen_work
from autotune.search.samplers import check_sampler
from autotune.traces.load import mean_parts, passed_over, read_traces
from autotune.trainer.plan import layout_in, plan_workload
from autotune.tuning import identity
from autotune.tuning.small_copy import with_screening
from autotune.tuning.warm_start import avoiding, winners


def check_request(request: Request, launching: bool = True) -> None:
    """Refuse what can be refused without knowing the machine, and so before a cluster is started."""
    if bool(request.model) == bool(request.command):
        raise InputError("Give either --model NAME, or your own command after `--`.")
    if request.trainer and not request.model:
        raise InputError("--trainer sets options of the built-in trainer, so it needs --model.")
    if request.sampler is not None:
        check_sampler(request.sampler)
    if request.step_regex is not None:
        check_step_regex(request.step_regex)
    if request.command:
        prepare(request.command, request.framework)
        program = request.command[0]
        if launching and not uses_ray(request) and "{" not in program and not shutil.which(program):
            advice = " Set variables with `env` before it." if "=" in program else ""
            raise InputError(f"Cannot run {program!r}: it is not on PATH, or is not executable.{advice}")


def uses_ray(request: Request) -> bool:
    spans_nodes = request.nodes > 1 and not calls_srun(request.command)
    return request.executor == "ray" or request.ray_address is not None or spans_nodes


def workload_for(request: Request, machine: Stack) -> Workload:
    if request.model:
        workload = plan_workload(request.model, request.trainer, machine)
    else:
        workload = prepare(request.command, request.framework)
    return replace(workload, step_regex=request.step_regex)


def new_setup(
    request: Request,
    workload: Workload,
    space: Space | None,
    machine: Stack,
    inherited: Mapping[str, str],
) -> Setup:
    """Return the setup as it is stored, with secrets masked."""
    cwd, configs = os.getcwd(), space.config_files() if space else []
    return Setup(
        replace(
            request,
            command=mask_command(request.command),
            probe_args=mask_command(request.probe_args),
            storage=request.storage and mask(request.storage),
            ray_address=request.ray_address and mask(request.ray_address),
        ),
        replace(workload, command=mask_command(workload.command), notes=tuple(map(mask, workload.notes))),
        space.stored() if space else {},
        machine,
        dict(inherited),
        cwd,
        place=identity.place(),
        digests=identity.digests([*request.spaces, *identity.scripts_in(request.command), *configs], cwd),
    )


def shell_text(command: Sequence[str]) -> str:
    """Return the command, followed by the shell scripts that it names."""
    scripts = (Path(word) for word in identity.scripts_in(command) if not word.endswith(".py"))
    texts = (script.read_text(errors="replace") for script in scripts if os.path.isfile(script))
    return "\n".join([*command, *texts])


def traced(request: Request, old: Setup | None = None) -> tuple[dict[str, float], list[str]]:
    """Return the parts of the traces of `--profile`, which a study keeps, and notes on them."""
    if old and request.profile in ((), old.request.profile):
        return old.traced, []
    traces = read_traces([Path(path) for path in request.profile])
    return mean_parts(traces), passed_over(traces)


def described_stack(request: Request, old: Setup | None = None) -> Stack | None:
    """Return the stack of `--stack`. A study keeps it, and so outlives its file."""
    if old and old.calibration:
        return old.described
    return load_stack(request.stack) if request.stack else None


def ceilings_for(setup: Setup) -> Ceilings:
    if not (seen := setup.calibration):
        return Ceilings(setup.shares, setup.machine.ranks or 1)
    return Ceilings(setup.shares, seen.stack.ranks or 1, seen.retries, seen.method.long_steps)


def narrow_for(
    setup: Setup,
    space: Space,
    probes: Sequence[Probe] = (),
    enqueued: Sequence[Config] = (),
    recipes: Sequence[Recipe] | None = None,
) -> Narrowed:
    """Return what is searched for this job, within its budget.

    Warm starts, and enqueued trials that fit, are tried first. Their flags stay whatever the budget, as do
    those that `probes` have tried. `recipes` takes the place of the index.
    """
    request, calibration = setup.request, setup.calibration
    stack = (
        calibration.stack
        if calibration
        else replace(setup.machine, facts=setup.machine.facts | setup.workload.facts)
    )
    if stack.device is None and not request.spaces:  # better to guess than to search the whole catalogue
        stack = replace(setup.machine, facts=stack.facts)
    stack = replace(stack, facts=stack.facts | request.facts)
    if setup.layout:
        stack = in_layout(stack, space, setup.layout)

    def worth_searching(space: Space) -> Narrowed:
        found = narrow(
            space,
            stack,
            inherited=setup.inherited,
            calibration=calibration,
            command=setup.workload.command,
            objective=request.objective,
            allow_precision=request.allow_precision,
            settled=setup.layout,
        )
        is_choosing = request.goal.is_step_time and chooses_layout(space, found.domain)
        layouts = Layouts(space, stack, found, is_choosing)
        found = with_arithmetic(found, space, layouts)
        if is_choosing:
            return choosing(found, space, layouts)
        if request.model and stack.device == "cuda":
            found = replace(found, domain=_within_estimate(found.domain, space, setup))
        if stack.device == "cuda" and "step-time" in request.goal.made_of:  # which is what recipes are for
            found = advised(found, space, stack, index() if recipes is None else recipes)
        has_ceilings = request.goal.is_step_time and setup.shares and not setup.layout  # it has other parts
        return bounded(found, space, ceilings_for(setup), request.min_gain) if has_ceilings else found

    narrowed = worth_searching(space)
    barred = left_out(space, calibration) if calibration else {}
    if barred := {name: why for name, why in barred.items() if name not in narrowed.dropped}:
        kept = {name: flag for name, flag in space.flags.items() if name not in barred}
        narrowed = worth_searching(replace(space, flags=kept, context=space.known))  # others may need them
        narrowed = replace(narrowed, dropped=narrowed.dropped | barred)
    narrowed = avoiding(narrowed, setup, space)
    earlier, untried = winners(narrowed, setup, space)
    values = {(flag.name, value) for flag in narrowed.domain.dimensions for value in flag.values}
    first = [*(Prior("enqueued in Optuna", c) for c in enqueued if c.items() <= values), *earlier]
    named = {name for config in (*(p.config for p in first), *(p.flags for p in probes)) for name in config}
    most = flags_within(setup.launches)
    if not narrowed.domain.layouts:
        most = min(most, MOST_FLAGS) if request.budget == Budget() else most
        narrowed = shortlisted(narrowed, space, most, named)
    domain = replace(narrowed.domain, priors=(*first, *narrowed.domain.priors), settled=setup.layout)
    domain = with_screening(domain, setup, space)
    warnings = [*narrowed.warnings, *untried, *unseen_work(setup, space), *unread_variables(setup)]
    return replace(narrowed, domain=domain, warnings=warnings)


def _within_estimate(domain: Domain, space: Space, setup: Setup) -> Domain:
    """Return the domain less what the built-in trainer's estimate of memory rules out, taken together.

    Recomputing as little as that estimate allows is sure to save time, so it is tried first.
    """
    fits = cache(layout_in(setup.workload.command, setup.machine).fits)
    options = {
        name: flag.fact
        for name, flag in space.flags.items()
        if flag.fact in ("micro_batch", "recompute_layers") and not flag.listed
    }

    def allows(config: Config) -> bool:
        changes = {fact: int(config[name] or 0) for name, fact in options.items() if name in config}
        return domain.allows(config) and (len(changes) < 2 or fits(**changes))

    least = {d.name: d.values[0] for d in domain.dimensions if options.get(d.name) == "recompute_layers"}
    priors = fit([*domain.priors, Prior("the least recomputation that fits", least)], domain, space.flags)
    return replace(domain, allows=allows, priors=priors)
