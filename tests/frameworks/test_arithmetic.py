"""The arithmetic of layouts against the real frameworks: it refuses what they refuse, and nothing else."""

import contextlib
import json
import os
import random

import pytest

from autotune.flags.config_fields import fields_in_arguments
from autotune.layout.arithmetic import refusals
from autotune.layout.training import layout_of
from autotune.probe.frameworks import prepare
from autotune.probe.small_copy.frameworks import copy_of
from autotune.probe.small_copy.job import Job, NoCopy
from autotune.records.config import Settings
from autotune.shell.placeholders import with_args, without_args

pytestmark = pytest.mark.frameworks

ROUNDS = int(os.environ.get("LAYOUT_ROUNDS", "1"))
"""Multiplies the cases, for a longer look."""

MEGATRON = (
    "--hidden-size 48 --kv-channels 4 --max-position-embeddings 128 --lr 1e-3 --train-iters 100 "
    "--eval-iters 1 --eval-interval 100 --tokenizer-type NullTokenizer --vocab-size 256 --mock-data "
    "--transformer-impl local "
    "--use-cpu-initialization --no-gradient-accumulation-fusion --no-persist-layer-norm --no-rope-fusion "
    "--no-bias-dropout-fusion --no-bias-gelu-fusion --no-moe-grouped-gemm --group-query-attention"
)
TORCHTITAN = {
    "0.2": "--job.config_file job.toml",
    "0.3": "--module llama3 --config llama3_debugmodel --hf_assets_path tokenizer --dataloader.dataset_path "
    "corpus --training.mixed_precision_param float32 --training.disable_cuda_graphs "
    "--parallelism.spmd_backend partial_dtensor",  # the default one needs a newer torch
}


def megatron_case(draw):
    heads, kv_heads = draw([(8, 8), (8, 2), (12, 6), (12, 3), (6, 2), (4, 1), (12, 12)])
    experts = draw([0, 0, 4, 6])
    options = {
        "num-layers": draw([4, 6, 8, 10, 12]),
        "num-attention-heads": heads,
        "num-query-groups": kv_heads,
        "ffn-hidden-size": draw([48, 48, 48, 20]),
        "seq-length": draw([48, 48, 48, 20, 18]),
        "global-batch-size": draw([24, 48, 16]),
        "micro-batch-size": draw([1, 1, 2, 3]),
        "tensor-model-parallel-size": draw([1, 1, 2, 2, 3, 4]),
        "pipeline-model-parallel-size": draw([1, 2, 2, 3, 4]),
        "context-parallel-size": draw([1, 1, 1, 2]),
        "expert-model-parallel-size": draw([1, 2, 3, 4]) if experts else draw([1] * 9 + [2]),
    }
    extras = [
        draw(["", "--sequence-parallel"]),
        draw(["", "", "", "--no-overlap-p2p-communication"]),
        draw(
            ["", "", "--num-virtual-stages-per-pipeline-rank 2", "--num-layers-per-virtual-pipeline-stage 2"]
        ),
        draw(
            [
                *[""] * 4,
                "--account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split",
                "--decoder-first-pipeline-num-layers 2",
                "--decoder-first-pipeline-num-layers 2 --decoder-last-pipeline-num-layers 2",
            ]
        ),
    ]
    if "per-virtual" in extras[2] and "decoder" in extras[3]:  # Megatron takes them together in no layout
        extras[3] = ""
    if "last" in extras[3] and options["pipeline-model-parallel-size"] == 1:
        extras[3] = ""  # Megatron would quietly build fewer layers, so the arithmetic is stricter here
    if experts:
        extras += [f"--num-experts {experts}", draw(["", "--expert-tensor-parallel-size 1"])]
        extras.append(draw(["", "--disable-bias-linear"]))
    args = " ".join([MEGATRON, *(f"--{name} {value}" for name, value in options.items()), *extras]).split()
    facts = prepare(["python", "pretrain_gpt.py", *args], None).facts | fields_in_arguments(args)
    seen = {"uses_te": "true", "config.add_bias_linear": str("--disable-bias-linear" not in args).lower()}
    return args, facts | seen, {}


def torchtitan_case(draw, version):
    # Release 0.2 checks no heads before its first forward pass, which a fake process group cannot run.
    heads, kv_heads = (12, 12) if version == "0.2" else draw([(8, 8), (8, 2), (4, 4), (16, 4), (2, 2)])
    shape = {"layers": draw([1, 2, 4]), "heads": heads, "kv_heads": kv_heads}
    options = {
        "training.seq_len": draw([384, 384, 130]),
        "training.global_batch_size": draw([48, 48, 16]),
        "training.local_batch_size": draw([1, 2, 4, 6]),
        "parallelism.tensor_parallel_degree": draw([1, 2, 4]),
        "parallelism.pipeline_parallel_degree": draw([1, 2, 2, 3, 4]),
        "parallelism.context_parallel_degree": draw([1, 1, 2]),
        "parallelism.data_parallel_shard_degree": draw([-1, -1, -1, 1, 2]),
        "parallelism.data_parallel_replicate_degree": draw([1, 1, 2]),
        "parallelism.pipeline_parallel_schedule": draw(["1F1B", "1F1B", "Interleaved1F1B"]),
        "parallelism.pipeline_parallel_microbatch_size": draw([1, 1, 2]),
    } | draw([{}, {}, {"parallelism.pipeline_parallel_layers_per_stage": 2}])
    args = " ".join([TORCHTITAN[version], *(f"--{name} {value}" for name, value in options.items())]).split()
    facts = prepare(["python", "-m", "torchtitan.train", *args], None).facts | {"sequence_parallel": "true"}
    facts |= {name: str(size) for name, size in shape.items()}
    return args, facts | ({} if version == "0.2" else {"graphs_disabled": "true"}), shape


def cases(make, allowed, for_each_rule):
    """Returns layouts that break no rule, and for each rule some that break only that one."""
    chance, found = random.Random(0), {}
    for _ in range(500 * ROUNDS):
        args, facts, shape = make(chance.choice)
        for ranks in chance.sample([2, 4, 6, 8, 12, 16, 24], 7):
            known = facts | {"ranks": str(ranks), "command": " ".join(args)}
            if len(broken := refusals(known, layout_of(known))) < 2:
                kind = found.setdefault(tuple(broken), [])
                if len(kind) < ROUNDS * (for_each_rule if broken else allowed):
                    kind.append({"args": args, "ranks": ranks, "shape": shape, "broken": broken})
                    break
    return [case for kind in found.values() for case in kind]


def small_copies():
    """Returns the copies of deep Megatron jobs in layouts that break no rule."""

    def deep(draw):
        args, facts, _ = megatron_case(draw)
        layers = draw([22, 24, 36, 46, 48])
        args += ["--num-layers", str(layers), "--global-batch-size", "192"]
        if "--num-experts" in args:
            args += ["--moe-layer-freq", draw(["2", f"[0]*2+[1]*{layers - 2}"])]
        if not any("stage" in word or "pipeline-num" in word or "account" in word for word in args):
            each = layers // (stages := 2 * int(facts["pp"]))
            layout = f"Et*{layers - each * (stages - 1)}(|{'t' * each})*{stages - 1},L"
            args += draw([[], ["--pipeline-model-parallel-layout", layout]]) if stages > 2 else []
        return args, facts | prepare(["python", "pretrain_gpt.py", *args], None).facts, {}

    for case in cases(deep, allowed=12, for_each_rule=0):
        command = ["python", "pretrain_gpt.py", *case["args"]]
        facts = prepare(command, None).facts | {"ranks": str(case["ranks"])}
        with contextlib.suppress(NoCopy):
            settings = copy_of(Job(facts, command, None, Settings(), has_run=False)).settings
            yield case | {"args": with_args(without_args(command, settings.remove_args), settings.args)[2:]}


def verdicts(user, framework, drawn):
    (user.folder / "cases.json").write_text(json.dumps(drawn))
    user.run(f"python $JOBS/layouts/{framework}_verdicts.py")
    found = json.loads((user.folder / "verdicts.json").read_text())
    disputes = [
        f"{case['ranks']} ranks, {case['shape']} {' '.join(case['args'][-32:])}: {case['broken']}; {verdict}"
        for case, verdict in zip(drawn, found, strict=True)
        if bool(case["broken"]) != isinstance(verdict, str)
    ]
    assert not disputes, "\n".join(disputes)
    return found


def rules_in(drawn):
    return {rule for case in drawn for rule in case["broken"]}


def test_megatron_core_refuses_the_same_layouts_and_starts_each_small_copy(user_of):
    drawn, copies = cases(megatron_case, allowed=30, for_each_rule=4), list(small_copies())
    verdicts(user_of("megatron"), "megatron", drawn + copies)
    assert len(copies) >= 10
    assert rules_in(drawn) == {
        *("world", "heads", "kv_heads", "ffn", "seq", "batch", "layers", "vpp", "interleaving"),
        *("experts", "ep", "expert_biases", "expert_tokens"),
    }


@pytest.mark.parametrize(("version", "own_rules"), [("0.2", {"ddp"}), ("0.3", {"kv_heads"})])
def test_torchtitan_refuses_the_same_layouts(user_of, version, own_rules):
    user = user_of(f"torchtitan-{version}", "datasets")
    user.run("python $JOBS/torchtitan/make_assets.py")
    drawn = cases(lambda draw: torchtitan_case(draw, version), allowed=4, for_each_rule=1)
    for case, read in zip(drawn, verdicts(user, "torchtitan", drawn), strict=True):
        shape = case["shape"] | {"vocab": 2048, "moe": False, "ffn": 256 if version == "0.2" else 48}
        assert case["broken"] or read.items() >= shape.items()
    assert rules_in(drawn) == {"world", "seq", "batch", "replicas", "layers", "pipeline_batch", *own_rules}
