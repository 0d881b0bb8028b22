"""Outcomes from recorded events, with no process.

`recordings.json.gz` holds studies of stand-in jobs: the setup and, for each probe, its events, why the loop
stopped it, and the probe as it was stored. It pins what those events mean, so it is never recorded again.
"""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from pydantic import TypeAdapter

from autotune.flags.load import load_space
from autotune.measure.calibration import after_long_launch
from autotune.measure.outcome import Case, judge
from autotune.records.config import Settings
from autotune.records.launch import Event, Slot
from autotune.records.probe import Probe, Role
from autotune.records.small_copy import SmallCopy
from autotune.records.study import Setup
from autotune.tuning.probe_spec import plan_run
from autotune.tuning.setup import narrow_for

STUDIES = json.loads(gzip.decompress(Path(__file__).with_name("recordings.json.gz").read_bytes()))


def replay(name, folder):
    """Yields each probe's case, and the probe as it was stored."""
    study = STUDIES[name]
    (folder / "space.yaml").write_text(yaml.safe_dump({"flags": study["setup"]["space"]}))
    space, probes = load_space([str(folder / "space.yaml")]), []
    setup = replace(TypeAdapter(Setup).validate_python(study["setup"]), calibration=None)
    for recorded in study["probes"]:
        stored = TypeAdapter(Probe).validate_python(recorded["stored"])
        planned = ("number", "phase", "flags", "slot", "nodes", "round", "pair", "label", "log", "started_at")
        probe = Probe(**{field: getattr(stored, field) for field in planned})
        run = plan_run(
            probe, Slot(probe.slot, probe.nodes), space, setup, narrow_for(setup, space).domain, probes
        )
        for kind, data in recorded["events"]:
            run.readings.feed(Event(probe.number, 0, kind, data))
        run.stop = "slower" if recorded["stop"] == "lost" else recorded["stop"]  # its name in the recordings
        run.elapsed_s = stored.duration_s
        case = Case(run, setup, [*probes, probe], has_other_slots=False)
        yield case, stored
        probes.append(stored)
        if stored.outcome == "ok":
            setup = replace(
                setup,
                calibration=after_long_launch(run, stored, case.calibration, probes) or case.calibration,
            )


@pytest.mark.parametrize("name", STUDIES)
def test_recorded_events_give_the_probes_that_were_stored(tmp_path, name):
    for case, stored in replay(name, tmp_path):
        probe, _ = judge(case)
        if stored.outcome in ("invalid", "interrupted"):  # some of these were stored without their figures
            reason, _, proposal = probe.reason.partition(" --step-regex '")  # the recordings lack that
            assert (probe.outcome, reason, probe.cost) == (stored.outcome, stored.reason, None)
            assert proposal.endswith("would read steps of about 998 ms.") == (name == "no match")
        else:
            reason = probe.reason.partition("; its last line: ")[0]  # the recordings lack that, and the pace
            assert replace(probe, clock_s=stored.clock_s, reason=reason, pace_s=None) == stored
    if calibration := STUDIES[name]["setup"]["survey"]:
        assert TypeAdapter(type(case.calibration)).validate_python(calibration) == replace(
            case.calibration, ending=None
        )


def last_case(name, folder):
    return list(replay(name, folder))[-1][0]


def test_a_slot_with_another_stack_is_set_aside_where_there_are_others(tmp_path):
    probe, ruling = judge(replace(last_case("other stack", tmp_path), has_other_slots=True))
    assert probe.outcome == "node_failed" and "torch was 2.0 and is now 2.1" in ruling.slot_fault


def test_a_baseline_that_fails_on_one_slot_blames_the_slot(tmp_path):
    elsewhere = Probe(0, "baseline", {}, "ok", slot="other")
    case = replace(last_case("failed baseline", tmp_path), probes=[elsewhere])
    assert judge(case)[0].outcome == "oom"
    probe, ruling = judge(replace(case, has_other_slots=True))
    assert probe.outcome == "node_failed" and "out of memory" in ruling.slot_fault


@pytest.mark.parametrize(("name", "outcome"), [("piped", "interrupted"), ("gain", "ok")])
def test_while_the_search_stops_a_failure_blames_no_flag_and_a_result_is_kept(tmp_path, name, outcome):
    assert judge(replace(last_case(name, tmp_path), stopping=True))[0].outcome == outcome


@pytest.mark.parametrize(("reported", "outcome"), [("4", "ok"), ("80", "invalid")])
def test_a_copy_whose_ranks_report_another_depth_did_not_shrink(tmp_path, reported, outcome):
    case, _ = next(replay("gc", tmp_path))
    case.run.probe = replace(case.run.probe, phase="screen")
    case.run.readings.ranks[0].stack["facts"]["layers"] = reported
    setup = replace(case.setup, small_copy=SmallCopy("4 of 80 layers", Settings(), layers=4))
    probe, ruling = judge(replace(case, setup=setup))
    assert (probe.outcome, ruling.fatal, "report 80" in probe.reason) == (outcome, *[outcome != "ok"] * 2)


def test_roles_are_read_from_what_format_1_stores(tmp_path):
    roles = [stored.role for _, stored in replay("probe args", tmp_path)]
    assert roles[:2] == [Role.CALIBRATION, Role.REAL_COMMAND] and set(roles[2:]) == {
        Role.BASELINE,
        Role.CANDIDATE,
    }
    assert Probe(9, "baseline", {}, label="does the baseline still run?").role is Role.RECHECK


def test_a_hook_record_of_an_unknown_kind_is_skipped(tmp_path):
    case = last_case("gc", tmp_path)
    before = judge(replace(case))
    case.run.readings.feed(Event(1, 0, "report", {"kind": "of a later release", "process": "1"}))
    assert judge(case) == before
