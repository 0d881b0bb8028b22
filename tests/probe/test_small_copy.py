"""What each framework's job is cut to, from its command and from the facts that its ranks would report."""

import json
import shlex
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune.hook import depth
from autotune.probe.frameworks import prepare
from autotune.probe.small_copy.frameworks import copy_of
from autotune.probe.small_copy.job import Job, NoCopy
from autotune.records.config import Settings
from autotune.records.stack import Stack
from autotune.shell.commands import calls_in
from autotune.shell.placeholders import with_args, without_args
from autotune.trainer.__main__ import parse_arguments
from autotune.trainer.plan import plan_workload

LLAMA = (
    "python pretrain_gpt.py --hidden-size 8192 --num-attention-heads 64 --vocab-size 128256 "
    "--micro-batch-size 1 --global-batch-size 128 --train-iters 1000 --tensor-model-parallel-size 8"
)
PP = "--pipeline-model-parallel-size"


def copy_for(command, fields=None, argv=None, **facts):
    workload = prepare(shlex.split(command), None)
    facts = workload.facts | {"ranks": "32"} | {name: str(value) for name, value in facts.items()}
    facts |= dict([depth.fact(fields)] if fields is not None else [])
    argv = argv or (None if fields is None else workload.command)
    copy = copy_of(Job(facts, workload.command, argv, Settings(), has_run=True))
    return copy, launched(workload.command, copy)


def launched(command, copy):
    return calls_in(with_args(without_args(command, copy.settings.remove_args), copy.settings.args))[-1]


@pytest.mark.parametrize(
    ("options", "description", "changed"),
    [
        ("--num-layers 80", "4 of 80 layers, 4 of 32", "--global-batch-size 16 --train-iters 8000"),
        ("--num-layers 32 --hidden-size 4096", "8 of 32 layers", ""),  # its output layer is worth 2.6 layers
        (f"--num-layers 80 {PP} 4", "4 of 80 layers, 8 of 128", "--global-batch-size 8"),
        (
            f"--num-layers 80 {PP} 4 --num-layers-per-virtual-pipeline-stage 4",
            "20 of 80 layers, 8 of",
            "--num-layers-per-virtual-pipeline-stage 1",
        ),
        (
            f"--num-layers 80 {PP} 4 --num-virtual-stages-per-pipeline-rank 20",
            "8 of 80 layers, 2 of 20 virtual stages",
            "--num-virtual-stages-per-pipeline-rank 2",
        ),
        (
            f"--num-layers 126 {PP} 4 --account-for-embedding-in-pipeline-split "
            "--account-for-loss-in-pipeline-split",
            "6 of 126 layers",
            "",
        ),
        (
            f"--num-layers 61 {PP} 4 --decoder-first-pipeline-num-layers 15 "
            "--decoder-last-pipeline-num-layers 14 --moe-layer-freq '([0]*3+[1]*58)'",
            "8 of 61 layers",
            "--decoder-first-pipeline-num-layers 2 --decoder-last-pipeline-num-layers 2 "
            "--moe-layer-freq [0,0,0,1,1,1,1,1]",
        ),
        (
            f"--num-layers 32 {PP} 4 --pipeline-model-parallel-layout 'Et*3|(t*4|)*6,t*5mL'",
            "8 of 32 layers",
            "--pipeline-model-parallel-layout Et|t|t|t|t|t|t|tmL",
        ),
        ("--num-layers 48 --window-attn-skip-freq 6 --no-rope-freq 4", "12 of 48 layers", ""),
        (
            f"{PP} 2 --hybrid-layer-pattern 'M-M*-M-M*-|M-M*-M-M*-/MM'",
            "4 of 20 layers",
            "--hybrid-layer-pattern M-|M*/MM",
        ),
        (
            "--num-layers 80 --recompute-granularity full --recompute-method block --recompute-num-layers 40",
            "4 of 80",
            "--recompute-num-layers 2",
        ),
        (
            "--num-layers 80 --recompute-method uniform --recompute-num-layers 10",
            "4 of 80",
            "--recompute-num-layers 2",
        ),
        ("--num-layers 80 --first-last-layers-bf16", "5 of 80 layers", ""),
        ("--num-layers 80 --rampup-batch-size 16 16 1000", "4 of 80 layers, no", "--global-batch-size 128"),
    ],
)
def test_megatron_keeps_its_stages_and_kinds_of_layer(options, description, changed):
    copy, call = copy_for(f"{LLAMA} {options}")
    assert copy.description.startswith(description)
    assert call.get("--num-layers") == str(copy.layers) == description.split()[0]
    wanted = changed.split()
    assert [call.get(option) for option in wanted[::2]] == wanted[1::2]


def test_megatron_loads_no_checkpoint_even_where_a_variable_names_one():
    loads = "--load=saved --pretrained-checkpoint base --exit-on-missing-checkpoint --no-initialization"
    copy, call = copy_for(f"{LLAMA} --num-layers 80 {loads}")
    assert not (copy.in_process or call.has("--load", *loads.split()[1:]))

    hidden, argv = f"bash -c '{LLAMA} --num-layers 80 $MORE'", f"{LLAMA} --num-layers 80 {loads}".split()[1:]
    copy, _ = copy_for(hidden, argv=argv, megatron="0.21.0")
    assert copy.in_process["model"]["num_layers"] == 4
    assert copy.in_process["job"].items() >= {"load": None, "perform_initialization": True}.items()
    with pytest.raises(NoCopy, match="neither arguments nor the hook"):
        copy_for(hidden, argv=argv)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("", "number of its layers is not known"),
        ("--num-layers 3", "only 3 layers"),
        (f"--num-layers 4 {PP} 4", "stages need more than half"),
        ("--num-layers 40 --moe-layer-freq '[1]*39+[0]'", "each kind of layer"),
        ("--num-layers 40 --moe-layer-freq '[1]*99999999999'", "moe_layer_freq could not be read"),
        ("--num-layers 40 --moe-layer-freq '[1]**9**9**9'", "moe_layer_freq could not be read"),
        (f"--num-layers 40 {PP} 2 --pipeline-model-parallel-layout '$LAYOUT'", "layout could not be read"),
        ("--num-layers 40 --use-checkpoint-args", "overrides its arguments"),
        ("--num-layers 40 --heterogeneous-layers-config-path a.json", "a shape of its own"),
    ],
)
def test_no_copy_is_made_where_none_would_be_right(options, reason):
    with pytest.raises(NoCopy, match=reason):
        copy_for(f"{LLAMA} {options}")


@given(st.lists(st.integers(0, 1), min_size=4, max_size=40), st.sampled_from([1, 2, 4]))
def test_a_copy_is_a_prefix_with_every_kind_in_whole_stages(stage, pp):
    kinds = stage * pp
    try:
        copy, call = copy_for(f"{LLAMA} --num-layers {len(kinds)} {PP} {pp} --moe-layer-freq '{kinds}'")
    except NoCopy as error:
        assert "each kind of layer" in str(error) and len(set(kinds)) == 2
        return
    kept = json.loads(call.get("--moe-layer-freq"))
    assert kept == kinds[: copy.layers] and set(kept) == set(kinds)
    assert copy.layers % pp == 0 and copy.layers <= len(kinds) / 2


OPTIONS = (
    "num-layers pipeline-model-parallel-size moe-layer-freq no-rope-freq hybrid-layer-pattern mtp-num-layers "
    "pipeline-model-parallel-layout decoder-first-pipeline-num-layers decoder-last-pipeline-num-layers "
    "num-layers-per-virtual-pipeline-stage first-last-layers-bf16 num-layers-at-end-in-bf16 cp-comm-type "
    "recompute-num-layers cpu-offloading-num-layers global-batch-size"
)
VALUES = [
    "",
    "0",
    "-1",
    "2",
    "8",
    "99",
    "1.5",
    "$N",
    "a b",
    "[]",
    "[[1]]",
    "[1]+2",
    "[0,1]*4",
    "M|*-/M",
    "Et*8|L",
]


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(OPTIONS.split()), st.sampled_from(VALUES), max_size=5))
def test_odd_options_give_a_copy_or_a_reason(options):
    words = " ".join(f"--{name} {value}" for name, value in options.items())
    try:
        assert copy_for(f"{LLAMA} --num-layers 8 {words}")[0].layers >= 2
    except NoCopy as error:
        assert str(error)


@dataclass
class Layout:
    input_data: list


def test_bridge_is_cut_in_its_config_and_peft_keeps_the_path_that_it_insists_on():
    stages = [["embedding", *["decoder"] * 8], [*["decoder"] * 8, "loss"]]
    fields = {"moe_layer_freq": [0] + [1] * 15, "pipeline_model_parallel_layout": Layout(stages)}
    facts = {"layers": 16, "pp": 2, "accumulation": 16, "global_batch": 64}
    copy, _ = copy_for("python run_recipe.py", fields | {"train_iters": 10}, **facts)
    model, job = copy.in_process["model"], copy.in_process["job"]
    assert (model["moe_layer_freq"], model["pipeline_model_parallel_layout"]) == ([0, 1, 1, 1], "Ett|ttL")
    assert (job["train.global_batch_size"], job["train.train_iters"]) == (16, 40)
    assert job["checkpoint.load"] is job["checkpoint.pretrained_checkpoint"] is None
    copy, _ = copy_for("python run_recipe.py", fields, lora="true", **facts)
    assert "checkpoint.pretrained_checkpoint" not in copy.in_process["job"]


def test_nemo_gets_overrides_of_its_model_strategy_data_and_resuming():
    fields = {"num_layers_in_first_pipeline_stage": 6, "moe_layer_freq": [0] + [1] * 29}
    facts = {"layers": 30, "pp": 4, "accumulation": 64, "global_batch": 512}
    _, call = copy_for("nemo llm pretrain --factory llama3_8b data.global_batch_size=512", fields, **facts)
    assert set(call.words) >= {
        "model.config.num_layers=4",
        "model.config.moe_layer_freq=[0,1,1,1]",
        "trainer.strategy.num_layers_in_first_pipeline_stage=1",
        "data.global_batch_size=64",
        "resume=None",
    }
    assert "data.global_batch_size=512" not in call.words


@dataclass
class Block:
    layer_id: int
    moe: object = None
    init: dict = field(default_factory=dict)


@pytest.mark.parametrize(
    ("fields", "model"),
    [
        ({"n_layers": 30, "n_dense_layers": 3}, {"n_layers": 10}),
        (
            {"layers": [Block(n, Block(0) if n > 2 else None) for n in range(30)]},
            {"layers": [0] * 3 + [3] * 7},
        ),
    ],
)
def test_torchtitan_counts_the_embedding_and_the_loss_as_layers_of_its_pipeline(fields, model):
    fields |= {"pipeline_parallel_layers_per_stage": 8, "global_batch_size": 64}
    facts = {"layers": 30, "pp": 2, "schedule": "Interleaved1F1B", "stage_layers": 8, "accumulation": 8}
    copy, _ = copy_for("python -m torchtitan.train --job.config_file a.toml", fields, **facts)
    assert copy.in_process["model"] == model
    assert copy.in_process["job"] == {
        "checkpoint.enable": False,
        "checkpointer": None,
        "training.global_batch_size": 32,
        "parallelism.pipeline_parallel_layers_per_stage": 3,
    }


@pytest.mark.parametrize(
    ("config", "sizes", "layers"),
    [
        ("LlamaConfig", {}, 2),
        ("Gemma3TextConfig", {"vocab_size": 1000}, 6),
        ("DeepseekV3Config", {}, 8),
        ("Qwen2MoeConfig", {"decoder_sparse_step": 3, "vocab_size": 1000}, 3),
        ("JambaConfig", {}, 8),
    ],
)
def test_real_hugging_face_configs_keep_their_kinds_of_layer(config, sizes, layers):
    import transformers

    config = getattr(transformers, config)(**sizes)
    copy, _ = copy_for("python train.py", vars(config), layers=config.num_hidden_layers)
    assert copy.in_process["model"]["num_hidden_layers"] == layers
    if types := vars(config).get("layer_types"):
        assert copy.in_process["model"]["layer_types"] == types[:layers]


def test_a_trainer_accumulates_less_only_if_its_option_is_known_to_decide_that():
    command, option = "python run_clm.py --gradient_accumulation_steps 16", "gradient_accumulation_steps"
    facts = {"layers": 32, "accumulation": 16, "options": option, "options_via": "arguments"}
    assert copy_for(command, {}, **facts)[1].get(f"--{option}") == "4"
    for other in ({"options": ""}, {"options_via": "file"}, {"zero_stage": 3}):
        copy, call = copy_for(command, {}, **facts | other)
        assert (copy.description, call.get(f"--{option}")) == ("4 of 32 layers", "16")


def test_the_built_in_trainer_takes_its_copys_arguments():
    stack = Stack("cuda", "H100", 80, "9.0", nodes=1, gpus_per_node=8, ranks=8)
    options = {"batch": "16", "micro_batch": "2", "recompute": "true", "recompute_layers": "24", "seq": "512"}
    workload = plan_workload("llama3-8b", options, stack)
    command = (*workload.command, "--checkpoint", "weights")
    copy = copy_of(Job(workload.facts | {"ranks": "8"}, command, None, Settings(), has_run=False))
    words = launched(command, copy).words
    job, _ = parse_arguments([*words[words.index("autotune.trainer") + 1 :], "--device", "cpu"])
    assert copy.description == "8 of 32 layers, 4 of 8 micro-batches, no checkpoint"
    assert (job.shape.layers, job.shape.hidden, job.checkpoint) == (8, 4096, None)
    assert (job.recipe.batch, job.recipe.pass_size, job.recipe.recompute_layers) == (8, 2, 6)
