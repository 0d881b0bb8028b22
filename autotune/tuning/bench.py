"""Prepares each launch of a study, and judges what comes back."""

import math
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Protocol

from autotune.errors import AutotuneError
from autotune.masking import mask, mask_command, secrets_in
from autotune.probe.frameworks import TRACKERS_OFF
from autotune.probe.machine import stack_differences
from autotune.probe.readings import Readings
from autotune.records.config import Config, Domain, Settings
from autotune.records.launch import ProbeSpec, Slot
from autotune.records.probe import Outcome, Probe
from autotune.records.stack import Stack
from autotune.records.study import Method, Setup, Survey
from autotune.search.noise import launch_noise
from autotune.tuning import guards, history
from autotune.tuning.collection import Collection
from autotune.tuning.flight import LEAST_TIMEOUT_S, Flight, Reference
from autotune.tuning.measure import measure, value
from autotune.tuning.method import choose_method, widened

_FIRST_TIMEOUT_S = 3600.0
_USUAL_THRESHOLD = 2000
_LIBRARY_LOGS = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,ENV,GRAPH",
    "NVTE_DEBUG": "1",
    "NVTE_DEBUG_LEVEL": "1",
}
"""They log what they read, once, at set-up."""
_COLD_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "{probe_dir}/../cache/inductor",
    "TRITON_CACHE_DIR": "{probe_dir}/../cache/triton",
    "CUDA_CACHE_PATH": "{probe_dir}/../cache/cuda",
}


class Flags(Protocol):
    """What the bench needs of a space."""

    def watched(self) -> set[str]: ...
    def settings(self, config: Config, baseline_env: Mapping[str, str]) -> Settings: ...
    def values_in(self, env: Mapping[str, str], argv: Sequence[str] | None) -> dict[str, str | None]: ...
    def loss_tolerance(self, config: Config) -> float: ...
    def collection(self, config: Config, domain: Domain) -> tuple[int, int] | None: ...


def baseline_env(setup: Setup) -> Mapping[str, str]:
    return setup.survey.env if setup.survey and setup.survey.env is not None else setup.inherited


def method_for(probe: Probe, setup: Setup) -> Method | None:
    if setup.survey is None:
        return None
    return setup.survey.full_method if setup.request.is_full(probe) else setup.survey.method


class Bench:
    """`command` and `probe_args` are given apart from the setup, where their secrets are masked."""

    def __init__(self, flags: Flags, command: Sequence[str], probe_args: Sequence[str] = ()) -> None:
        self.flags = flags
        self._command = tuple(command)
        self._probe_args = tuple(probe_args)
        self._watched = sorted(flags.watched())
        self._secrets = tuple(secrets_in([*command, *probe_args]))

    def prepare(
        self, probe: Probe, slot: Slot, folder: Path, setup: Setup, domain: Domain, probes: Sequence[Probe]
    ) -> tuple[Flight, ProbeSpec]:
        request, method = setup.request, method_for(probe, setup)
        full = request.is_full(probe)
        settings = self.flags.settings(probe.flags, baseline_env(setup))
        peers = history.baselines(probes, request, full)
        longest = max((peer.duration_s for peer in peers), default=None)
        automatic = _FIRST_TIMEOUT_S if longest is None else max(LEAST_TIMEOUT_S, 4 * longest)
        stack = setup.survey.stack if setup.survey else Stack()
        gpus = (stack.ranks or 0) if stack.device == "cuda" else 0
        probe = replace(
            probe, slot=slot.name, nodes=slot.nodes, gpus=max(slot.gpus, gpus), started_at=time.time()
        )
        flight = Flight(probe, slot, settings, request, method, request.timeout_s or automatic)

        hook: dict[str, object] = {"watched": self._watched}
        if method and setup.survey:
            pairs = [p.pair for p in probes if p.phase == "confirm" and p.round == probe.round]
            is_long = probe.phase == "confirm" and pairs[:1] in ([], [probe.pair])
            flight.steps = max(method.steps, method.long_steps if is_long else 0)
            raised = (0, 0) if settings.python.get("gc_threshold", 0) > _USUAL_THRESHOLD else None
            if setup.survey.hook_steps and (schedule := self.flags.collection(probe.flags, domain) or raised):
                flight.collection = Collection.plan(*schedule, flight.steps)
                flight.steps += 0 if method.exits or is_long else len(flight.collection.points)
                hook |= {"collect_at": flight.collection.points, "generation": flight.collection.generation}
            if probe.flags and probe.phase != "confirm":
                times = [peer.step_time_s for peer in history.on_slot(peers, slot.name) if peer.step_time_s]
                usual = median(times) if times and request.objective == "step-time" else None
                flight.reference = Reference(usual, launch_noise(probes))

        extra = () if full else self._probe_args
        spec = ProbeSpec(
            probe.number,
            self._command,
            replace(settings, args=(*extra, *settings.args)),
            str(folder.resolve()),
            setup.cwd,
            self._environment(setup),
            request.step_regex,
            hook,
            self._secrets,
            deadline_s=flight.timeout_s + 10,
            allowed_writes=request.allow_writes,
            probe_times=tuple(
                (p.started_at, sys.float_info.max if p.outcome == "running" else p.started_at + p.duration_s)
                for p in (*probes, probe)
            ),
        )
        return flight, spec

    def survey(self, readings: Readings, setup: Setup) -> Survey:
        """What a baseline that ran without a method has shown."""
        seen = readings.stack or Stack()
        facts = {**seen.facts, **readings.from_exits("facts"), **setup.workload.facts, **setup.request.facts}
        method = choose_method(readings, setup.request, facts.get("framework"))
        if setup.survey:
            return replace(setup.survey, full_method=method)
        stack = replace(
            seen, cpus=seen.cpus and (setup.machine.cpus or seen.cpus), facts=setup.machine.facts | facts
        )
        witness = next(iter(readings.witnesses), None)
        env = None
        if witness:
            ours = self._environment(setup)
            env = {name: found for name, found in witness.env.items() if ours.get(name) != found}
            env = {
                name: found for name, found in env.items() if name not in _COLD_CACHES.keys() & ours.keys()
            }
            env |= {name: found for name, found in setup.inherited.items() if name in ours}
        return Survey(
            stack,
            method,
            env,
            mask_command(witness.argv) if witness else None,
            hook_steps=readings.hook_counts_steps,
            manual_gc=bool(witness and not witness.gc_enabled),
            first_step=readings.first_step(),
            checkpoint=guards.checkpoint_line(readings),
            overflows=guards.overflows(readings)
            if all(map(math.isfinite, readings.gradient_norms[-1:]))
            else 0,
        )

    def changed_stack(self, flight: Flight, setup: Setup) -> list[str]:
        """Arguments may change the layout, and a flag may pin threads, so neither is held against a probe."""
        if not setup.survey or not (now := flight.readings.stack) or flight.settings.args:
            return []
        if now.facts.get("backend", "none") == "none":  # with no process group, ranks are only counted
            now = replace(now, ranks=None, nodes=None, gpus_per_node=None)
        return stack_differences(asdict(setup.survey.stack), asdict(replace(now, cpus=None)))

    def after_long_launch(self, flight: Flight, probe: Probe, setup: Setup) -> Setup:
        method, survey = flight.method, setup.survey
        if not (
            method
            and survey
            and probe.flags
            and probe.cost
            and flight.steps == method.long_steps > method.steps
        ):
            return setup
        held = flight.collection.charge(flight.readings.slowest_steps())[0] if flight.collection else []
        method = widened(method, probe, {*held, *(n + 1 for n in held)})
        if setup.request.is_full(probe):
            return replace(setup, survey=replace(survey, full_method=method))
        return replace(setup, survey=replace(survey, method=method))

    def unapplied(self, flight: Flight) -> dict[str, str]:
        return guards.unapplied(flight.probe.flags, flight.settings, flight.readings, self.flags.values_in)

    def judge(self, flight: Flight, setup: Setup, probes: Sequence[Probe]) -> Probe:
        readings, request = flight.readings, setup.request
        probe = replace(flight.probe, duration_s=flight.elapsed_s)
        if len(readings.nodes) > len(probe.nodes):  # srun reached further than the slot could tell
            probe = replace(probe, nodes=readings.nodes)
        if method := method_for(probe, setup):
            probe = measure(probe, readings, method, flight.steps or method.steps, flight.collection)
        peers = history.baselines(probes, request, request.is_full(probe))
        if fault := flight.fault():
            return replace(probe, outcome=fault[0], reason=mask(fault[1]), step_time_s=None)
        if setup.survey and peers and (sign := guards.resumed_sign(probe, readings, setup.survey, peers[0])):
            raise AutotuneError(
                f"Probe {probe.number} resumed from an earlier probe: {sign}. Probes must all start alike. "
                "Turn saving off, or point the job's output folder at {probe_dir}, and start a new study."
            )
        if missed := self.unapplied(flight):
            reason = "; ".join(f"{name}: {why}" for name, why in missed.items())
            return replace(probe, outcome="not_applied", reason=reason, unapplied=missed)
        if fault := self._guard(probe, readings, setup, peers):
            return replace(probe, outcome=fault[0], reason=fault[1])
        if (cost := self._cost(probe, setup, peers)) is None or not 0 < cost < math.inf:
            return replace(probe, outcome="crashed", reason=f"its {request.objective} could not be measured")
        if flight.stop == "lost":
            return replace(probe, outcome="pruned", cost=cost, reason="clearly slower than the baseline")
        # A survey runs a costlier command, or meets colder caches, than the probes that it would be held to.
        unlike = flight.method is None and (request.is_full(probe) or _times_startup(setup))
        return replace(probe, outcome="ok", cost=None if unlike else cost)

    def _guard(
        self, probe: Probe, readings: Readings, setup: Setup, peers: Sequence[Probe]
    ) -> tuple[Outcome, str] | None:
        usual = setup.survey.overflows if setup.survey else 0
        if reason := readings.unsound or guards.gradient_fault(readings, usual):
            return "diverged", reason
        if not probe.flags:
            return None
        if reason := guards.loss_fault(probe, peers, self.flags.loss_tolerance(probe.flags)):
            return "diverged", reason
        gpu_gib = setup.survey.stack.gpu_memory_gib if setup.survey else None
        if reason := guards.memory_fault(probe, peers, gpu_gib, setup.request.memory_margin):
            return "oom", reason
        return None

    def _cost(self, probe: Probe, setup: Setup, peers: Sequence[Probe]) -> float | None:
        request = setup.request
        cost = value(probe, request.objective, request)
        times = [peer.step_time_s for peer in history.on_slot(peers, probe.slot) if peer.step_time_s]
        searching = request.objective == "memory" and probe.flags and probe.phase != "confirm"
        if searching and cost and times and probe.step_time_s:  # a steep price steers back to full speed
            cost *= min(2.0, max(1.0, probe.step_time_s / median(times) / (1 + request.speed_margin))) ** 8
        return cost

    def _environment(self, setup: Setup) -> dict[str, str]:
        env = {"PYTHONUNBUFFERED": "1", **TRACKERS_OFF}
        if setup.machine.device != "cpu" and setup.inherited.get("NCCL_DEBUG", "").upper() not in (
            "INFO",
            "TRACE",
        ):
            env |= _LIBRARY_LOGS
        if (setup.request.caches or ("cold" if _times_startup(setup) else "warm")) == "cold":
            env |= _COLD_CACHES
        return env


def _times_startup(setup: Setup) -> bool:
    return setup.request.objective in ("startup", "job-time")
