"""Studies written straight to the store, with no job behind them."""

from dataclasses import replace

from autotune.presets.save import preset_yaml
from autotune.records.config import Dimension
from autotune.records.probe import Probe
from autotune.records.stack import Stack
from autotune.records.study import Request, Setup, Workload
from autotune.study.store import Study

SETUP = Setup(Request(command=("train",)), Workload(("train",)), {}, Stack(device="cpu"), {}, "/")
DIMENSIONS = (Dimension("A", (None, "1", "2"), None), Dimension("B", ("x", "y"), "x"))


def write(folder, setup, probes, preset):
    with Study.acquire(folder) as study:
        study.save(setup)
        for probe in probes:
            study.begin(replace(probe, outcome="running"), ())
            if probe.outcome != "running":
                study.finish(probe)
        if preset:
            study.preset_path.write_text(preset_yaml(preset))


def begin(study, flags=None, dimensions=DIMENSIONS):
    probe = Probe(len(study.probes), "explore", flags or {}, started_at=1000.0 + len(study.probes))
    study.begin(probe, dimensions)
    return probe


def record(study, flags=None, dimensions=DIMENSIONS, **results):
    results = {"outcome": "ok", "cost": 1.5, "steps_s": (2.0, 1.5), "losses": (3.0, None)} | results
    probe = replace(begin(study, flags, dimensions), **results)
    study.finish(probe)
    return probe
