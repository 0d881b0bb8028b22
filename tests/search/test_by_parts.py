"""The search on a job whose parts are timed. The job has three parts, with six flags for each."""

from dataclasses import replace

import numpy as np
import pytest
from simulation_study import simulate

from autotune.records.config import Dimension, Domain, Prior
from autotune.records.probe import Probe
from autotune.search import observations
from autotune.search.candidate import winner
from autotune.search.grid import Grid
from autotune.search.models.choice import surrogate_for
from autotune.search.models.parts.figures import modelled_parts

pytestmark = pytest.mark.slow
SHARES = {"gemm": 0.5, "attention": 0.2, "communication": 0.2}
DOMAIN = Domain(
    tuple(Dimension(f"{p}{i}", (None, "1"), None, acts_on=(p,)) for p in SHARES for i in range(6))
)


def job_with(effects, hidden=None, seed=0, timed=True):
    """`effects` gives what a flag adds to each part, and `hidden` what it adds to a part's timer alone."""
    rng = np.random.default_rng(seed)

    def added(table, flags, part):
        return sum((table or {}).get(flag, {}).get(part, 0) for flag in flags)

    def job(probe, _):
        times = {p: (s + added(effects, probe.flags, p)) * rng.lognormal(0, 0.002) for p, s in SHARES.items()}
        step = sum(times.values()) + 0.1 + added(effects, probe.flags, "untimed")
        parts = {part: time + added(hidden, probe.flags, part) for part, time in times.items()}
        parts = parts if timed and probe.phase != "confirm" else {}
        return replace(probe, outcome="ok", cost=step, step_time_s=step, parts=parts, duration_s=1.0)

    return job


@pytest.mark.parametrize("seed", range(3))
def test_a_small_gain_in_each_part_is_found_and_no_idle_flag_is_kept(seed):
    effects = {"gemm1": {"gemm": -0.02}, "attention4": {"attention": -0.015}}
    effects |= {"communication2": {"communication": -0.01}, "gemm3": {"gemm": 0.03}}
    end = simulate(DOMAIN, job_with(effects, seed=seed), 18, seed=seed).conclusion
    assert (end.verdict, set(end.flags)) == ("improved", {"gemm1", "attention4", "communication2"})


def cured_by_one_flag(seed, noise=0.1, noise_of_cause=0.01):
    """Returns a noisy job that `gemm1` makes four times as fast."""
    rng = np.random.default_rng(seed)

    def job(probe, _):
        parts = {part: 0.08 * rng.lognormal(0, noise) for part in SHARES}
        parts["gemm"] += 0.76 * rng.lognormal(0, noise_of_cause) * ("gemm1" not in probe.flags)
        step = sum(parts.values())
        parts = parts if probe.phase != "confirm" else {}
        return replace(probe, outcome="ok", cost=step, step_time_s=step, parts=parts, duration_s=1.0)

    return job


def test_a_large_gain_in_a_noisy_job_does_not_bring_idle_flags_with_it():
    ends = [simulate(DOMAIN, cured_by_one_flag(seed), 20, seed=seed).conclusion for seed in range(8)]
    assert all(end.verdict == "improved" and "gemm1" in end.flags for end in ends)
    assert sum(len(end.flags) - 1 for end in ends) <= len(ends) / 2


def test_a_large_gain_that_the_parts_take_for_noise_is_found_by_step_time():
    assert "gemm1" in simulate(DOMAIN, cured_by_one_flag(18, 0.25, 0.3), 20, seed=18).conclusion.flags


def test_a_noisy_job_has_every_value_tried():
    exact = job_with({})

    def job(probe, earlier):
        probe, luck = exact(probe, earlier), np.random.default_rng(probe.number).lognormal(0, 0.05)
        parts = {part: seconds * luck for part, seconds in probe.parts.items()}
        return replace(probe, cost=probe.cost * luck, step_time_s=probe.cost * luck, parts=parts)

    explored = [probe for probe in simulate(DOMAIN, job, 16).probes if probe.phase == "explore"]
    assert len({name for probe in explored for name in probe.flags}) == len(DOMAIN.dimensions)


def test_a_flag_that_slows_another_part_by_more_is_left_out():
    effects = {"communication0": {"communication": -0.03, "gemm": 0.05}, "attention1": {"attention": -0.02}}
    assert set(simulate(DOMAIN, job_with(effects), 18).conclusion.flags) == {"attention1"}


def test_a_timer_that_the_step_does_not_wait_for_wins_nothing():
    job = job_with({"gemm2": {"gemm": -0.02}}, hidden={"communication5": {"communication": -0.08}})
    assert set(simulate(DOMAIN, job, 18).conclusion.flags) == {"gemm2"}


@pytest.mark.parametrize("where", ["attention", "untimed"])
def test_a_flag_that_acts_where_it_was_not_declared_is_found(where):
    end = simulate(DOMAIN, job_with({"gemm4": {where: -0.03}}), 18).conclusion
    assert (end.verdict, set(end.flags)) == ("improved", {"gemm4"})


@pytest.mark.parametrize(("timed", "modelled"), [(True, list(SHARES)), (False, [])])
def test_parts_are_modelled_only_where_they_are_timed(timed, modelled):
    probes = simulate(DOMAIN, job_with({}, timed=timed), 4).probes
    assert sorted(modelled_parts(Grid(DOMAIN), observations.read(Grid(DOMAIN), probes))) == sorted(modelled)


def test_communication_that_computation_hides_wins_nothing_until_it_is_the_longer():
    plain = job_with(
        {"gemm2": {"gemm": -0.02}, "communication1": {"communication": -0.04}}
        | {"communication3": {"communication": 0.06}}
    )

    def job(probe, earlier):
        timers = plain(replace(probe, phase="explore"), earlier)
        step = timers.cost - min(timers.parts["communication"], 0.21)
        return replace(
            plain(probe, earlier),
            cost=step,
            step_time_s=step,
            parts=timers.parts if probe.phase != "confirm" else {},
        )

    assert set(simulate(DOMAIN, job, 18).conclusion.flags) == {"gemm2"}


def test_two_values_that_pay_only_together_are_kept_together():
    together = [
        ["gemm0", "gemm1", "attention0"],
        ["gemm0", "gemm1", "gemm2"],
        ["gemm0", "gemm1", "attention3"],
    ]
    apart = [[], [], ["gemm0", "gemm2"], ["gemm1", "attention0"], ["gemm0", "attention3"], ["gemm1"]]
    jobs = [job_with({})] * len(apart) + [job_with({"gemm0": {"gemm": -0.03}})] * len(together)
    probes = [
        job(Probe(number, "explore", dict.fromkeys(flags, "1")), [])
        for number, (job, flags) in enumerate(zip(jobs, apart + together, strict=True))
    ]
    grid = Grid(DOMAIN)
    assert set(grid.decode(winner(surrogate_for(grid, probes, thorough=True), 0.005))) == {"gemm0", "gemm1"}


def predicted_for_a_pair(advised, part):
    """Returns the log cost of two values that save 2% of the step together, and have run together once."""
    pair = ["gemm0", "gemm1"]
    recipes = [[*pair, "gemm2"], [*pair, "gemm3"], ["gemm2", "gemm3"]] if advised else []
    domain = replace(DOMAIN, priors=tuple(Prior("recipe", dict.fromkeys(flags, "1")) for flags in recipes))
    launches = [[], [], [*pair, "gemm2", "gemm3"], *([f"gemm{n}"] for n in range(4))]
    probes = [
        job_with({"gemm0": {part: -0.02 * (len(flags) > 1)}}, seed=number)(
            Probe(number, "explore", dict.fromkeys(flags, "1")), []
        )
        for number, flags in enumerate(launches)
    ]
    grid = Grid(domain)
    (predicted,) = surrogate_for(grid, probes, thorough=True).predicted(
        grid.nearest(dict.fromkeys(pair, "1"))[None]
    )
    return predicted


@pytest.mark.parametrize("advised", [True, False])
def test_one_launch_shows_a_pair_only_if_priors_set_its_values_together(advised):
    assert (predicted_for_a_pair(advised, "gemm") < -0.015) == advised


def test_a_pair_that_priors_set_gets_most_of_the_credit_on_a_part_that_it_does_not_declare():
    assert predicted_for_a_pair(True, "attention") < -0.01


def test_a_search_that_has_nothing_left_to_learn_ends_before_its_budget():
    study = simulate(DOMAIN, job_with({"gemm1": {"gemm": -0.1}}), 80)
    assert (study.conclusion.flags, len(study.probes) < 36) == ({"gemm1": "1"}, True)


def misread(errors):
    """Returns a job whose timers read too high and too low in turn, by the share that `errors` gives."""
    exact = job_with({})

    def job(probe, earlier):
        probe = exact(probe, earlier)
        sign = (-1) ** probe.number
        return replace(probe, parts={p: s * (1 + sign * errors.get(p, 0)) for p, s in probe.parts.items()})

    return job


@pytest.mark.parametrize(("noisy", "modelled"), [(["communication"], 3), (["gemm", "attention"], 0)])
def test_parts_are_set_aside_only_if_most_of_their_time_is_misread(noisy, modelled):
    probes = simulate(DOMAIN, misread(dict.fromkeys(noisy, 0.1)), 12).probes
    assert len(getattr(surrogate_for(Grid(DOMAIN), probes), "parts", ())) == modelled


def test_a_noisy_machine_is_not_taken_for_a_quiet_one_with_many_slow_launches():
    exact, probes = job_with({}), []
    for number, luck in enumerate([1.0, 1.35, 1.04, 1.12, 1.2, 0.98]):
        probe = exact(Probe(number, "explore", {f"gemm{number}": "1"} if number > 2 else {}), [])
        parts = {part: seconds * luck for part, seconds in probe.parts.items()}
        probes.append(replace(probe, cost=probe.cost * luck, step_time_s=probe.cost * luck, parts=parts))
    surrogate = surrogate_for(Grid(DOMAIN), probes)
    assert (surrogate.parts, surrogate.scatter > 0.04) == (list(SHARES), True)


def test_noisy_timers_do_not_make_the_step_look_noisy():
    probes = simulate(DOMAIN, misread({"communication": 0.3, "attention": 0.2}), 14).probes
    surrogate = surrogate_for(Grid(DOMAIN), probes)
    assert surrogate.scatter < 0.004  # the truth is 0.0011


def test_a_value_is_not_confirmed_if_its_every_launch_was_clearly_slower():
    """The parts put all the loss on `slow`, but no launch has shown `beside` to be harmless."""
    names = {"slow": "gemm", "beside": "norm", "fast": "attention"}
    grid = Grid(Domain(tuple(Dimension(n, (None, "1"), None, acts_on=(part,)) for n, part in names.items())))
    change = {"slow": 0.8, "beside": -0.05, "fast": -0.05}
    launches = [[], [], ["slow", "beside"], ["slow", "beside"], ["fast"], ["fast"]]
    probes = []
    for number, flags in enumerate(launches):
        parts = {part: 0.33 + change[name] * (name in flags) + 2e-4 * number for name, part in names.items()}
        step_s = sum(parts.values())
        probe = Probe(number, "explore" if flags else "baseline", dict.fromkeys(flags, "1"), "ok", step_s)
        probes.append(replace(probe, step_time_s=step_s, parts=parts))
    assert grid.decode(winner(surrogate_for(grid, probes, thorough=True), 0.005)) == {"fast": "1"}
    # The parts leave it open whether it helps, so the next launch is to show that without `slow`.
    proposal = surrogate_for(grid, probes).propose(np.random.default_rng(0), 5, 20)
    assert grid.decode(proposal.row).keys() & {"beside", "slow"} == {"beside"}
