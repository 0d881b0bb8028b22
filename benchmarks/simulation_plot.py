"""Draws gain against probes from the lines that replay.py and simulation.py print. Needs matplotlib.

python benchmarks/simulation_plot.py LINES.jsonl docs/images/gain.svg
"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

PANELS = {"narrow": "Replay: narrow", "wide": "Replay: wide", None: "Simulated training job"}
COLOURS = {
    "autotune": "#0b62c4",
    "tpe": "#d9730d",
    "gp": "#2a9461",
    "smac": "#9452b8",
    "one-at-a-time": "#777777",
}


def main(source: str, target: str) -> None:
    lines = [json.loads(line) for line in Path(source).read_text().splitlines()]
    pyplot.rcParams.update({"svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False})
    figure, panels = pyplot.subplots(1, len(PANELS), figsize=(11, 3.6), sharey=True, layout="constrained")
    for axes, (regime, title) in zip(panels, PANELS.items(), strict=True):
        for tuner, colour in COLOURS.items():
            if points := [line for line in lines if line.get("regime") == regime and line["tuner"] == tuner]:
                columns = (
                    [point[key] for point in points] for key in ("budget", "captured", "captured_error")
                )
                axes.errorbar(*columns, color=colour, marker="o", markersize=4, capsize=2, label=tuner)
        axes.set(title=title, xlabel="probes", xlim=(0, 210))
        axes.grid(axis="y", alpha=0.3)
        axes.legend(loc="lower right", frameon=False)
    panels[0].set(ylabel="share of the possible gain", ylim=(0.4, 1))
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
