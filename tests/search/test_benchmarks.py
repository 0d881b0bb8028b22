import gzip
import itertools
import json

import pytest
import replay
import simulation
from simulation_family import KINDS
from simulation_job import TrainingJob


def test_the_replay_reads_a_folder_of_tables(tmp_path):
    options = [{"name": name, "kind": "ordinal", "values": [1, 2, 4]} for name in "xy"]
    (tmp_path / "index.json").write_text(json.dumps({"tiny": {"options": options}}))
    rows = [f"{x},{y},{'' if x == y == 4 else 2 * x + y}" for x, y in itertools.product([1, 2, 4], repeat=2)]
    (tmp_path / "tiny.csv.gz").write_bytes(gzip.compress("\n".join(["x,y,cost", *rows]).encode()))
    (table,) = replay.read_tables(tmp_path)
    assert len(table.costs) == 8
    (ours,) = replay.run("autotune", table, "wide", 0, [40])
    assert (ours["captured"], ours["claims_gain"]) == (pytest.approx(1), True)


def test_the_simulated_job_has_the_stated_gain_and_rivals_find_some_of_it():
    job = TrainingJob(KINDS["70b-noisy"], 0)
    assert job.captured({}) == 0
    for name in ("tpe", "one-at-a-time"):
        row = simulation.rival(name, job, 0, simulation.Budget(probes=30))
        assert 0 < row["captured"] <= 1
