"""Parts through the whole path. Planted causes keep their share on a machine of any speed."""

import json
import sys

import pytest
from support.searches import preset, probes

pytestmark = pytest.mark.slow

TRAINER = """
import itertools, sys, time, torch

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 1000
    def __getitem__(self, index):
        time.sleep(0.1 + 3 * (time.monotonic() - self.left if index > 1 else 0))
        self.left = time.monotonic()
        return torch.ones(8)

model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
if "own" in sys.argv:
    torch.profiler.profile().start()
for batch in itertools.islice(torch.utils.data.DataLoader(Slow()), 14):
    model(batch).sum().backward()
    optimizer.step()
"""
PRINTER = """
import os, time
attention = 171 if "FLAG_FAST" in os.environ else 212
for step in range(30):
    print(f"attention: {attention} step_time={(attention + 300) / 1000}")
"""


def checked(cli, tmp_path, *options, own=()):
    (tmp_path / "train.py").write_text(TRAINER)
    done = cli("check", "--json", *options, "--", sys.executable, "train.py", *own)
    return json.loads(done.stdout), done.stderr


def test_check_names_a_slow_loader_and_profiles_a_short_job_in_a_second_launch(cli, tmp_path):
    found, notes = checked(cli, tmp_path)
    assert notes.count(" baseline ok ") == 2
    parts = found["parts"]
    assert parts["data"] > 0.5 and parts["gemm"] > 0 == parts["attention"]
    assert sum(parts.values()) == pytest.approx(1) and found["step_time_s"] > 0.1
    assert any("waiting for data" in finding for finding in found["findings"])


def test_a_job_with_its_own_profiler_keeps_it_and_gets_one_note(cli, tmp_path):
    found, notes = checked(cli, tmp_path, "--steps", 6, own=["own"])
    assert set(found["parts"]) == {"data", "gc", "allocator"} and notes.count("profiler of its own") == 1


def test_the_result_the_preset_and_the_report_say_where_the_gain_came_from(search, tmp_path):
    (tmp_path / "train.py").write_text(PRINTER)
    space = r"""{parts: {attn: 'attention: (?P<ms>\d+)'}, flags: {FLAG_FAST: {values: [1], acts_on: attn}}}"""
    done = search(space, [sys.executable, "train.py"], "--probes", 12)
    written = [(tmp_path / "study" / name).read_text() for name in ("preset.yaml", "report.html")]
    assert all("attn 212 ms to 171 ms" in text for text in (done.stdout, *written))
    assert preset(tmp_path)["evidence"]["parts"] == {"attn": [0.212, 0.171], "rest": [0.3, 0.3]}
    assert written[1].count('class="stacked"') == 2 and "width: 33.40%" in written[1]


def test_a_search_whose_flags_cannot_give_the_gain_spends_no_more(search, tmp_path):
    (tmp_path / "train.py").write_text(
        "import time, autotune\nsteps = 0\ntime.perf_counter = lambda: 0.02 * steps\n"  # so gc takes no time
        "while True:\n    steps += 1\n    time.sleep(0.005)\n    autotune.step()"
    )
    options = ["--probes", 20, "--steps", 110, "--min-gain", "20%"]
    done = search("include: [gc]", [sys.executable, "train.py"], *options, regex=None)
    assert len(probes(tmp_path)) == 1 and preset(tmp_path)["verdict"] == "no_gain"
    assert "too small to give the 20%" in done.stdout and "can gain at most" in done.stderr
