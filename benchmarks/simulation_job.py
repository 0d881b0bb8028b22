"""An invented training job whose best flags are known. Its figures are not measurements of any GPU."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autotune.measure.steps import early_stop, steady
from autotune.records.config import Config, Dimension, Domain, Prior
from autotune.records.probe import Probe
from autotune.search.noise import launch_noise

FLAGS = 40
STARTUP_S = 120.0
STEPS = 60
STEP_S = 1.0
_STEP_NOISE = 0.01
_WARMUP = (4.0, 1.5, 1.1)
_SLOW_LAUNCHES = 0.03
_DRIFT = 0.005
_DRIFT_PERIOD_S = 4 * 3600


class TrainingJob:
    """Forty flags. Four gains add up to `gain`, six flags do harm, and the rest do nothing.

    Either of two flags gives the largest gain. The second grows with its value, as does memory, up to a
    cliff that another flag brings closer. The last needs a second flag to be set as well. Each of three
    expert presets has about half of the gains, some harm and some ballast.
    """

    def __init__(self, seed: int, gain: float = 0.05, noise: float = 0.005, slot_spread: float = 0.0) -> None:
        rng = np.random.default_rng(seed)
        self._rng = np.random.default_rng([seed, 1])
        self._noise, self._best = noise, math.log1p(gain)
        self._phase = rng.uniform(0, 2 * math.pi)
        self._slot_levels = rng.uniform(0, slot_spread, 64)
        names = [f"FLAG_{index}" for index in rng.permutation(FLAGS)]
        self._either, self._buffer, self._hungry = names[:2], names[2], names[3]
        self._plain, self._both = names[4], names[5:7]
        sizes = dict(zip(names, [2, 2, 5, 2, 3, 2, 2, *rng.choice([2, 2, 3, 4], FLAGS - 7)], strict=True))
        self._shares = np.sort(rng.dirichlet([3] * 4))[::-1] * self._best
        self._harm = {name: rng.exponential(0.4 * self._best, sizes[name]) for name in names[7:13]}
        self._idle = set(names[13:])
        priors = []
        for index in range(3):
            gains = [{self._either[index % 2]: "1"}, {self._buffer: str(rng.integers(2, 5))}]
            gains += [{self._plain: "2"}, dict.fromkeys(self._both, "1")]
            config: Config = {k: v for part in gains if rng.random() < 0.5 for k, v in part.items()}
            others = [name for name in [self._hungry, *names[7:]] if rng.random() < 0.15]
            priors.append(
                Prior(f"expert {index}", config | {n: str(rng.integers(1, sizes[n])) for n in others})
            )
        dimensions = [
            Dimension(n, tuple(map(str, range(sizes[n]))), "0", sizes[n] > 3) for n in sorted(names)
        ]
        self.domain = Domain(tuple(dimensions), tuple(priors))

    def truth(self, config: Config) -> float | None:
        """Log step time over the baseline's, or None past the memory cliff."""
        level = {d.name: int(config.get(d.name) or 0) for d in self.domain.dimensions}
        if level[self._buffer] + 2 * level[self._hungry] > 3:
            return None
        reached = [
            any(level[name] for name in self._either),
            level[self._buffer] / 3,
            level[self._plain] == 2,
            all(level[name] for name in self._both),
        ]
        harm = sum(costs[level[name]] for name, costs in self._harm.items() if level[name])
        return float(harm - self._shares @ np.array(reached, dtype=float))

    def captured(self, config: Config) -> float:
        truth = self.truth(config)
        return -1.0 if truth is None else -truth / self._best

    def idle_flags(self, config: Config) -> int:
        return len(self._idle & set(config))

    def steps(self, config: Config, now_s: float, slot: int = 0) -> list[float]:
        """Of one launch. Empty if it runs out of memory, which it does on the first."""
        truth, rng = self.truth(config), self._rng
        if truth is None:
            return []
        drift = _DRIFT * math.sin(self._phase + 2 * math.pi * now_s / _DRIFT_PERIOD_S)
        slowed = rng.uniform(0.1, 0.4) if rng.random() < _SLOW_LAUNCHES else 0
        level = math.exp(truth + drift + slowed + self._slot_levels[slot] + rng.normal(0, self._noise))
        steps = STEP_S * level * rng.lognormal(0, _STEP_NOISE, STEPS)
        steps[: len(_WARMUP)] *= _WARMUP
        return steps.tolist()

    def __call__(self, probe: Probe, earlier: Sequence[Probe]) -> Probe:
        """One of our probes, which the real rules may stop early."""
        steps = self.steps(probe.flags, probe.started_at, int(probe.slot.removeprefix("slot")))
        startup_s = STARTUP_S * self._rng.uniform(0.9, 1.1)
        if not steps:
            return replace(probe, outcome="oom", duration_s=startup_s)
        baselines = [p.cost for p in earlier if p.cost and not p.flags and p.slot == probe.slot]
        reference = float(np.median(baselines)) if baselines and probe.flags else None
        noise = launch_noise(earlier)
        for count in range(6, STEPS + 1, 6):
            window = steady(steps[:count])
            stop = early_stop(window, reference_s=reference, noise=noise, period=None)
            if stop == "enough" and count < STEPS / 2:  # the guards on loss and memory need that many
                continue
            if stop and probe.phase != "confirm":
                break
        outcome = "pruned" if stop == "slower" and probe.phase != "confirm" else "ok"
        return replace(probe, outcome=outcome, cost=window.mean, duration_s=startup_s + sum(steps[:count]))
