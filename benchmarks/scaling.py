"""Simulated wall time and result of one study on 1 to 64 slots, which differ in speed by up to 10%.

python benchmarks/scaling.py [--probes 100] [--slots 1 8 64] [--seeds 8]
"""

import argparse
import json

from simulation import summary
from simulation_family import KINDS
from simulation_job import TrainingJob
from simulation_study import Simulated, simulate


def busy_share(study: Simulated, slots: int) -> float:
    """From the first exploring probe's launch to the last one's."""
    starts = [probe.started_at for probe in study.probes if probe.phase == "explore"]
    first, last = min(starts), max(starts)
    spans = (min(p.started_at + p.duration_s, last) - max(p.started_at, first) for p in study.probes)
    return sum(max(span, 0) for span in spans) / (slots * (last - first))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--probes", type=int, default=100)
    parser.add_argument("--slots", nargs="+", type=int, default=[1, 4, 8, 16, 64])
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--kind", choices=list(KINDS), default="70b-untimed")
    options = parser.parse_args()
    for slots in options.slots:
        rows = []
        for seed in range(options.seeds):
            job = TrainingJob(KINDS[options.kind], seed, slot_spread=0.1)
            study = simulate(job.domain, job, options.probes, seed=seed, slots=slots)
            rows.append(
                {
                    "wall_minutes": study.wall_s / 60,
                    "probes": len(study.probes),
                    "slots_used": len({probe.slot for probe in study.probes}),
                    "busy_exploring": busy_share(study, slots),
                    "captured": job.captured(study.conclusion.flags),
                    "confirmed": study.conclusion.verdict == "improved",
                }
            )
        print(json.dumps({"slots": slots} | summary(rows)), flush=True)


if __name__ == "__main__":
    main()
