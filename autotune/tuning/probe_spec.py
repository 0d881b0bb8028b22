"""Turns the planner's choice into a probe to follow, and the specification from which it is launched."""

import math
import os
import re
import sys
from collections.abc import Sequence

from autotune.evidence.carry_over import MOST_COST
from autotune.evidence.noise import launch_noise
from autotune.flags.config_fields import names_to_read
from autotune.flags.space import Space
from autotune.hook.remote.trackers import TRACKERS_OFF
from autotune.masking import secrets_in
from autotune.measure.calibration import long_steps
from autotune.measure.gc_cost import GcSchedule
from autotune.measure.learning import may_alter
from autotune.measure.lookups import own_variables
from autotune.measure.running_probe import LEAST_TIMEOUT_S, RunningProbe
from autotune.records.config import Domain, Flags
from autotune.records.history import baselines, baselines_of, slot_baseline
from autotune.records.in_process import INDUCTOR
from autotune.records.launch import ProbeSpec, Slot
from autotune.records.probe import Probe, Role
from autotune.records.study import Request, Setup
from autotune.study.store import Study
from autotune.tuning.small_copy import as_judged, beside

_FIRST_TIMEOUT_S = 3600.0
_LEAST_STARTUP_S = 60.0  # which a copy gets however short the job is, since a busy machine can take so long
_COMPILING_S = 900.0
_COMPILES = re.compile(r"torch.compile|compile.enable|torchtitan.compile|compile.mode|(?i:max.autotune)")
"""Finds the settings with which a launch compiles what the baseline does not."""
_LARGEST_BATCH = 16
_USUAL_THRESHOLD = 2000
_PROFILED_IN_CALIBRATION = 2
_PROFILED_S = 0.15
_MOST_PROFILED = 8
_LIBRARY_LOGS = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,ENV,GRAPH",
    "NVTE_DEBUG": "1",
    "NVTE_DEBUG_LEVEL": "1",
}
"""With these, NCCL and Transformer Engine log what they read, once, at set-up."""
_COLD_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "{probe_dir}/../cache/inductor",
    "TRITON_CACHE_DIR": "{probe_dir}/../cache/triton",
    "CUDA_CACHE_PATH": "{probe_dir}/../cache/cuda",
}


def plan_run(
    probe: Probe, slot: Slot, flags: Flags, setup: Setup, domain: Domain, probes: Sequence[Probe]
) -> RunningProbe:
    """Return how a probe is to run, given the `probes` before it."""
    request, variant, probe = setup.request, setup.request.variant(probe), as_judged(probe, setup)
    settings = flags.settings(probe.flags, setup.baseline_env)
    real = baselines(probes, request) if variant == "copy" else []
    real_steps = setup.calibration.method.steps if setup.calibration else 0
    probes, setup = beside(probe, probes, setup), setup.seen_by(probe)
    calibration, peers = setup.calibration, baselines_of(variant, probes, request)
    plan = (calibration.full_method if variant == "full" else calibration.method) if calibration else None
    longest_s = max((peer.duration_s for peer in peers or real), default=_FIRST_TIMEOUT_S / 4)
    automatic_s = max(LEAST_TIMEOUT_S, 4 * longest_s)
    if request.goal.per_work and probe.flags:  # a larger batch takes longer, and a hang is caught anyway
        automatic_s *= _LARGEST_BATCH
    if _COMPILES.search(" ".join(f"{name} {value}" for name, value in probe.flags.items())):
        automatic_s += _COMPILING_S
    run = RunningProbe(
        probe, slot, flags, settings, request, _own_env(setup), plan, request.timeout_s or automatic_s
    )
    if not (plan and calibration):
        # A space's timers split the step already, and printed step times would include the profiler's.
        is_split = flags.timers or request.step_regex
        if setup.space and not calibration and "step-time" in request.goal.made_of and not is_split:
            run.profiled_steps = _PROFILED_IN_CALIBRATION
        # A copy that takes more than half of the job's time is of no use, so even its first launch does not.
        run.calibration_s = min((MOST_COST * _usual_s(p, real_steps) for p in real), default=math.inf)
        run.most_startup_s = max(_LEAST_STARTUP_S, run.calibration_s)
        return run
    confirming = [p for p in probes if p.phase == "confirm" and p.round == probe.round]
    failed = max((p.number for p in confirming if p.flags and p.outcome not in ("ok", "running")), default=-1)
    first_pair = next((p.pair for p in confirming if p.number > failed), probe.pair)
    run.is_long = is_long = probe.phase == "confirm" and probe.pair == first_pair
    run.steps, run.noise = (
        long_steps(plan, peers[0], request) if is_long else plan.steps,
        launch_noise(probes),
    )
    if is_long and not request.timeout_s:
        run.timeout_s = max(run.timeout_s, 4 * run.steps * peers[0].real_step_s + peers[0].duration_s)
    raised = (0, 0) if settings.python.get("gc_threshold", 0) > _USUAL_THRESHOLD else None
    if calibration.hook_steps and (schedule := flags.collection(probe.flags, domain) or raised):
        run.gc_schedule = GcSchedule.plan(*schedule, run.steps)
        run.steps += 0 if plan.exits or is_long else len(run.gc_schedule.points)
    if probe.role is Role.CANDIDATE and probe.phase != "confirm":
        run.may_stop_early = True
        if request.goal.is_step_time and not request.goal.per_work:
            run.baseline_s = slot_baseline(peers, probe.slot, lambda peer: peer.step_time_s)
    if probe.phase != "confirm" and (room := room_to_profile(setup, run.steps)):
        step_s = slot_baseline(peers, probe.slot, lambda peer: peer.step_time_s) or 1
        run.profiled_steps = min(room, math.ceil(_PROFILED_S / step_s))
        run.steps = min(run.steps, (calibration.job_steps or sys.maxsize) - 1 - run.profiled_steps)
    return run


def _usual_s(baseline: Probe, steps: int) -> float:
    """Return how long a baseline would have taken with no more than `steps`."""
    return baseline.duration_s - max(0, len(baseline.steps_s) - steps) * baseline.real_step_s


def room_to_profile(setup: Setup, steps: int) -> int:
    """Return the most steps that can be profiled after `steps` timed ones and one for the profiler's warm-up.

    A job that ends by itself may give up a few of its timed steps for that.
    """
    if not ((calibration := setup.calibration) and calibration.can_profile):
        return 0
    is_fixed = setup.request.steps or calibration.method.period or calibration.method.late_from
    least = steps if is_fixed else min(steps, max(8, math.ceil(0.75 * steps)))
    return max(0, min(_MOST_PROFILED, (calibration.job_steps or sys.maxsize) - 1 - least))


def probe_spec(
    run: RunningProbe,
    command: Sequence[str],
    request: Request,
    setup: Setup,
    study: Study,
    samples_lines: bool = False,
) -> ProbeSpec:
    """Return what an executor launches. `command` and `request` are as given, with their secrets."""
    hook: dict[str, object] = {"watched": sorted(run.flags.watched())}
    if not setup.calibration and (names := own_variables(run.flags)):
        hook["lookups"] = names
    if not setup.calibration and isinstance(run.flags, Space):
        hook["inductor"] = [flag.fact for flag in run.flags.flags.values() if flag.fact.startswith(INDUCTOR)]
    variant = request.variant(run.probe)
    if variant == "copy" and setup.small_copy and setup.small_copy.in_process:
        hook["copy"] = setup.small_copy.in_process
    if variant != "copy" and may_alter(run.flags, run.probe.flags if setup.calibration else None):
        hook["learning"] = "watch" if setup.calibration else "test"
    if not setup.calibration:
        hook["fields"] = names_to_read()
    if run.gc_schedule:
        hook |= {"collect_at": run.gc_schedule.points, "generation": run.gc_schedule.generation}
    if run.profiled_steps:
        hook["profile"] = {
            "steps": run.profiled_steps,
            "after": run.steps or request.steps,
            "allowed_s": min(run.calibration_s, run.timeout_s),
            "lines": samples_lines,
        }
    return ProbeSpec(
        run.probe.number,
        tuple(command),
        request.cheapening(run.probe, setup.small_copy).followed_by(run.settings),
        str(study.probe_folder(run.probe.number).resolve()),
        setup.cwd,
        run.own_env,
        request.step_regex,
        hook,
        tuple(secrets_in([*command, *request.probe_args], os.environ)),
        deadline_s=run.timeout_s + 10,
        allowed_writes=() if variant == "copy" else request.allow_writes,  # the real job may read them
        timers=dict(run.flags.timers),
        is_guarded=not request.model,
        prepared=None if _is_cold(request) else str(study.prepared(variant).resolve()),
        config_files=tuple(setup.digests),
    )


def _own_env(setup: Setup) -> dict[str, str]:
    env = {"PYTHONUNBUFFERED": "1", **TRACKERS_OFF}
    logs_already = setup.inherited.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE")
    if setup.machine.device != "cpu" and not logs_already:
        env |= _LIBRARY_LOGS
    return env | _COLD_CACHES if _is_cold(setup.request) else env


def _is_cold(request: Request) -> bool:
    return (request.caches or ("cold" if request.goal.times_startup else "warm")) == "cold"
