from dataclasses import replace

import memory_cliff
import numpy as np
import pytest
from simulation_study import simulate

from autotune.records.config import Dimension, Domain, Prior
from autotune.records.probe import Probe
from autotune.search.grid import Grid
from autotune.search.models.choice import surrogate_for

GIB = 2**30
DOMAIN = Domain(
    (
        Dimension("batch", ("1", "2", "4", "8"), "2", True, memory=1),
        Dimension("recomputed", ("0", "10", "20"), "20", True, memory=-1),
        Dimension("graphs", (None, "layer", "step"), None, memory=1),
        *(Dimension(f"other{index}", (None, "1"), None) for index in range(6)),
    ),
    memory_bytes=80 * GIB,
)


def chances(launches, *configs):
    """Each launch is its flags with its peak in GiB, True if it ran with no known peak, or its failure."""
    probes = [
        Probe(number, "explore", flags, end)
        if isinstance(end, str)
        else Probe(number, "explore", flags, "ok", 1.0, gpu_memory_bytes=None if end is True else end * GIB)
        for number, (flags, end) in enumerate(launches)
    ]
    grid = Grid(DOMAIN)
    return surrogate_for(grid, probes).run_probability(grid.stack(map(grid.encode, configs)))


def test_two_values_that_each_fit_are_known_not_to_fit_together():
    launches = [({}, 50), ({"batch": "4"}, 66), ({"recomputed": "10"}, 68), ({"graphs": "layer"}, 52)]
    both, with_graphs = chances(
        launches, {"batch": "4", "recomputed": "10"}, {"batch": "4", "graphs": "layer"}
    )
    assert both < 0.05 and with_graphs > 0.9


def test_a_ladders_first_rung_foretells_the_next():
    assert chances([({}, 50), ({"batch": "4"}, 68)], {"batch": "8"}) < 0.2
    assert chances([({}, 66), ({"batch": "4"}, 68)], {"batch": "8"}) > 0.8


def test_a_risky_recipe_waits_for_the_others_and_then_keeps_the_memory_that_fits():
    priors = (Prior("bold", {"batch": "8", "other0": "1"}), Prior("modest", {"batch": "4", "other1": "1"}))

    def job(probe, _):
        peak = {"1": 45, "2": 55, "4": 70, "8": 99}[probe.flags.get("batch", "2")]
        ran = replace(probe, outcome="ok", cost=1 + probe.number % 2 / 1000, gpu_memory_bytes=peak * GIB)
        return ran if peak < 80 else replace(probe, outcome="oom")

    study = simulate(replace(DOMAIN, priors=priors), job, 14)
    assert [(probe.label, probe.flags) for probe in study.probes if probe.phase == "prior"] == [
        ("modest", priors[1].config),
        ("bold", {"batch": "4", "other0": "1"}),
    ]


def test_a_job_that_is_nearly_full_is_riskier_than_one_with_room():
    assert chances([({}, 74)], {"batch": "8"}) < 0.4 < 0.99 < chances([({}, 20)], {"batch": "8"})


@pytest.mark.parametrize("peak", [True, 60])
def test_a_failure_rules_out_more_of_the_same_and_spares_the_flags_beside_it(peak):
    launches = [({}, peak), ({"batch": "4", "other0": "1"}, "oom")]
    larger, bystander, smaller = chances(launches, {"batch": "8"}, {"other0": "1"}, {"batch": "1"})
    assert larger < 0.3 and bystander == 1 and smaller == 1


def test_a_failure_that_the_batch_cannot_explain_is_blamed_on_the_other_flag():
    launches = [({}, 40), ({"batch": "4"}, 50), ({"batch": "4", "other0": "1"}, "oom")]
    batch, other = chances(launches, {"batch": "4"}, {"batch": "4", "other0": "1", "other1": "1"})
    assert batch == 1 and other < 0.4


@pytest.mark.parametrize("seed", range(3))
def test_a_recipe_that_runs_out_of_memory_is_launched_again_without_what_takes_it(seed):
    recipe = Prior("recipe", {"batch": "8", "recomputed": "0", "other0": "1"})
    luck = np.random.default_rng(seed)

    def job(probe, _):
        if probe.flags.get("batch") in ("4", "8") or "recomputed" in probe.flags:
            return replace(probe, outcome="oom")
        cost = (0.9 if "other0" in probe.flags else 1) * luck.normal(1, 0.002)
        return replace(probe, outcome="ok", cost=cost, gpu_memory_bytes=50 * GIB)

    study = simulate(replace(DOMAIN, priors=(recipe,)), job, 18, seed=seed)
    assert [probe.flags for probe in study.probes if probe.phase == "prior"] == [
        recipe.config,
        {"other0": "1"},
    ]
    assert (study.conclusion.verdict, study.conclusion.flags) == ("improved", {"other0": "1"})


def test_the_built_in_70b_job_finds_its_gain_with_no_launch_out_of_memory():
    job = memory_cliff.Llama70b(18, has_estimate=True, has_peaks=True, has_parts=True)
    least = min(int(value) for d in job.domain.dimensions if d.memory < 0 for value in d.values)
    assert not job.domain.allows({"trainer.micro_batch": "2", "trainer.recompute_layers": str(least)})
    assert "PYTORCH_CUDA_ALLOC_CONF.expandable_segments" in {d.name for d in job.domain.dimensions}
    for seed in range(2):
        row = memory_cliff.study(job, 18, seed)
        assert row["confirmed_gain"] > 8.5 and not row["out_of_memory"]
