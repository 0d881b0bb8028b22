"""Replays searches on published tables of measurements, where the best configuration is known.

    python benchmarks/replay.py FOLDER [--tuners autotune tpe] [--probes 40 100] [--seeds 24]

FOLDER has a `NAME.csv.gz` for each table, with a column for each option and a last column `cost` that is
empty for a failure. Its `index.json` maps each name to its `options`, each with its `kind` (`ordinal` or not)
and `values`. Prints a JSON line for each regime, tuner and budget.
"""

import argparse
import csv
import gzip
import json
import math
import random
from dataclasses import dataclass
from pathlib import Path

import simulation_rivals
from simulation import summary
from simulation_study import simulate, timed

from autotune.records.config import Config, Dimension, Domain
from autotune.records.preset import Ratio

FLAGS = 20
NOISE = {"narrow": 0.01, "wide": 0.02, "flat": 0.01}
NARROW_GAIN = 0.06


@dataclass(frozen=True)
class Table:
    name: str
    sizes: list[int]
    ordered: list[bool]
    costs: dict[tuple[int, ...], float]
    """By value indices, the lowest first. A configuration that is not here crashes."""


def read_tables(folder: Path) -> list[Table]:
    tables = []
    for name, entry in json.loads((folder / "index.json").read_text()).items():
        values = [[str(value) for value in option["values"]] for option in entry["options"]]
        with gzip.open(folder / f"{name}.csv.gz", "rt", newline="") as file:
            _, *lines = csv.reader(file)
        lines = sorted((line for line in lines if line[-1]), key=lambda line: float(line[-1]))
        costs = {tuple(map(list.index, values, line)): float(line[-1]) for line in lines}
        ordered = [option["kind"] == "ordinal" and len(option["values"]) > 2 for option in entry["options"]]
        tables.append(Table(name, list(map(len, values)), ordered, costs))
    return tables


class Replay:
    """A table with a middling baseline, hidden among flags that do nothing, and measured with noise."""

    def __init__(self, table: Table, regime: str, seed: int) -> None:
        self._table, self._regime = table, regime
        self._rng = rng = random.Random(f"{table.name}/{seed}")
        decoys = [rng.choice([2, 2, 3, 4]) for _ in range(FLAGS - len(table.sizes))]
        ordered = table.ordered + [size > 2 and rng.random() < 0.5 for size in decoys]
        start, self._start_cost = list(table.costs.items())[int(len(table.costs) * rng.uniform(0.25, 0.6))]
        flags = list(zip(table.sizes + decoys, [*start, *map(rng.randrange, decoys)], ordered, strict=True))
        dimensions = {}
        for place, index in enumerate(rng.sample(range(FLAGS), FLAGS)):
            size, baseline, ranked = flags[index]
            dimensions[index] = Dimension(
                f"FLAG_{place:02}", tuple(map(str, range(size))), str(baseline), ranked
            )
        self.domain = Domain(tuple(dimensions.values()))
        self._real = [] if regime == "flat" else [dimensions[index] for index in range(len(table.sizes))]
        self._span = math.log(self._start_cost / next(iter(table.costs.values())))
        self._possible = math.log1p(NARROW_GAIN) if regime == "narrow" else self._span

    def captured(self, config: Config) -> float | None:
        """The share of the possible log speed-up that the configuration gives. None if it crashes."""
        if not self._real:
            return 0.0
        cost = self._table.costs.get(tuple(int(config.get(d.name, d.baseline)) for d in self._real))
        return math.log(self._start_cost / cost) / self._span if cost else None

    def measure(self, config: Config) -> float | None:
        if (share := self.captured(config)) is None:
            return None
        slowed = self._rng.uniform(0.1, 0.5) if self._rng.random() < 0.03 else 0
        return math.exp(self._rng.gauss(0, NOISE[self._regime]) - share * self._possible) * (1 + slowed)

    def score(self, answer: Config) -> dict[str, float | None]:
        share = self.captured(answer)
        decoys = set(answer) - {dimension.name for dimension in self._real}
        return {"captured": -1.0 if share is None else share, "decoys": len(decoys)}

    def judge_claim(self, answer: Config, claim: Ratio | None) -> dict[str, float | None]:
        truth = (self.captured(answer) or 0) * self._possible
        low, high = map(math.log, claim.interval) if claim else (0, 0)
        return {
            "claims_gain": claim is not None,
            "overclaim": (math.log(claim.estimate) if claim else 0) - truth,
            "covered": low <= truth <= high if claim else None,
            "width": high - low if claim else None,
        }


def run(
    tuner: str, table: Table, regime: str, seed: int, budgets: list[int]
) -> list[dict[str, float | None]]:
    if tuner != "autotune":
        replay = Replay(table, regime, seed)
        answers = simulation_rivals.tune(tuner, replay.domain, replay.measure, max(budgets), seed)
        return [replay.score(answers[budget - 1]) for budget in budgets]
    rows = []
    for budget in budgets:
        replay = Replay(table, regime, seed)
        end = simulate(replay.domain, timed(replay.measure), budget, seed=seed).conclusion
        claim = end.speedup if end.verdict == "improved" else None
        rows.append(replay.score(end.flags) | replay.judge_claim(end.flags, claim))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tuners", nargs="+", choices=["autotune", "tpe", "gp"], default=["autotune", "tpe"])
    parser.add_argument("--regimes", nargs="+", choices=list(NOISE), default=list(NOISE))
    parser.add_argument("--probes", nargs="+", type=int, default=[40, 100])
    parser.add_argument("--seeds", type=int, default=24)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if not (options.folder / "index.json").is_file():
        parser.error(f"{options.folder} has no index.json")
    tables = read_tables(options.folder)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for regime in options.regimes:
        for tuner in options.tuners:
            studies = [run(tuner, table, regime, seed, options.probes) for table in tables for seed in seeds]
            for budget, rows in zip(options.probes, zip(*studies, strict=True), strict=True):
                line = {"regime": regime, "tuner": tuner, "budget": budget} | summary(list(rows))
                print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
