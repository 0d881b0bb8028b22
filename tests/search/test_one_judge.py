"""What a conclusion may claim, and which launches it needs."""

import math
import random
from dataclasses import replace

import pytest
import verdicts
from simulation_family import KINDS
from simulation_job import TrainingJob
from simulation_study import simulate, timed

from autotune.evidence.admission import admissible
from autotune.records.config import Dimension, Domain
from autotune.records.history import speedup
from autotune.records.probe import Probe
from autotune.records.study import Request


def drifting(slope, seed):
    def job(probe, _):
        luck = random.Random(f"{seed}/{probe.number}").gauss(0, 0.003) + slope * probe.number
        return replace(
            probe, outcome="ok", cost=math.exp(luck) / (1.05 if "A" in probe.flags else 1), duration_s=1
        )

    return job


@pytest.mark.slow
def test_a_gain_is_confirmed_alone_on_a_machine_that_drifts():
    jobs = (drifting(0.006 * (-1) ** seed, seed) for seed in range(12))
    ends = [simulate(verdicts.domain_of(9), job, 30, seed=seed).conclusion for seed, job in enumerate(jobs)]
    assert all(end.verdict == "improved" and "A" in end.flags for end in ends)
    assert sum(end.flags == {"A": "1"} for end in ends) >= 10


@pytest.mark.parametrize("late", [[12], range(8, 20)], ids=["a slow baseline", "a lasting step"])
def test_what_is_no_steady_drift_is_not_taken_out(late):
    luck = random.Random(0)
    costs = [luck.gauss(1, 0.003) * (1.1 if number in late else 1) for number in range(20)]
    probes = [Probe(n, "explore", {"A": "1"} if n % 3 else {}, "ok", cost) for n, cost in enumerate(costs)]
    assert admissible(probes, None) == probes


def test_values_that_are_several_times_slower_are_launched_once_and_the_search_ends():
    luck, slowness = random.Random(0), {"tp": 5.5, "pp": 2.2}
    job = timed(lambda flags: math.prod(slowness[name] for name in flags) * luck.gauss(1, 0.02))
    domain = Domain(tuple(Dimension(name, ("1", "2"), "1") for name in slowness), allows=lambda c: len(c) < 2)
    study = simulate(domain, job, 10)
    assert sorted(name for probe in study.probes for name in probe.flags) == ["pp", "tp"]
    assert len(study.probes) <= 5
    assert (study.conclusion.verdict, study.conclusion.probes_to_settle) == ("no_gain", None)


def test_no_more_probes_are_advised_for_a_candidate_that_lost_its_lead():
    ends = [verdicts.study("normal", 0, 0.02, 12, seed, 0).conclusion for seed in range(60)]
    lost = [end for end in ends if end.verdict == "unconfirmed" and end.speedup and not end.flags]
    assert lost and not any(end.probes_to_settle for end in lost if "cannot tell" in end.reason)


@pytest.mark.slow
def test_the_effects_that_are_shown_add_up_to_the_confirmed_gain():
    jobs = [TrainingJob(KINDS[kind], seed) for seed in range(3) for kind in ("70b-noisy", "70b-untimed")]
    shown = [end for job in jobs if (end := simulate(job.domain, job, 20).conclusion).effects and end.speedup]
    assert any(len(end.effects) > 1 for end in shown)
    for end in shown:
        assert math.prod(effect.ratio.estimate for effect in end.effects) == pytest.approx(
            end.speedup.estimate
        )


def test_a_probes_speed_up_does_not_change_with_later_baselines():
    costs = [({}, 1.0), ({"A": "1"}, 0.5), ({}, 0.6), ({}, 0.6)]
    probes = [Probe(number, "explore", flags, "ok", cost) for number, (flags, cost) in enumerate(costs)]
    assert speedup(probes[1], probes[:2], Request()) == speedup(probes[1], probes, Request()) == 2
