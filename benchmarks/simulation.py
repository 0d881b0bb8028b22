"""The gain that a budget captures on a family of invented jobs, for our planner and for its rivals.

    python benchmarks/simulation.py [--kinds 70b tangled] [--tuners autotune no-screening no-parts tpe gp]
        [--probes 20 | --hours 1] [--seeds 24]

`no-parts` is our planner with neither timers nor a copy. `gp` needs torch, and `smac` needs
`pip install smac`. Prints one JSON line for each kind and tuner.
"""

import argparse
import bisect
import itertools
import json
import statistics
from dataclasses import replace

import simulation_rivals
from simulation_family import KINDS, Traits
from simulation_job import TrainingJob
from simulation_study import simulate

from autotune.records.config import Config
from autotune.records.study import Budget

OURS = ("autotune", "no-screening", "no-parts")
_IDLE = 0.0005  # a flag that saves less log step time than this is idle,
_HARMFUL = -0.001  # and one that saves less than this is harmful


def ours(name: str, traits: Traits, seed: int, budget: Budget) -> dict[str, float]:
    job = TrainingJob(replace(traits, timer_noise=None) if name == "no-parts" else traits, seed)
    domain = replace(job.domain, has_copy=name == "autotune")
    study = simulate(domain, job, budget.probes, seed=seed, seconds=budget.time_s, longer_s=job.longer_s)
    flags, screens = study.conclusion.flags, sum(probe.phase == "screen" for probe in study.probes)
    confirmed = study.conclusion.verdict == "improved"
    return _row(job, flags, study.slot_s) | {
        "confirmed": confirmed,
        "false_wins": confirmed and job.captured(flags) <= 0,
        "screens": screens,
    }


def rival(name: str, job: TrainingJob, seed: int, budget: Budget) -> dict[str, float]:
    """Its probes have a fixed length, and none is spent on a confirmation."""
    clock = [0.0]

    def measure(config: Config) -> float | None:
        steps = job.steps(config, clock[-1], job.usual_steps)
        clock.append(clock[-1] + job.cluster.startup_s + sum(steps))
        return statistics.fmean(steps[5:]) if steps else None

    most = budget.probes or int(budget.time_s / job.cluster.startup_s)
    answers = simulation_rivals.tune(name, job.domain, measure, most, seed)
    count = budget.probes or bisect.bisect(clock, budget.time_s) - 1
    return _row(job, answers[count - 1], clock[count])


def _row(job: TrainingJob, answer: Config, seconds: float) -> dict[str, float]:
    savings = job.savings(answer)
    return {
        "hours": seconds / 3600,
        "captured": job.captured(answer),
        "idle_flags": sum(_HARMFUL <= saving < _IDLE for saving in savings),
        "harmful": any(saving < _HARMFUL for saving in savings),
    }


def summary(rows: list[dict[str, float | None]]) -> dict[str, float]:
    """Each column's mean over the studies that have it, and the standard error of `captured`."""
    columns = {key: [row[key] for row in rows if row[key] is not None] for key in rows[0]}
    means = {key: round(statistics.fmean(values), 3) for key, values in columns.items() if values}
    error = statistics.pstdev(columns["captured"]) / max(len(rows) - 1, 1) ** 0.5
    return {"studies": len(rows), **means, "captured_error": round(error, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    tuners = [*OURS, "tpe", "one-at-a-time", "gp", "smac"]
    parser.add_argument("--tuners", nargs="+", choices=tuners, default=tuners[:4])
    parser.add_argument("--kinds", nargs="+", choices=list(KINDS), default=["70b"])
    limit = parser.add_mutually_exclusive_group()
    limit.add_argument("--probes", type=int)
    limit.add_argument("--hours", type=float, default=1.0)
    parser.add_argument("--seeds", type=int, default=24)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    budget = Budget(options.probes) if options.probes else Budget(time_s=3600 * options.hours)
    for kind, name in itertools.product(options.kinds, options.tuners):
        rows = [
            ours(name, KINDS[kind], seed, budget)
            if name in OURS
            else rival(name, TrainingJob(KINDS[kind], seed), seed, budget)
            for seed in range(options.first_seed, options.first_seed + options.seeds)
        ]
        print(json.dumps({"kind": kind, "tuner": name} | summary(rows)), flush=True)


if __name__ == "__main__":
    main()
