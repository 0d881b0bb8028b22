import json
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.preset_values import texts

from autotune.probe.frameworks import prepare
from autotune.shell.assignments import read_assignments
from autotune.shell.commands import calls_in
from autotune.shell.placeholders import doubt_about_args, with_args

JOB = shlex.join([sys.executable, "-IS", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"])


def received(command, args):
    return json.loads(subprocess.check_output(with_args(command, args), stdin=subprocess.DEVNULL))


@pytest.mark.parametrize(
    "shell",
    [
        "bash -c",
        "bash -e -c",
        "bash -euo pipefail -c",
        "bash -o errexit -O extglob +x -c",
        "bash -ce",
        "bash -Ec",
        "bash -c -e --",
        "bash -co pipefail",
        "bash --noprofile --rcfile /dev/null -c",
        "env X=1 /bin/sh -eu -c",
        "flock /dev/null -c",
        """sh -c 'exec "$@"' sh bash -e -c""",
    ],
)
def test_every_reader_finds_the_script(shell):
    command = [*shlex.split(shell), f"A=1 {JOB} own"]
    assert received(command, ["--x", "a b"]) == ["own", "--x", "a b"]
    assert doubt_about_args(command) is None
    assert "A" in [found.name for found in read_assignments(shlex.join(command), "job.sh")]


@pytest.mark.parametrize(
    "script",
    [
        "cd /; JOB",
        "set -e\nJOB # a comment\n",
        "JOB 2>&1 | tee /dev/null",
        "JOB && echo done >&2",
        "if true; then (exec JOB); fi",
        "JOB & wait",
        "JOB <<END\nother words\nEND",
        "N=$(date); JOB;",
    ],
)
def test_arguments_go_to_the_one_job_of_a_script(script):
    command = ["bash", "-c", script.replace("JOB", JOB)]
    assert (received(command, ["--x"]), doubt_about_args(command)) == (["--x"], None)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(texts, min_size=1, max_size=3), st.integers(0, 3))
def test_any_arguments_pass_through_nested_shells(args, depth):
    command = shlex.split(JOB)
    for _ in range(depth):
        command = ["bash", "-e", "-c", shlex.join(command)]
    assert received(command, args) == args


@pytest.mark.parametrize(
    ("line", "doubt"),
    [
        ("bash -c 'python a.py; python b.py; upload'", "only to `python b.py`"),
        ("""bash -c 'srun bash -c "python $SCRIPT"'""", "inside the quoted script"),
        ("bash -c ''", "inside the quoted script"),
    ],
)
def test_an_unsure_place_is_named(line, doubt):
    assert doubt in doubt_about_args(shlex.split(line))
    assert doubt in " ".join(prepare(shlex.split(line), None).notes)
    assert doubt_about_args([*shlex.split(line), "{args}"]) is None


def test_a_script_file_must_read_its_arguments(tmp_path):
    script = tmp_path / "job.sh"
    script.write_text("python train.py\n")
    assert "does not read its arguments" in doubt_about_args(["bash", str(script)])
    script.write_text('python train.py "$@"\n')
    assert doubt_about_args(["bash", str(script)]) is None


def test_a_script_that_is_edited_keeps_its_expansions():
    (call,) = calls_in(["bash", "-c", "train --tp ${TP:-4} >log --name a\xa0b"])
    call.set("--seed", "0")
    assert call.sizes({"tp": "--tp"}) == {}
    assert call.command()[2] == "train --tp ${TP:-4} --name a\xa0b --seed 0 >log"
