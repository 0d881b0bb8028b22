"""Counts wrong verdicts in simulated studies whose truth is known, for each kind of noise and each budget.

    python benchmarks/verdicts.py [--seeds 400] [--first-seed 0] [--idle 0] [--noises normal drift]
        [--copy]

The job has one flag that gains nothing or truly gains, beside `--idle` flags that do nothing. Prints one JSON
line for each noise and budget, and a last line for a precise job. With `--copy` the job has timers and a
small copy, on which the flag always gains 10%. That takes five idle flags or more.
"""

import argparse
import json
import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

from simulation_study import Job, Simulated, simulate

from autotune.records.config import Dimension, Domain
from autotune.records.probe import Probe

FLAG = "A"
GAINS = (0.015, 0.03, 0.05, 0.2)  # the seeds take turns; the least is three times the default --min-gain
DEVIATIONS = (0.0015, 0.005, 0.01, 0.02, 0.005)  # of the normal noise that every kind has
CRASH_RATE = 0.1
COPY_GAIN = 0.1

Disturbance = Callable[[random.Random, int, float, float], float]
"""Given a launch's generator and number, the deviation and the study's own draw, returns added log cost."""
NOISES: dict[str, Disturbance] = {
    "normal": lambda *_: 0.0,
    # A normal over the root of an exponential is Student's t with two degrees of freedom.
    "heavy-tails": lambda rng, _, deviation, __: rng.gauss(0, deviation) / math.sqrt(rng.expovariate(1)),
    "two-speeds-25": lambda rng, *_: -math.log(1.15) * (rng.random() < 0.25),
    "two-speeds-50": lambda rng, *_: -math.log(1.15) * (rng.random() < 0.5),
    "drift": lambda _, number, __, draw: math.copysign(0.005, draw) * number,
    "step": lambda _, number, __, draw: math.copysign(0.08, draw) * (number >= 2 + 10 * abs(draw)),
    "cold-start": lambda _, number, *__: 0.25 * 0.2**number,
    "crashes": lambda *_: 0.0,
}


def domain_of(idle: int) -> Domain:
    names = [FLAG, *(f"IDLE_{index}" for index in range(idle))]
    return Domain(tuple(Dimension(name, (None, "1"), None) for name in names))


def job_of(noise: str, gain: float, deviation: float, seed: int) -> Job:
    """Return a job whose luck depends on the seed, the gain and the probe's number alone."""
    draw = random.Random(f"{noise}/{seed}").uniform(-1, 1)

    def job(probe: Probe, _: Sequence[Probe]) -> Probe:
        rng = random.Random(f"{noise}/{seed}/{gain}/{probe.number}")
        if noise == "crashes" and rng.random() < CRASH_RATE:
            return replace(probe, outcome="crashed", duration_s=1.0)
        luck = rng.gauss(0, deviation) + NOISES[noise](rng, probe.number, deviation, draw)
        cost = math.exp(luck) / (1 + gain * (FLAG in probe.flags))
        return replace(probe, outcome="ok", cost=cost, duration_s=1.0)

    return job


def with_copy(domain: Domain, job: Job, copy: Job, gain: float) -> tuple[Domain, Job]:
    """Return the job with a copy that costs a fifth as much. Every flag declares the one timed part."""

    def launch(probe: Probe, earlier: Sequence[Probe]) -> Probe:
        own, own_gain, seconds = (copy, COPY_GAIN, 0.2) if probe.phase == "screen" else (job, gain, 1.0)
        probe = replace(own(probe, earlier), duration_s=seconds)
        if not probe.cost or probe.phase == "confirm":
            return probe
        rest = probe.cost * (1 + own_gain * (FLAG in probe.flags)) / 2
        return replace(probe, step_time_s=probe.cost, parts={"gemm": probe.cost - rest})

    dimensions = tuple(replace(dimension, acts_on=("gemm",)) for dimension in domain.dimensions)
    return replace(domain, dimensions=dimensions, has_copy=True), launch


def study(
    noise: str, gain: float, deviation: float, budget: int, seed: int, idle: int, copy: bool = False
) -> Simulated | None:
    """Return the study, or None if its first baseline crashed twice, which stops it with no verdict."""
    job = job_of(noise, gain, deviation, seed)
    if all(job(Probe(number, "baseline", {}), []).outcome == "crashed" for number in range(2)):
        return None
    domain = domain_of(idle)
    if copy:
        domain, job = with_copy(domain, job, job_of(noise, COPY_GAIN, deviation, seed), gain)
    return simulate(domain, job, budget, seed=seed)


def judged(simulated: Simulated | None, gain: float) -> dict[str, float]:
    """Return the figures of one study, less those that it says nothing about."""
    if simulated is None:
        return {"stopped": True}
    end = simulated.conclusion
    confirming = [probe.flags for probe in simulated.probes if probe.phase == "confirm"]
    row: dict[str, float] = {"stopped": False}
    if gain:
        row["missed"] = end.verdict == "no_gain"
        row["confirmed"] = end.verdict == "improved" and FLAG in end.flags
        row["confirmation_launches"] = len(confirming)
    else:
        row |= {"false_wins": end.verdict == "improved", "null_no_gain": end.verdict == "no_gain"}
    if end.speedup and end.speedup.interval:
        low, high = end.speedup.interval
        row["covered"] = low <= 1 + gain * (FLAG in next(filter(None, reversed(confirming)))) <= high
    return row


def summary(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    names = sorted({name for row in rows for name in row})
    means = {name: round(statistics.fmean(row[name] for row in rows if name in row), 4) for name in names}
    return means | {"studies": len(rows), "intervals": sum("covered" in row for row in rows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--noises", nargs="*", choices=list(NOISES), default=list(NOISES))
    parser.add_argument("--probes", nargs="+", type=int, default=[12, 20, 40])
    parser.add_argument("--gains", nargs="+", type=float, default=GAINS)
    parser.add_argument("--idle", type=int, default=0)
    parser.add_argument("--copy", action="store_true")
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for noise in options.noises:
        rows: dict[int, list[dict[str, float]]] = {budget: [] for budget in options.probes}
        for seed in seeds:
            deviation = DEVIATIONS[seed % len(DEVIATIONS)]
            for gain in (0.0, options.gains[seed % len(options.gains)]):
                for budget in options.probes:  # innermost, so that the budgets share their cached chains
                    simulated = study(noise, gain, deviation, budget, seed, options.idle, options.copy)
                    rows[budget].append(judged(simulated, gain))
        for budget, cell in rows.items():
            print(json.dumps({"noise": noise, "budget": budget} | summary(cell)), flush=True)
    precise = [judged(study("normal", 0.03, 0.0015, 20, seed, options.idle), 0.03) for seed in seeds]
    print(json.dumps({"noise": "precise", "budget": 20} | summary(precise)))


if __name__ == "__main__":
    main()
