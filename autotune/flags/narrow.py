"""What is worth searching for one job on one stack, and why the rest is not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from autotune.flags import compound
from autotune.flags.catalogue import canonical_name, catalogue, conflicts
from autotune.flags.choices import choices, undo, why_no_choice
from autotune.flags.conditions import Facts, facts_of
from autotune.flags.config_fields import fields_of_job
from autotune.flags.constraints import Constraint, Rules
from autotune.flags.experts import fit
from autotune.flags.flag import STATUSES, Flag
from autotune.flags.own_values import own_values
from autotune.flags.space import Space
from autotune.flags.yaml_text import plain
from autotune.hook.reducer import COMPUTE
from autotune.layout.training import LAYOUT_FACTS
from autotune.records.config import Config, Dimension, Domain, Prior, Settings
from autotune.records.objective import OBJECTIVES, ObjectiveName
from autotune.records.stack import MEGATRON_CORE, NO_AMD_GPU, ON_AMD, Stack
from autotune.records.study import Calibration
from autotune.shell.commands import calls_in

_HARMFUL_PROMISE = 10.0
_MEMORY = {"true": 1, "fewer": -1, "false": 0}
_USUAL = {"framework": "none", "backend": "nccl"}
"""The facts that are assumed where unknown, when a flag's promise is rated."""
_SET_BY_MEGATRON = ("NVTE_FLASH_ATTN", "NVTE_FUSED_ATTN", "NVTE_UNFUSED_ATTN")


@dataclass(frozen=True)
class Narrowed:
    domain: Domain
    dropped: dict[str, str]
    """The reason for each flag that is not searched. Many flags share a reason, so show them grouped."""
    warnings: list[str]
    too_small: tuple[str, ...] = ()
    """The dropped flags whose part of the step is too small to matter."""
    left_out: tuple[str, ...] = ()
    """The dropped flags that a larger budget would bring in, the most promising first."""
    later: tuple[str, ...] = ()
    """While a layout is being chosen, the other flags. They are narrowed again for the one that wins."""
    rules: Rules | None = None
    facts: Facts = field(default_factory=dict)
    """What is known of the job, with the fields of its configs."""


def narrow(
    space: Space,
    stack: Stack,
    *,
    inherited: Mapping[str, str],
    calibration: Calibration | None,
    command: Sequence[str],
    objective: ObjectiveName = "step-time",
    allow_precision: bool = False,
    settled: Config | None = None,
) -> Narrowed:
    """Return the part of a space that is worth searching.

    `calibration` is None before any launch. `settled` is the layout that has won, if one has been chosen.
    """
    facts = facts_of(stack) | {"command": " ".join(command), "launched": str(bool(calibration)).lower()}
    argv = command if calibration is None or calibration.argv is None else calibration.argv
    if facts.get("framework") in MEGATRON_CORE:
        facts |= fields_of_job(facts, [word for call in calls_in(argv) for word in call.words])
    env = _baseline_env(inherited, calibration, stack)
    present = space.values_in(env, argv) | own_values(space.known.values(), facts) | (settled or {})
    given = space.values_in(inherited, None)
    removable = {name for name, value in given.items() if value is not None and value == present[name]}
    # Where no rank was seen to load torch, the stack may describe the tuner's machine and not the job.
    unseen = calibration is not None and (calibration.env is None or stack.torch is None)

    dropped: dict[str, str] = {}
    dimensions: dict[str, Dimension] = {}
    for name, flag in space.flags.items():
        if settled is not None and _is_settled(flag, [space.flags[chosen] for chosen in settled]):
            continue
        value = present.get(name)
        trusted = flag.listed and unseen
        values = choices(flag, value, name in removable, stack)
        reason = (
            (None if trusted else flag.why_dead(facts))
            or _why_withheld(flag, value, allow_precision)
            or (None if trusted else _why_inert(flag, _without(facts, space), facts))
            or (None if trusted or flag.is_harmful(value) else _why_off_objective(flag, objective))
            or _why_out_of_reach(flag, calibration)
            or (why_no_choice(flag, value) if len(values) < 2 else None)
        )
        if reason:
            dropped[name] = reason
        else:
            baseline = flag.default if value is None else value
            promise = _promise(flag, value, facts)
            acts_on = _acts_on(flag, stack, objective)
            memory = _MEMORY[flag.takes_memory] * (stack.device != "cpu")
            is_screened = flag.screened and flag.takes_memory == "false" and flag.fact not in LAYOUT_FACTS
            dimensions[name] = Dimension(
                name, values, baseline, flag.ordered, promise, acts_on, memory, is_screened=is_screened
            )

    if not any(space.flags[name].layout for name in dimensions):  # with no layout, nothing follows one
        dimensions = {name: d for name, d in dimensions.items() if not space.flags[name].follows}
    constraints = space.rules()
    rules = Rules(constraints, space.known, facts, present)
    warnings = list(_baseline_warnings(space, present, removable, facts, dimensions, rules))
    warnings += _allocator_name_warning(env, stack)
    if stack.is_amd:
        warnings.append(NO_AMD_GPU if stack.device == "cpu" else ON_AMD)
    if stack.facts.get("te_attention") == "unfused":
        warnings.append(
            "Transformer Engine runs this job's attention unfused, which is slow and takes much memory. "
            "Run the job with NVTE_DEBUG=1 NVTE_DEBUG_LEVEL=2 to see why it passed over its other backends."
        )
    while unseen and (advice := _advice_against_listed(space, dimensions, rules)):
        constraints.remove(advice)
        rules = Rules(constraints, space.known, facts, present)
        warnings.append(f"Searched as the space asks, though it may be in vain: {advice}")
    for name, value, rule in _prune(dimensions, rules):
        if name not in dimensions:
            dropped[name] = f"no other value is allowed: {str(rule).rstrip('.')}"
        elif space.flags[name].listed:
            warnings.append(f"{name}={'unset' if value is None else value} is not searched. {rule}")

    options = {name: dimension.values for name, dimension in dimensions.items()}
    companions = {
        (name, value): others
        for name, values in options.items()
        for value in values
        if (others := rules.companions(name, value, options))
    }
    capacity = stack.gpu_memory_gib and stack.gpu_memory_gib * 2**30
    domain = Domain(tuple(dimensions.values()), (), rules.allows, companions, capacity)
    priors = [
        *_undoing_priors([space.flags[name] for name in dimensions], present, removable),
        *(Prior(expert.name, plain(expert.advice(facts))) for expert in space.experts),
    ]
    dropped = {name: why for name, why in dropped.items() if not space.flags[name].follows}
    domain = replace(domain, priors=fit(priors, domain, space.flags))
    return Narrowed(domain, dropped, warnings, rules=rules, facts=facts)


def dead_reason(variable: str, stack: Stack) -> str | None:
    """Return why this stack's versions do not read a variable, or an allocator's `VARIABLE.key`."""
    flag = catalogue().flags.get(canonical_name(variable))
    return flag.why_dead(facts_of(stack)) if flag else None


def inert_reason(variable: str, stack: Stack) -> str | None:
    """Return why a variable does nothing for this job, such as a network setting on one node."""
    flag, facts = catalogue().flags.get(canonical_name(variable)), facts_of(stack)
    return _why_inert(replace(flag, listed=True), facts, facts) if flag else None


def broken_constraints(settings: Settings, stack: Stack) -> list[str]:
    """Return the constraints whose breach would make a job with these settings fail or go wrong."""
    return [str(rule) for rule, _ in conflicts(settings, stack) if rule.severity == "error"]


def _is_settled(flag: Flag, chosen: Sequence[Flag]) -> bool:
    """Return whether a flag belongs to the layout, or sets a field that the layout's `chosen` flags set."""
    if flag.follows or flag.layout or (flag.fact in LAYOUT_FACTS and flag.fact != "recompute_layers"):
        return True
    return any(other is flag or set(other.fields) & set(flag.fields) for other in chosen)


def _baseline_env(
    inherited: Mapping[str, str], calibration: Calibration | None, stack: Stack
) -> Mapping[str, str]:
    if calibration is None or calibration.env is None:
        return inherited
    if stack.facts.get("framework") not in MEGATRON_CORE:
        return calibration.env
    # Megatron Core writes these itself from its attention backend, so they will follow a change of backend.
    return {
        name: value
        for name, value in calibration.env.items()
        if name not in _SET_BY_MEGATRON or name in inherited
    }


def _without(facts: Facts, space: Space) -> Facts:
    """Return the facts without those that share a flag's name, since in a `when` that name means the flag."""
    return {name: value for name, value in facts.items() if name not in space.flags}


def _why_withheld(flag: Flag, present: str | None, allow_precision: bool) -> str | None:
    if flag.status not in ("searched", "dead") and not (flag.status == "debug" and flag.is_harmful(present)):
        return STATUSES[flag.status]
    if flag.numerics == "precision" and not allow_precision:
        return "changes precision; --allow-precision searches it"
    if flag.numerics == "unsafe" and not flag.listed:
        return "can corrupt data, so it is searched only if your space lists it"
    return None


def _why_inert(flag: Flag, own_facts: Facts, facts: Facts) -> str | None:
    for need in flag.needs:
        if need.when.holds(facts) is False:
            return f"needs {need.what}"
    if flag.when and flag.when.holds(own_facts) is False:
        return f"needs {flag.when}"
    for need in () if flag.listed else flag.needs:
        if need.rare and need.when.holds(facts) is None:
            return f"needs {need.what}, which the job is not known to have"
    return None


def _why_off_objective(flag: Flag, objective: ObjectiveName) -> str | None:
    if set(flag.affects) & set(OBJECTIVES[objective].made_of):
        return None
    return f"affects only {' and '.join(flag.affects)}, and the objective is {objective}"


def _why_out_of_reach(flag: Flag, calibration: Calibration | None) -> str | None:
    if flag.file and flag.present is None:
        return "is a key that no config file in the command lets a search set"
    if flag.kind != "python" or calibration is None:
        return None
    if calibration.env is None:
        return "is applied by the hook, which did not load in the job"
    if not flag.key.startswith("gc_"):
        return None
    if calibration.manual_gc:
        return "the job turns automatic collection off by itself"
    if flag.key != "gc_threshold" and not calibration.hook_steps:
        return "is applied at optimizer steps, and the hook saw none"
    return None


def _acts_on(flag: Flag, stack: Stack, objective: ObjectiveName) -> tuple[str, ...]:
    if "step-time" not in OBJECTIVES[objective].made_of:
        return ()  # the parts of a step say nothing about memory or start-up
    if flag.part == "host" and stack.device == "cuda":  # the host's threads do not run a GPU's kernels
        return tuple(part for part in flag.acts_on if part not in COMPUTE)
    return flag.acts_on


def _promise(flag: Flag, present: str | None, facts: Facts) -> float:
    if flag.is_harmful(present):
        return _HARMFUL_PROMISE
    promise = flag.promise * (3 if flag.promising and flag.promising.holds(facts) else 1)
    if flag.listed:
        return promise if not flag.part else max(promise, 1.0)
    is_doubtful = any(need.when.holds({**_USUAL, **facts}) is None for need in flag.needs)
    return promise / 2 if is_doubtful else promise


def _advice_against_listed(space: Space, dimensions: dict[str, Dimension], rules: Rules) -> Constraint | None:
    """Return a constraint that is only a warning, and bars a value that the user listed."""
    options = {name: dimension.values for name, dimension in dimensions.items()}
    for name, values in options.items():
        for value in values if space.flags[name].listed and space.flags[name].part else ():
            if (rule := rules.obstacle(name, value, options)) and rule.severity == "warning":
                return rule
    return None


def _prune(dimensions: dict[str, Dimension], rules: Rules) -> Iterator[tuple[str, str | None, Constraint]]:
    """Remove from `dimensions` the values that no legal configuration has.

    Each is yielded with its flag's name and the constraint that bars it. A flag with no choice left is
    removed too.
    """
    options = {name: dimension.values for name, dimension in dimensions.items()}
    for name, dimension in list(dimensions.items()):
        barred = {value: rule for value in dimension.values if (rule := rules.obstacle(name, value, options))}
        values = tuple(value for value in dimension.values if value not in barred)
        if len(values) < 2:
            del dimensions[name]
        else:
            dimensions[name] = replace(dimension, values=values)
        yield from ((name, value, rule) for value, rule in barred.items())


def _undoing_priors(flags: list[Flag], present: Config, removable: set[str]) -> list[Prior]:
    undone = {
        flag.name: value
        for flag in flags
        for value in undo(flag, present.get(flag.name), flag.name in removable)
    }
    harmful = {
        flag.name: undone[flag.name]
        for flag in flags
        if flag.name in undone and flag.is_harmful(present[flag.name])
    }
    return [
        Prior(f"without {' and '.join(harmful)}", harmful),
        Prior("without the inherited flags", {name: undone[name] for name in undone if name in removable}),
    ]


def _baseline_warnings(
    space: Space,
    present: Config,
    inherited: set[str],
    facts: Facts,
    searched: Mapping[str, Dimension],
    rules: Rules,
) -> Iterator[str]:
    for name, flag in space.known.items():
        # A probe turns some logging on by itself, to see which flags took effect.
        if (value := present.get(name)) is None or (flag.status == "site" and name not in inherited):
            continue
        if reason := flag.why_dead(facts):
            yield f"The job has {flag.export(value)}, which does nothing: {reason}."
        elif flag.is_harmful(value) and not _why_inert(flag, facts, facts):
            plan = "Its removal will be tried." if name in searched else "This search leaves it as it is."
            yield f"The job has {flag.export(value)}, which is likely to slow it down. {plan}"
        elif flag.part and flag.variable == name and (problem := flag.grammar.problem(value)):
            yield f"The job has {flag.export(value)}. {problem}"
    for rule in rules.broken_by_baseline():
        # The catalogue's rules that name no flag only keep a layout from doubtful ground.
        if rule.severity == "error" and not (rule.id and space.known.keys().isdisjoint(rule.names)):
            yield f"The baseline itself breaks a constraint. {rule}"


def _allocator_name_warning(env: Mapping[str, str], stack: Stack) -> Iterator[str]:
    unread = compound.ALLOCATOR not in env and dead_reason("PYTORCH_ALLOC_CONF", stack)
    keys = ", ".join(compound.options_in(env, compound.ALLOCATOR))
    if unread and stack.device == "cuda" and keys:
        yield f"This torch reads only {compound.ALLOCATOR}. A probe that sets it also turns on {keys}."
