"""The hook inside real Python processes, with real torch."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.launching import Launch

from autotune.measure.gc_cost import GcSchedule
from autotune.records.config import Settings
from autotune.records.events import Step

OPTIMIZERS = """
import json, sys, torch
from torch.utils.checkpoint import checkpoint
counter = sys.autotune_step.__self__
weights = [torch.nn.Parameter(torch.ones(2)) for _ in range(2)]
a, b = (torch.optim.SGD([weight], lr=0) for weight in weights)

class Container(torch.optim.Optimizer):
    def step(self):
        a.step()
        b.step()

container = Container(weights, {})

def backward():
    checkpoint(lambda x: (3 * x).sum(), weights[0], use_reentrant=True).backward()

def bypassing():
    torch.autograd.grad(weights[0].sum(), weights[0])

styles = {
    "bypassing and chained": [bypassing, a.step, b.step],
    "plain": [backward, a.step],
    "accumulating": [backward, backward, a.step],
    "nested": [backward, container.step],
    "once per group": [backward, a.step, a.step, a.step],
    "adversarial": [backward, a.step, backward, b.step],
}
counts = {}
for name, calls in styles.items():
    before = counter.count
    for _ in range(5):
        for call in calls:
            call()
    counts[name] = counter.count - before

graphs = []
compiled = torch.compile(lambda x: (2 * x).sum(), backend=lambda graph, _: graphs.append(graph) or graph)
for _ in range(3):
    compiled(weights[0]).backward()
    a.step()
print(json.dumps([counts, len(graphs)]))
"""


@pytest.mark.slow
def test_one_step_however_often_optimizers_fire(tmp_path):
    launch = Launch(tmp_path, [sys.executable, "-c", OPTIMIZERS])
    readings = launch.finish()
    counts, graphs = json.loads(launch.log.splitlines()[-1])
    assert set(counts.values()) == {5} and len(counts) == 6, counts
    assert graphs == 1
    assert readings.losses("hook")[:10] == [6] * 5 + [12] * 5
    assert (
        readings.stack.torch and readings.stack.device == "cpu" and readings.stack.facts["backend"] == "none"
    )


def test_the_users_sitecustomize_still_runs(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "sitecustomize.py").write_text("WHOSE = 'mine'")
    env = os.environ | {"PYTHONPATH": str(tmp_path / "mine")}
    launch = Launch(
        tmp_path, [sys.executable, "-c", "import sitecustomize; print(sitecustomize.WHOSE)"], env=env
    )
    assert launch.finish().trainers and launch.log == "mine\n"


def test_gc_settings_follow_the_steps(tmp_path):
    script = """
import gc, autotune
collected = []
gc.callbacks.append(lambda when, info: (when, info["generation"]) == ("stop", 2) and collected.append(step))
for step in range(1, 11):
    autotune.step()
print(collected, gc.isenabled(), gc.get_threshold()[0], gc.get_freeze_count() > 1000)
"""
    python = {"gc_interval": 4, "gc_threshold": 9999, "gc_freeze": True}
    launch = Launch(tmp_path, [sys.executable, "-c", script], Settings(python=python))
    launch.finish()
    assert launch.log == "[1, 4, 8] False 9999 True\n"


def test_reports_go_to_the_output_where_the_folder_is_out_of_reach(tmp_path):
    script = "import autotune\nfor loss in (3, 2, float('nan')): autotune.step(loss)"
    wrapper = 'rm -r "$AUTOTUNE_PROBE_DIR/../hook/reports"; "$@" 2>&1 | sed "s/^/[default0]: /"'
    readings = Launch(tmp_path, ["sh", "-c", wrapper, "sh", sys.executable, "-c", script]).finish()
    assert readings.count("hook") == 2 and readings.losses("hook")[:2] == [3, 2]
    assert readings.unsound == "the loss was nan"


def test_the_hook_needs_only_the_standard_library_of_any_python(tmp_path, require):
    """The system's interpreter, which has no autotune, stands in for a container's."""
    python = shutil.which("python3.8", path=os.defpath) or require("/usr/bin/python3")
    assert subprocess.run([python, "-c", "import autotune"], cwd=tmp_path, capture_output=True).returncode
    script = "import sys\nfor _ in range(4): sys.autotune_step(1.5)"
    assert Launch(tmp_path, [python, "-c", script]).finish().count("hook") == 3


def records(count, collections):
    """`collections` gives the seconds and the objects freed after a step."""
    return [
        Step(gc_s=gc_s, freed=freed) for gc_s, freed in (collections.get(n, (0, 0)) for n in range(count + 1))
    ]


def test_a_rare_collection_is_charged_its_share():
    collection = GcSchedule.plan(100, 2, steps=40)
    assert collection.points == (1, 2, 22)
    steps = records(40, {1: (9, 10**6), 2: (0.2, 0), 22: (0.2, 0), 30: (0.5, 0)})
    assert collection.charge(steps) == ([0, 1, 21], pytest.approx(0.2 / 100))


def test_garbage_that_piles_up_is_charged_for_the_whole_interval():
    steps = records(40, {1: (9, 0), 2: (0.2 + 0.01, 5000), 22: (0.2 + 0.2, 100_000)})
    assert GcSchedule.plan(100, 2, steps=40).charge(steps)[1] == pytest.approx((0.2 + 1.0) / 100)


def test_frequent_collections_are_simply_timed():
    assert GcSchedule.plan(10, 2, steps=40).charge(records(40, {10: (1, 0)})) == ([], 0)


def test_a_raised_threshold_pays_for_the_collection_that_it_puts_off():
    steps = records(40, {1: (9, 0), 2: (0.01, 700), 22: (0.2, 14_000)})
    assert GcSchedule.plan(0, 0, steps=40).charge(steps) == ([0, 1, 21], pytest.approx(0.01))


def test_workers_without_a_rank_all_count_and_an_earlier_stage_does_not(tmp_path):
    script = """
import multiprocessing, autotune
def train(count, together):
    for _ in range(count):
        together.wait()
        autotune.step()
fork = multiprocessing.get_context("fork")
for count, workers in ((2, 1), (6, 2)):
    together = fork.Barrier(workers)
    running = [fork.Process(target=train, args=(count, together)) for _ in range(workers)]
    [process.start() for process in running], [process.join() for process in running]
"""
    readings = Launch(tmp_path, [sys.executable, "-c", script]).finish()
    assert (len(readings.ranks), readings.count("hook")) == (2, 5)


def test_a_colon_in_the_path_does_not_lose_the_hook(tmp_path):
    (tmp_path / "12:00").mkdir()
    assert Launch(tmp_path / "12:00", [sys.executable, "-c", "pass"]).finish().trainers
