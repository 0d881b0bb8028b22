"""Whole searches for a layout, on a stand-in with made-up times."""

import sys
from pathlib import Path

import pytest
from support.searches import preset, probes

from autotune.presets.load import load_preset
from autotune.study.store import Study

SCRIPT = Path(__file__).parents[1] / "support" / "layout_job.py"
MODEL = (
    "--num-layers 24 --hidden-size 2048 --ffn-hidden-size 8192 --num-attention-heads 16 --vocab-size 32000"
)
BATCH = "--seq-length 4096 --global-batch-size 64 --train-iters 20"
LAYOUTS = """flags:
  tp: {{arg: "--tensor-model-parallel-size {{value}}", values: {}}}
  mbs: {{arg: "--micro-batch-size {{value}}", values: {}}}
"""


def job(tp, micro_batch):
    layout = f"--tensor-model-parallel-size {tp} --micro-batch-size {micro_batch}"
    return ["--", sys.executable, SCRIPT, *f"{MODEL} {BATCH} {layout}".split()]


def said(done):
    return " ".join(done.stdout.split())


def test_a_layout_and_a_flag_are_found_shown_verified_and_held_to_their_size(cli, tmp_path):
    (tmp_path / "space.yaml").write_text(LAYOUTS.format([2, 8], [1, 2, 4]) + "  FLAG_FAST: [1]")
    (tmp_path / "stack.yaml").write_text("{gpu: H100, gpus_per_node: 8}")
    options = ["--study", "study", "--space", "space.yaml", "--stack", "stack.yaml", "--probes", 14]
    closing = said(cli("search", *options, *job(8, 1)))
    found = load_preset(tmp_path / "study")
    assert (found.verdict, found.flags) == ("improved", {"tp": "2", "mbs": "2", "FLAG_FAST": "1"})
    assert found.requires == {"ranks": 8, "global_batch": 64}
    assert "The layout is TP2 DP4, micro-batch 2, in place of TP8, micro-batch 1." in closing
    assert "each one's share" not in closing

    weights = 24 * (4 * 2048**2 + 2 * 2048 * 8192) + 2048 * 32000
    flops = 64 * 4096 * (6 * weights + 6 * 24 * 4096 * 2048)
    assert found.evidence.mfu == pytest.approx([flops / (8 * 989e12 * s) for s in (3.2, 1.9)], rel=0.01)
    before, after = (f"{share:.1%}" for share in found.evidence.mfu)
    assert f"MFU {before} -> {after}" in closing
    page = (tmp_path / "study" / "report.html").read_text()
    assert f"{before} \N{RIGHTWARDS ARROW} {after}" in page and "TP2 DP4, micro-batch 2: " in page

    assert cli("run", "study", "--", "echo", *job(8, 1)[1:]).stdout.endswith("--micro-batch-size 2\n")
    refused = cli("run", "study", "--", "torchrun", "--nproc-per-node", 4, SCRIPT, code=2).stderr
    assert "for 8 GPUs, and this job has 4 GPUs" in " ".join(refused.split())

    (tmp_path / "stack.yaml").unlink()
    verified = cli("verify", "study", "--probes", 5)
    assert "8 x H100" in verified.stderr and "MFU" in verified.stdout and "share" not in verified.stdout


def test_a_job_with_the_best_layout_learns_how_many_were_launched_until_all_are(cli, tmp_path):
    (tmp_path / "space.yaml").write_text(LAYOUTS.format([2, 8], [2, 4, 8]))
    options = ["--study", "study", "--space", "space.yaml", "--stack", "8xh100", "--probes", 4]
    closing = said(cli("search", *options, *job(2, 2)))
    launched = len({str(probe.flags) for probe in probes(tmp_path) if probe.flags})
    assert "Not confirmed: no layout that was launched clearly beat the job's own." in closing
    assert 0 < launched < 5 and f"Of the 5 other layouts in the search, {launched} w" in closing
    assert f"and {5 - launched} w" in closing and "requires" not in preset(tmp_path)

    closing = said(cli("resume", "study", "--probes", 24))
    assert "Keep your defaults" in closing and "was launched: 5 in all (2 failed)" in closing


def test_a_kept_layout_in_which_no_flag_is_left_is_not_called_an_empty_search(cli, tmp_path):
    (tmp_path / "space.yaml").write_text(LAYOUTS.format([2, 8], [2]) + "  FLAG: {values: [1], when: {tp: 8}}")
    options = ["--study", "study", "--space", "space.yaml", "--stack", "8xh100", "--probes", 12]
    closing = said(cli("search", *options, *job(2, 2)))
    assert Study.open(tmp_path / "study").setup.layout == {}
    assert "no layout that was launched clearly beat the job's own" in closing
    assert "no flags to try" not in closing and "other flags were searched" not in closing
