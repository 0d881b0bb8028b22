"""How long a launch is expected to take, which decides how many a budget of time allows."""

import pytest

from autotune.records.probe import Probe
from autotune.records.study import Request, TimingPlan
from autotune.tuning.budget import next_seconds, probe_seconds

PLAN = TimingPlan("hook", steps=40)


def ran(number, steps, startup_s=100.0):
    return Probe(
        number, "explore", {}, "ok", startup_s=startup_s, steps_s=(1.0,) * steps, duration_s=startup_s + steps
    )


def test_launches_that_stopped_early_do_not_make_a_confirmation_seem_short():
    probes = [ran(0, 100), *(ran(number, 20) for number in range(1, 6))]
    assert probe_seconds(probes, Request(), PLAN, full=False) == pytest.approx(1.05 * 140)


@pytest.mark.parametrize(("confirming", "seconds"), [(0, 136.5), (1, 120), (3, 120), (4, 136.5)])
def test_caution_does_not_keep_a_confirmation_from_its_least_pairs(confirming, seconds):
    assert next_seconds([140, 100, 120, 110, 130], confirming) == pytest.approx(seconds)
