import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.launching import Launch

from autotune.errors import InputError
from autotune.flags.load import catalogue
from autotune.flags.narrow import narrow
from autotune.probe.frameworks import KNOWN, logging_hint, prepare
from autotune.records.stack import FACTS, FRAMEWORKS, Stack
from autotune.shell.placeholders import with_args

MEGATRON = "torchrun --nproc-per-node 8 pretrain_gpt.py --micro-batch-size 1"
NEVER = "1000000000"
QUIET = f"--log-interval 1 --eval-iters 1 --eval-interval {NEVER}"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepared(line, framework=None):
    workload = prepare(shlex.split(line), framework)
    assert set(workload.facts) <= set(FACTS)
    return workload


def launched(line, framework=None):
    return " ".join(prepared(line, framework).command)


@pytest.mark.parametrize(
    ("line", "framework"),
    [
        (f"srun -N 2 -l {MEGATRON}", "megatron"),
        ("python x.py --micro-batch-size 1 --tensor-model-parallel-size=2 --train-iters 9", "megatron"),
        ("torchrun scripts/training/run_recipe.py --recipe llama3_8b_pretrain_config", "megatron-bridge"),
        ("torchrun pretrain_gpt.py train.train_iters=100", "megatron-bridge"),
        ("nemo llm pretrain --factory llama3_8b", "nemo"),
        ("torchrun -m torchtitan.train --job.config_file a.toml", "torchtitan"),
        ("env CONFIG_FILE=a.toml NGPU=8 ./run_train.sh", "torchtitan"),
        ("accelerate launch run_clm.py --do_train", "hf-trainer"),
        ("deepspeed run_clm.py --deepspeed ds.json", "hf-trainer"),
        ("deepspeed --num_gpus 8 train.py", "deepspeed"),
        ("litgpt finetune_lora phi-2", "litgpt"),
        ("python main.py fit --trainer.devices 8", "lightning"),
        ("mpirun -np 16 build/all_reduce_perf -b 1G -e 1G", "nccl-tests"),
        ("python train.py --save out --lr 1", None),
        ("torchrun run_clm_no_trainer.py --output_dir out", None),
        ("bash -c 'echo pretrain_gpt.py; python train.py'", None),
    ],
)
def test_detects_the_framework(line, framework):
    assert prepared(line).facts.get("framework") == framework


def test_megatron_neither_saves_nor_tracks_but_still_loads():
    workload = prepared(f"{MEGATRON} --save /c --load /c --log-interval=100 --wandb-project p --lr -1 --bf16")
    assert " ".join(workload.command) == f"{MEGATRON} --load /c --lr -1 --bf16 {QUIET} --finetune"
    assert "A probe saves no checkpoint: without --save." in workload.notes


def test_megatron_facts_have_defaults_only_where_every_argument_is_in_sight():
    line = f"{MEGATRON} --tensor-model-parallel-size 4 --fp8-format hybrid --fp8-recipe tensorwise"
    facts = prepared(line).facts
    assert [facts[name] for name in ("tp", "cp", "fsdp", "fp8")] == ["4", "1", "false", "current"]
    hidden = prepare(["bash", "-c", f"{line} $MORE"], None)
    assert hidden.facts == {"framework": "megatron", "tp": "4", "micro_batch": "1", "fp8": "current"}
    assert f"--save {{probe_dir}} --save-interval {NEVER} --wandb-project ''" in hidden.command[2]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--eval-iters 10 --eval-interval 5", QUIET),
        ("--eval-iters 0", f"--eval-iters 0 --log-interval 1 --eval-interval {NEVER}"),
        ("--save /c --enable-ft-package --non-persistent-save-interval 5", QUIET),
        ("--save /c --save-wgrads-interval 5", f"{QUIET} --save-wgrads-interval {NEVER}"),
        ("--tensorboard-dir /t", f"{QUIET} --tensorboard-dir {{probe_dir}}"),
    ],
)
def test_megatron_keeps_nothing_that_needs_what_is_taken_out(options, expected):
    assert launched(f"{MEGATRON} {options}") == f"{MEGATRON} {expected}"


def test_megatron_gets_a_folder_for_the_checkpoint_that_upcycling_insists_on():
    assert "--save {probe_dir}" in launched(f"{MEGATRON} --save /c --moe-use-upcycling")


@pytest.mark.parametrize("where", ["nowhere", "script", "environment"])
def test_an_option_that_older_releases_lack_is_set_only_if_a_variable_holds_it(monkeypatch, where):
    option = "--save-retain-interval 5000"
    monkeypatch.setenv("MORE", option if where == "environment" else "")
    script = (f"MORE='{option}'; " if where == "script" else "") + f"{MEGATRON} $MORE"
    edited = prepare(["bash", "-c", script], None).command[2]
    assert "--tensorboard-dir {probe_dir}" in edited
    assert (f"--save-retain-interval {NEVER}" in edited) == (where != "nowhere")


def test_megatron_leaves_fp8_attention_to_the_hook():
    assert "fp8_attention" not in prepared(f"{MEGATRON} --fp8-format hybrid").facts


@pytest.mark.parametrize("load", ["--load_dir /c", "--load-dir=/c", "checkpoint.load=/c"])
def test_bridge_takes_the_weights_of_a_checkpoint_that_is_named(load):
    command = prepared(f"torchrun run_recipe.py {load}").command
    assert {"checkpoint.finetune=true", "checkpoint.async_save=false"} <= set(command)
    assert "checkpoint.load=null" not in command


@pytest.mark.parametrize("in_script", [False, True])
def test_bridge_gets_the_probes_folder_in_hydras_quotes(tmp_path, in_script):
    (tmp_path / "run_recipe.py").write_text("import sys; print(*sys.argv, sep='\\n')")
    words = [sys.executable, "-S", "run_recipe.py"]
    workload = prepare(["bash", "-c", shlex.join(words)] if in_script else words, None)
    (folder := tmp_path / "tp=2, é").mkdir()
    (tmp_path / "run_recipe.py").rename(folder / "run_recipe.py")
    launch = Launch(folder, workload.command)
    launch.finish()
    assert f'logger.tensorboard_dir="{folder}/probe/work"' in launch.log.splitlines()


@pytest.mark.parametrize(
    ("line", "wrapped"),
    [
        ("torchrun", True),
        ("docker run img torchrun", False),
        ("docker run img {shim} torchrun", True),
        ("env PYTHONPATH=/mine torchrun", False),
    ],
)
def test_torchtitan_0_4_gets_the_wrapper_wherever_the_hook_can_be_imported(line, wrapped):
    workload = prepared(f"{line} -m torchtitan.train --module m --config c --resume-step 7")
    tail = "--module m --config c --output-dir {probe_dir}"
    assert " ".join(workload.command).endswith(tail + " --module autotune_hook.torchtitan_recipe" * wrapped)
    assert any("checkpointer.folder" in note for note in workload.notes) != wrapped


def test_bridge_does_not_resume_from_its_recipes_folder():
    workload = prepared("torchrun run_recipe.py model.context_parallel_size=2 checkpoint.save=/c")
    assert {"checkpoint.save=null", "checkpoint.load=null", "logger.log_interval=1"} <= set(workload.command)
    assert "checkpoint.save=/c" not in workload.command
    assert workload.facts["cp"] == "2"
    assert "checkpoint.load=null" not in launched("torchrun run_recipe.py checkpoint.load=/fixed")


@pytest.mark.parametrize(
    ("version", "options", "present", "absent"),
    [
        (None, "--job.config_file a.toml", "--job.dump_folder {probe_dir}", "seed"),
        ("0.2.2", "--job.config_file a.toml", "--debug.seed 0", "--training.seed"),
        ("0.2.2", "--job.config_file a.toml --debug.seed 7", "--debug.seed 7", "--debug.seed 0"),
        (None, "--module m --config c --training.steps 9", " --dump_folder {probe_dir}", "--job."),
        ("0.4.0", "--module m --config c", "--output-dir {probe_dir}", "--metrics"),
        (None, "--module m --config c", "--config c", "{probe_dir}"),
    ],
)
def test_torchtitan_gets_only_options_that_its_version_has(tmp_path, version, options, present, absent):
    if version:
        for folder in ("torchtitan", "assets"):
            (tmp_path / folder).mkdir()
        (tmp_path / "assets/version.txt").write_text(version)
    line = launched(f"torchrun -m torchtitan.train {options}")
    assert present in line
    assert absent not in line


def test_transformers_accepts_the_overrides():
    from transformers import HfArgumentParser, TrainingArguments

    command = prepared(
        "python run_clm.py --use_cpu --do_eval --eval_strategy steps --save-steps 10 --output-dir real "
        "--load_best_model_at_end True --push_to_hub --report_to wandb mlflow --logging_strategy epoch"
    ).command
    (args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses(list(command[2:]))
    assert (args.logging_steps, args.logging_strategy) == (1, "steps")
    assert (args.save_strategy, args.eval_strategy, args.output_dir) == ("no", "no", "{probe_dir}")
    assert not (args.do_eval or args.push_to_hub or args.report_to)


@pytest.mark.parametrize("framework", [None, "hf"])
def test_a_script_that_only_uses_the_trainer_gets_no_new_option(tmp_path, framework):
    (tmp_path / "sft.py").write_text("args = TrainingArguments(output_dir=cli.output_dir)")
    workload = prepared("python sft.py --report_to all --output-dir real", framework)
    assert " ".join(workload.command) == "python sft.py --report_to all --output-dir {probe_dir}"
    assert workload.facts == {"framework": "hf-trainer"}
    assert "none were added" in workload.notes[-1]


def test_a_script_that_parses_training_arguments_gets_them(tmp_path):
    (tmp_path / "sft.py").write_text("parser = HfArgumentParser((Mine, TrainingArguments))")
    assert "--save_strategy no" in launched("python sft.py")
    assert launched("python sft.py all.json") == "python sft.py all.json"


@pytest.mark.parametrize("framework", [None, "megatron"])
def test_says_when_a_shell_script_hides_the_arguments(tmp_path, framework):
    (tmp_path / "train.sh").write_text(f"{MEGATRON} --save /c")
    workload = prepared("srun bash train.sh", framework)
    assert workload.command == ("srun", "bash", "train.sh")
    assert "cannot reach the arguments inside train.sh" in workload.notes[0]


def test_a_shell_script_that_passes_its_arguments_on_may_hide_a_save(tmp_path):
    (tmp_path / "train.sh").write_text(f'{MEGATRON} --save /c "$@"')
    assert f"{QUIET} --finetune --save {{probe_dir}}" in launched("bash train.sh", "Megatron-LM")


def test_placeholders_keep_their_places():
    line = launched("docker run --rm img {shim} python pretrain_gpt.py --save /c {args}")
    assert line == f"docker run --rm img {{shim}} python pretrain_gpt.py {QUIET} {{args}}"


@settings(max_examples=25)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0{")), st.booleans())
def test_editing_a_shell_script_changes_no_other_word(text, nested):
    show = shlex.join([sys.executable, "-Sc", "import sys, json; print(json.dumps(sys.argv[1:]))"])
    script = f'A="x y"; {show} pretrain_gpt.py --name={shlex.quote(text)} '
    script += '\\\n 2>&1 --save "$A" --data="$A" | cat # c'
    command = ["bash", "-ec", shlex.join(["sh", "-c", script]) if nested else script]
    output = subprocess.check_output(with_args(prepare(command, None).command, ["--flag"]))
    added = [*QUIET.split(), "--flag"]
    assert json.loads(output) == ["pretrain_gpt.py", f"--name={text}", "--data=x y", *added]


@pytest.mark.parametrize(
    "line",
    [
        "sbatch train.sbatch",
        "env A=1 /usr/bin/sbatch --wait train.sh",
        "bash -c 'cd /x && sbatch train.sh && echo sent'",
        "ssh login qsub job.pbs",
        "bsub -q gpu python train.py",
        "kubectl -n ml apply -f job.yaml",
        "ray job submit --no-wait -- python train.py",
        "sudo docker run --gpus all -itd img python train.py",
        "bash -c 'nohup python train.py &'",
    ],
)
def test_refuses_a_command_that_only_submits(line):
    with pytest.raises(InputError, match=r"instead|Leave|Submit autotune"):
        prepared(line)


@pytest.mark.parametrize(
    "line",
    [
        "docker run --rm --gpus all img python train.py -d",
        "bash -c 'docker run -d redis; python train.py'",
        "bash -c 'python a.py & python b.py & wait'",
        "python train.py --launcher sbatch",
        "bsub -Is python train.py",
        "kubectl exec pod -- python train.py create",
        "ray job submit -- python train.py",
        "bash -c ''",
    ],
)
def test_leaves_other_commands_alone(line):
    assert prepared(line).command == tuple(shlex.split(line))


def test_framework_names():
    with pytest.raises(InputError, match="Did you mean torchtitan"):
        prepared("python train.py", "torchtitn")
    assert launched(f"{MEGATRON} --save /c", "none") == f"{MEGATRON} --save /c"
    assert {*(known.fact for known in KNOWN.values()), "builtin", "none"} == set(FRAMEWORKS)
    assert '"steps_per_print": 1 and "log_level": "info"' in logging_hint("deepspeed")
    assert "--step-regex" in logging_hint(None)


@pytest.mark.parametrize(
    ("example", "override"),
    [("megatron", "without --save"), ("bridge", "checkpoint.save=null"), ("torchtitan", "--dump_folder")],
)
def test_the_examples_plan_safe_probes(example, override):
    script = Path(__file__).parents[2] / "examples" / example / "run.sh"
    assert override in subprocess.check_output([script, "--dry-run", "--stack", "8xh100"], text=True)


@pytest.mark.parametrize(
    ("options", "seen", "present", "absent"),
    [
        ("", {}, "bridge.ddp.overlap_grad_reduce", "bridge.overlap_grad_reduce"),
        ("", {"comm_overlap": "true"}, "bridge.overlap_grad_reduce", "bridge.ddp.overlap_grad_reduce"),
        ("comm_overlap.bucket_size=9", {}, "bridge.overlap_grad_reduce", "bridge.grad_reduce_in_fp32"),
        ("mixed_precision.fp8=null", {}, "bridge.grad_reduce_in_fp32", "bridge.overlap_grad_reduce"),
    ],
)
def test_bridge_is_searched_through_the_sections_that_its_recipe_has(options, seen, present, absent):
    workload = prepared(f"torchrun run_recipe.py {options}")
    stack = Stack(device="cuda", capability="9.0", ranks=8, facts=workload.facts | seen)
    dropped = narrow(
        catalogue(), stack, inherited={}, calibration=None, command=workload.command, allow_precision=True
    ).dropped
    assert present not in dropped
    assert absent in dropped
