"""The search of a job that has a small copy. The job has three parts, with six flags for each."""

from dataclasses import replace

import numpy as np
import pytest
from simulation_study import simulate

from autotune.evidence.carry_over import CarryOver
from autotune.records.config import Dimension, Domain, Prior
from autotune.records.history import launches_spent
from autotune.records.probe import TWIN_OF, Probe
from autotune.search.goal import Goal
from autotune.search.planner import Planner

SHARES = {"gemm": 0.5, "attention": 0.2, "communication": 0.2}
FLAGS = [
    Dimension(f"{p}{i}", (None, "1"), None, acts_on=(p,), is_screened=i < 5) for p in SHARES for i in range(6)
]
DOMAIN = Domain(tuple(FLAGS), has_copy=True)
HARMS = {"gemm3": 0.04, "attention2": 0.03, "communication0": 0.05, "communication4": 0.02}
GAINS = {"gemm1": -0.03, "attention4": -0.02, "communication5": -0.02}


def job_with(real, copy, cost=0.2, timed=True, crashes=False):
    def job(probe, _):
        rng, on_copy = np.random.default_rng(probe.number), probe.phase == "screen"
        if on_copy and crashes:
            return replace(probe, outcome="crashed", duration_s=10.0)
        effects, step_s = (copy, 0.1) if on_copy else (real, 1.0)
        added = {p: sum(effects.get(flag, 0) for flag in probe.flags if flag.startswith(p)) for p in SHARES}
        parts = {p: step_s * (share + added[p]) * rng.lognormal(0, 0.002) for p, share in SHARES.items()}
        step = sum(parts.values()) + 0.1 * step_s
        parts = parts if timed and probe.phase != "confirm" else {}
        duration_s = 100.0 * (cost if on_copy else 1)
        return replace(probe, outcome="ok", cost=step, step_time_s=step, parts=parts, duration_s=duration_s)

    return job


def screens(study):
    return [probe for probe in study.probes if probe.phase == "screen"]


@pytest.fixture(scope="module")
def faithful():
    """The copy also shows a large gain from `attention0`, which the job lacks."""
    return simulate(DOMAIN, job_with(HARMS | GAINS, HARMS | GAINS | {"attention0": -0.04}), 16)


def test_the_answer_has_the_real_gains_and_none_that_only_the_copy_shows(faithful):
    end = faithful.conclusion
    assert (end.verdict, end.flags.keys()) == ("improved", GAINS.keys())
    assert end.speedup.estimate == pytest.approx(1 / 0.93, abs=0.005)


def test_a_launch_of_the_copy_counts_for_what_it_costs(faithful):
    assert len(screens(faithful)) >= 10
    assert launches_spent(faithful.probes) <= 16 < len(faithful.probes)
    assert faithful.slot_s <= 1600


def test_a_flag_that_depends_on_depth_never_runs_on_the_copy(faithful):
    assert not any(name.endswith("5") for probe in screens(faithful) for name in probe.flags)


def test_the_agreement_is_learnt_from_launches_of_both(faithful):
    check = CarryOver(faithful.probes)
    assert check.twins and check.trust > 0.9
    assert screens(faithful)[1].twin is not None, "the copy explores only once it has been checked"
    assert (check.cost, check.scale) == (0.2, pytest.approx(1, abs=0.25))


def test_one_launch_of_both_does_not_prove_the_copy():
    job, flags = job_with(HARMS | GAINS, HARMS | GAINS), dict.fromkeys(["gemm3", "attention4"], "1")
    launches = [Probe(0, "baseline", {}), Probe(1, "screen", {}), Probe(2, "explore", flags)]
    launches.append(Probe(3, "screen", flags, label=f"{TWIN_OF}2"))
    assert 0.9 < CarryOver([job(probe, []) for probe in launches]).trust < 0.95


def test_a_resumed_study_goes_on_alike(faithful):
    for probe in faithful.probes[2:18:5]:
        before = faithful.probes[: probe.number]
        launch = Planner.of(DOMAIN, Goal(), before).next_launch("slot0", 1, 16 - launches_spent(before))
        assert (launch.phase, launch.flags) == (probe.phase, probe.flags)


def test_a_copy_that_misleads_is_given_up():
    other = {"gemm0": -0.04, "gemm2": 0.03, "attention1": -0.03, "attention4": 0.04, "communication2": -0.05}
    study = simulate(DOMAIN, job_with(HARMS | GAINS, other), 20)
    assert CarryOver(study.probes).disagrees and len(screens(study)) <= 6
    assert study.conclusion.flags.keys() == GAINS.keys()


@pytest.mark.parametrize("fault", [{"cost": 0.6}, {"crashes": True}])
def test_a_copy_that_saves_little_or_fails_is_launched_once(fault):
    study = simulate(DOMAIN, job_with(GAINS, GAINS, timed=False, **fault), 16)
    assert [probe.flags for probe in screens(study)] == [{}]


def test_screening_confirms_a_large_gain_sooner_and_ends_when_the_race_begins():
    job = job_with(HARMS | {"gemm1": -0.3}, HARMS | {"gemm1": -0.3})
    study, without = (simulate(replace(DOMAIN, has_copy=has), job, 40) for has in (True, False))
    assert study.conclusion.flags == without.conclusion.flags == {"gemm1": "1"}
    assert study.slot_s < 0.8 * without.slot_s
    assert screens(study)[-1].number < next(p.number for p in study.probes if p.phase in ("race", "simplify"))


def test_a_gain_on_the_copy_alone_is_no_win():
    assert simulate(DOMAIN, job_with(HARMS, HARMS | GAINS), 14).conclusion.verdict != "improved"


def test_without_parts_the_best_of_the_copy_is_tried_on_the_job():
    effects = HARMS | {"gemm1": -0.2}
    study = simulate(DOMAIN, job_with(effects, effects, timed=False), 20)
    assert any(p.label == "the best on the small copy" and "gemm1" in p.flags for p in study.probes)
    assert "gemm1" in study.conclusion.flags


@pytest.mark.parametrize(
    ("domain", "budget"),
    [
        (DOMAIN, 10),
        (replace(DOMAIN, dimensions=DOMAIN.dimensions[:4]), 16),
    ],
)
def test_no_launch_is_spent_on_a_copy_that_could_not_pay(domain, budget):
    assert not screens(simulate(domain, job_with(GAINS, GAINS, timed=False), budget))


@pytest.mark.parametrize(("cost", "goes_on"), [(0.3, False), (0.05, True)])
def test_beside_priors_that_name_many_values_only_a_very_cheap_copy_is_used(cost, goes_on):
    domain = replace(DOMAIN, priors=(Prior("expert", dict.fromkeys(HARMS | GAINS, "1")),))
    assert (len(screens(simulate(domain, job_with(GAINS, GAINS, cost, timed=False), 16))) > 1) == goes_on


@pytest.mark.slow
def test_several_slots_screen_at_once_with_different_flags():
    study = simulate(DOMAIN, job_with(HARMS | GAINS, HARMS | GAINS), 28, slots=3)
    tried = [probe for probe in screens(study) if probe.flags]
    assert len({probe.slot for probe in tried}) > 1
    assert len({frozenset(probe.flags) for probe in tried}) == len(tried)
    assert (study.conclusion.flags.keys(), launches_spent(study.probes) <= 28) == (GAINS.keys(), True)
