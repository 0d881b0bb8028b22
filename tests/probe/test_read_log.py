import gzip
import json
import random
import shlex

import pytest

from autotune.errors import InputError
from autotune.probe.readers.summary import describe, read_file

STEPS = "".join(
    f"iteration {step}/ 9 | elapsed time per iteration (ms): {ms} | lm loss: 2.5 | grad norm: 1.0 |\n"
    for step, ms in ((1, 900.1), (2, 250.0))
)


@pytest.fixture
def read(tmp_path):
    def read_data(data, pattern=None):
        (tmp_path / "job.log").write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_file(tmp_path / "job.log", pattern)

    return read_data


def test_the_command(cli, tmp_path):
    (tmp_path / "job.log").write_text(f"Step Time : 0.90s GPU utilization: 1\n{STEPS}CUDA out of memory.")
    shown = json.loads(cli("read-log", "job.log", "--json").stdout)
    assert shown == {
        "format": "megatron-bridge",
        "unit": "seconds",
        "values": [0.9001, 0.25],
        "failure": "oom",
    }
    assert "2 (steps 1 to 2)" in cli("read-log", "job.log").stdout
    assert "No such file" in cli("read-log", "other.log", code=2).stderr


def test_junk_has_no_format(cli, tmp_path):
    (tmp_path / "junk").write_bytes(random.Random(0).randbytes(300_000))
    done = cli("read-log", "junk", "--json")
    assert json.loads(done.stdout) == {"format": None, "unit": None, "values": [], "failure": None}
    assert "--step-regex" in done.stderr


@pytest.mark.parametrize(
    "data",
    [
        STEPS.replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(STEPS.encode()),
        STEPS.replace(" ", "\xa0"),
        b"\0\xff" * 99_999 + STEPS.encode(),
    ],
    ids=["windows", "gzip", "from a web page", "after junk"],
)
def test_however_it_was_saved(read, data):
    assert list(read(data).records.values) == [0.9001, 0.25]


def test_a_cut_archive_is_bad_input(read):
    with pytest.raises(InputError, match="Cannot read"):
        read(gzip.compress(STEPS.encode())[:-12])


def test_divergence(read):
    assert read(STEPS.replace("2.5", "nan", 1)).failure.outcome == "diverged"
    assert read(STEPS.replace("1.0", "inf")).failure.cause.endswith("at step 1")
    assert read(STEPS.replace("1.0", "inf", 1)).failure is None


def test_the_training_bar_is_the_longest(read):
    bars = "100%|█| 3/3 [00:01<00:00,  2.00it/s]\n 50%|█| 1/2 [00:09<00:09,  9.00s/it]\n"
    assert list(read(bars).records.values) == [9]
    assert read(bars + "0/10, RunningAvgSamplesPerSec=1.0, CurrSamplesPerSec=2.0").format == "deepspeed"


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        ("step {n} loss 2.5 took {s}s", 0.25),
        ("10:00:0{n} iter={n} loss=2.5 stepTime={s}.", 0.25),
        ('{{"step": {n}, "step_time_ms": {ms}}}', 0.25),
        ("{n}/50 - 2s - {ms}ms/step - 900 tok/s", 0.25),
        ("step {n} | data_time 0.01 | avg_step_time 9.0 | batch_time {s}", 0.25),
        ("step {n} loss 3 sec/iter {s}", 0.25),
        ("step {n}: time={total}s, tokens/sec: 1,000", 0.001),
        ("step {n} elapsed: {total}s eta: 400s", None),
        ("step {n} step time: 1.5 min", None),
        ("step {n} step time 1m 3s", None),
        ("step {n} took {mixed}", None),
    ],
)
def test_a_proposed_pattern_reads_the_steps_and_nothing_else(read, line, seconds):
    steps = [
        line.format(n=n, s=0.25, ms=250.0, total=90 + n / 4, mixed=("950ms", "1.2s")[n % 2])
        for n in range(1, 7)
    ]
    text = "\n".join([*steps, f"eval {line.format(n=9, s=9, ms=9, total=99, mixed='9s')}"])
    proposal = read(text).proposal
    if seconds is None:
        assert proposal is None
        return
    log = read(text, proposal.pattern)
    assert list(log.records.values) == [seconds if log.unit == "seconds" else 1 / seconds] * 6


def test_the_command_prints_a_proposal_that_a_shell_can_take(cli, tmp_path):
    (tmp_path / "job.log").write_text("".join(f"step {n} took 0.5 s\n" for n in range(4)))
    done = cli("read-log", "job.log", "--json")
    words = shlex.split(done.stderr)
    assert words[words.index("--step-regex") + 1] == json.loads(done.stdout)["step_regex"]
    assert "steps of about 500 ms" in done.stderr


def test_a_quoted_line_shows_no_secret(read):
    assert "hunter2" not in describe(read("x.py: error: unrecognized arguments: --hf-token hunter2"))
