import json
from pathlib import Path

import pytest
from support.searches import REGEX, job

import autotune


def planned(said, *words):
    plan = json.loads(said("search", "--dry-run", "--json", *words))
    return (
        {flag["name"]: flag["values"] for flag in plan["flags"]},
        plan["tried_first"],
        " ".join(plan["notes"]),
    )


@pytest.mark.slow
def test_a_warm_start_tries_the_winner_that_the_space_lacks_and_nothing_that_crashed(said):
    command = job(speed={"FLAG_A=1": 0.8}, fail={"--mode=bad": "broken"}, steps=8)
    first = [{"name": name, "set": {name: value}} for name, value in (("mode", "bad"), ("FLAG_A", 1))]
    mode = {"arg": "--mode={value}", "values": ["bad"]}
    Path("old.yaml").write_text(json.dumps({"flags": {"FLAG_A": [1], "mode": mode}, "priors": first}))
    options = {"step_regex": REGEX, "probes": 12}
    assert autotune.tune(command, study="old", spaces=["old.yaml"], **options).flags == {"FLAG_A": "1"}

    Path("new.yaml").write_text(json.dumps({"flags": {"renamed": mode | {"values": ["bad", "good"]}}}))
    flags, first, notes = planned(said, "--space", "new.yaml", "--warm-start", "old", "--", *command)
    assert flags == {"renamed": [None, "good"], "FLAG_A": [None, "1"]}
    assert first == [{"name": "warm start from old", "settings": {"FLAG_A": "1"}}]
    assert "renamed=bad is not tried, since it failed in old (crashed)" in notes
    assert planned(said, "--warm-start", "old", "--", *command)[1][0] == first[0]

    options |= {"spaces": ["new.yaml"], "warm_start": ["old"], "probes": 6}
    autotune.tune(command, study="new", **options)
    Path("old").rename("gone")
    Path("new.yaml").write_text(Path("new.yaml").read_text() + "\n# the same flags\n")
    autotune.tune(command, study="new", **options)
    tried = [probe for probe in autotune.load_probes("new") if probe.flags]
    assert tried[0].flags == {"FLAG_A": "1"} and {probe.outcome for probe in tried} <= {"ok", "pruned"}


def test_each_line_of_a_bare_preset_becomes_a_flag_or_is_named(said):
    Path("c.yaml").write_text("a: {b: 1}\n")
    Path("train.py").write_text("SIZE = 2\n")
    Path("space.yaml").write_text("flags: {FLAG_A: [2]}\n")
    preset = {
        "env": {"FLAG_A": 7, "MY_OWN": "x y", "NCCL_MIN_CTAS": 16},
        "args": ["--n", 4, "x.y=2", "--fast"],
        "remove_args": ["--slow"],
        "python": {"gc_threshold": 12345},
        "files": {"c.yaml": {"a.b": 2}, "train.py": {"SIZE": 32}, "missing.yaml": {"k": 1}},
    }
    Path("p.yaml").write_text(json.dumps({"format": 3} | preset))
    command = ("--", "python", "train.py", "c.yaml", "--slow")
    flags, (first, *_), notes = planned(said, "--space", "space.yaml", "--warm-start", "p.yaml", *command)
    assert flags["FLAG_A"] == [None, "2", "7"]
    assert first["settings"] == {
        "FLAG_A": "7",
        "MY_OWN": "x y",
        "n": "4",
        "x.y": "2",
        "fast": "true",
        "slow": None,
        "python.gc_threshold": "12345",
        "c.yaml:a.b": "2",
        "train.py:SIZE": "32",
    }
    assert "goes without NCCL_MIN_CTAS=16: " in notes and "goes without missing.yaml:k=1" in notes
