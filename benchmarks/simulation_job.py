"""Launches a member of the invented family on an invented cluster, with the noise and the costs of one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from simulation_family import GPU_BYTES, Member, Traits

from autotune.evidence.carry_over import MOST_COST
from autotune.evidence.noise import launch_noise
from autotune.evidence.steps import early_stop, steady
from autotune.hook.profiling import MOST_STEPS
from autotune.records.config import Config
from autotune.records.probe import Outcome, Probe

_LONG_STEPS = 196  # of the confirmation's first pair, whose launches each take a tenth of an hour
_COPY_STEP = 0.08  # of the real step, for 4 of 80 layers with the embedding and the loss
_COPY_NOISE = 1.5  # times the real job's, since its short steps average less
_WARMUP = (4.0, 1.5, 1.1)
_DRIFT_PERIOD_S = 4 * 3600
_PROFILED_STEPS = 2


@dataclass(frozen=True)
class Cluster:
    startup_s: float
    noise: float  # between launches
    step_noise: float
    slow_launches: float
    drift: float


CLUSTERS = {
    # The medians of MLPerf Training 5.1's runs of Llama 2 70B LoRA: ten steps there differ by 0.11%.
    "dedicated": Cluster(164.0, 0.0012, 0.0035, 0.0, 0.0),
    "noisy": Cluster(120.0, 0.005, 0.01, 0.03, 0.005),
}


class TrainingJob(Member):
    """A step takes about a second."""

    def __init__(self, traits: Traits, seed: int, slot_spread: float = 0.0) -> None:
        super().__init__(traits, seed)
        self.cluster, self._luck = CLUSTERS[traits.cluster], np.random.default_rng([seed, 1])
        self._timer_luck = np.random.default_rng([seed, 2])
        self._phase = self._luck.uniform(0, 2 * math.pi)
        self._slot_levels = self._luck.uniform(0, slot_spread, 64)

    def steps(
        self, config: Config, now_s: float, count: int, slot: int = 0, on_copy: bool = False
    ) -> list[float]:
        """Return those of one launch. There are none if it fails, which it does on the first."""
        timers, rng, cluster = self.timers(config, on_copy), self._luck, self.cluster
        if timers is None:
            return []
        step_s, wider = (_COPY_STEP, _COPY_NOISE) if on_copy else (1, 1)
        drift = cluster.drift * math.sin(self._phase + 2 * math.pi * now_s / _DRIFT_PERIOD_S)
        slowed = rng.uniform(0.1, 0.4) if rng.random() < cluster.slow_launches else 0
        luck = math.exp(drift + slowed + self._slot_levels[slot] + rng.normal(0, wider * cluster.noise))
        steps = step_s * self.step(timers) * luck * rng.lognormal(0, wider * cluster.step_noise, count)
        steps[: len(_WARMUP)] *= _WARMUP
        return steps.tolist()

    def parts(self, config: Config, step_s: float, on_copy: bool) -> dict[str, float]:
        """Return what the timers show. A job that prints its own has none for the host."""
        timers = self.timers(config, on_copy) or {}
        read = {
            part: s * self._timer_luck.lognormal(0, self.traits.timer_noise) for part, s in timers.items()
        }
        if self.traits.printed:
            return {part: step_s * s / self.step(timers) for part, s in read.items() if part != "host"}
        read["communication"] -= min(read["communication"], sum(timers.values()) - self.step(timers))
        return {part: step_s * s / sum(read.values()) for part, s in read.items()}

    def __call__(self, probe: Probe, earlier: Sequence[Probe]) -> Probe:
        """Return one of our probes, which has as many steps as the real rules would give it."""
        on_copy = probe.phase == "screen"
        peers = [p for p in earlier if (p.phase == "screen") == on_copy]
        startup_s = self.cluster.startup_s / (self.traits.startup_ratio if on_copy else 1)
        length = _length(probe, peers, startup_s / (_COPY_STEP if on_copy else 1))
        slot = int(probe.slot.removeprefix("slot"))
        steps = self.steps(probe.flags, probe.started_at, length, slot, on_copy)
        startup_s *= self._luck.uniform(0.9, 1.1)
        most_s = MOST_COST * (self.cluster.startup_s + self.usual_steps)
        if on_copy and not peers and startup_s > most_s:
            return replace(probe, outcome="timeout", duration_s=most_s)
        if not steps:
            return replace(
                probe, outcome="crashed" if self.crashes(probe.flags) else "oom", duration_s=startup_s
            )
        is_timed = self.traits.timer_noise is not None and probe.phase != "confirm"
        is_profiled = is_timed and not self.traits.printed
        # A profile comes after the last step, and is not given up to save less time than a start takes.
        may_stop = probe.flags and probe.phase != "confirm" and not is_profiled
        count, outcome = _stopped(probe, peers, steps) if may_stop else (length, "ok")
        step_s = steady(steps[:count]).mean
        duration_s = startup_s + sum(steps[:count]) + _PROFILED_STEPS * step_s * is_profiled
        if not (self.traits.printed or on_copy):
            probe = replace(probe, gpu_memory_bytes=int(GPU_BYTES * self.peak(probe.flags)))
        if is_timed:
            probe = replace(probe, parts=self.parts(probe.flags, step_s, on_copy))
        return replace(probe, outcome=outcome, cost=step_s, step_time_s=step_s, duration_s=duration_s)

    @property
    def usual_steps(self) -> int:
        return _usual_steps(self.cluster.startup_s)

    @property
    def longer_s(self) -> float:
        """What each launch of the confirmation's long pair takes beyond a usual one."""
        return _LONG_STEPS - self.usual_steps


def _usual_steps(steps_a_start: float) -> int:
    return len(_WARMUP) + max(math.ceil(steps_a_start / 8), 20)


def _length(probe: Probe, peers: Sequence[Probe], steps_a_start: float) -> int:
    """Return the steps of a launch, given how many take as long as its start."""
    first = min(math.ceil(steps_a_start), MOST_STEPS)
    if probe.phase == "confirm" and probe.pair == 0:
        return _LONG_STEPS
    return min(_usual_steps(steps_a_start), first) if peers else first


def _stopped(probe: Probe, peers: Sequence[Probe], steps: list[float]) -> tuple[int, Outcome]:
    """Return the steps after which a launch is stopped, and its outcome."""
    baselines = [p.cost for p in peers if p.cost and not p.flags and p.slot == probe.slot]
    reference, noise = float(np.median(baselines)) if baselines else None, launch_noise(peers)
    for count in range(6, len(steps), 6):
        stop = early_stop(steady(steps[:count]), reference_s=reference, noise=noise, period=None)
        if stop == "slower" or (stop and count >= len(steps) / 2):  # the guards on loss and memory need half
            return count, "pruned" if stop == "slower" else "ok"
    return len(steps), "ok"
