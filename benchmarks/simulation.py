"""GPU-time against captured gain on an invented training job, for our planner and for its rivals.

    python benchmarks/simulation.py [--tuners autotune tpe gp smac one-at-a-time] [--seeds 24]
        [--cluster dedicated|noisy] [--parts right|wrong|noisy|missing]

`gp` needs torch, and `smac` needs `pip install smac`. Prints one JSON line for each tuner and budget.
"""

import argparse
import json
import statistics

import simulation_rivals
from simulation_job import CLUSTERS, PARTS, TrainingJob
from simulation_study import simulate

from autotune.records.config import Config


def ours(seed: int, budgets: list[int], cluster: str, parts: str) -> list[dict[str, float]]:
    rows = []
    for budget in budgets:
        job = TrainingJob(seed, cluster, parts)
        study = simulate(job.domain, job, budget, seed=seed)
        confirmed = study.conclusion.verdict == "improved" and job.captured(study.conclusion.flags) > 0
        rows.append(_row(job, study.conclusion.flags, study.slot_s) | {"confirmed": confirmed})
    return rows


def rival(name: str, seed: int, budgets: list[int], cluster: str) -> list[dict[str, float]]:
    """Its probes have a fixed length, and none is spent on a confirmation."""
    job = TrainingJob(seed, cluster)
    clock = [0.0]

    def measure(config: Config) -> float | None:
        steps = job.steps(config, clock[-1])
        clock.append(clock[-1] + job.cluster.startup_s + sum(steps))
        return statistics.fmean(steps[5:]) if steps else None

    answers = simulation_rivals.tune(name, job.domain, measure, max(budgets), seed)
    return [_row(job, answers[budget - 1], clock[budget]) for budget in budgets]


def _row(job: TrainingJob, answer: Config, seconds: float) -> dict[str, float]:
    return {"hours": seconds / 3600, "captured": job.captured(answer), "idle_flags": job.idle_flags(answer)}


def summary(rows: list[dict[str, float | None]]) -> dict[str, float]:
    """Each column's mean over the studies that have it, and the standard error of `captured`."""
    columns = {key: [row[key] for row in rows if row[key] is not None] for key in rows[0]}
    means = {key: round(statistics.fmean(values), 3) for key, values in columns.items() if values}
    error = statistics.pstdev(columns["captured"]) / max(len(rows) - 1, 1) ** 0.5
    return {"studies": len(rows), **means, "captured_error": round(error, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    tuners = ["autotune", "tpe", "one-at-a-time", "gp", "smac"]
    parser.add_argument("--tuners", nargs="+", choices=tuners, default=tuners[:3])
    parser.add_argument("--probes", nargs="+", type=int, default=[20, 40, 60, 100])
    parser.add_argument("--cluster", choices=list(CLUSTERS), default="dedicated")
    parser.add_argument("--parts", choices=PARTS, default="right")
    parser.add_argument("--seeds", type=int, default=24)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.tuners:
        studies = [
            ours(seed, options.probes, options.cluster, options.parts)
            if name == "autotune"
            else rival(name, seed, options.probes, options.cluster)
            for seed in range(options.first_seed, options.first_seed + options.seeds)
        ]
        for budget, rows in zip(options.probes, zip(*studies, strict=True), strict=True):
            print(json.dumps({"tuner": name, "budget": budget} | summary(list(rows))), flush=True)


if __name__ == "__main__":
    main()
