"""Trainers that are set by a config file, the forks of Megatron, and a trainer inside a script."""

import shlex
import sys
from pathlib import Path

import pytest
import yaml

from autotune.flags.load import catalogue
from autotune.flags.narrow import narrow
from autotune.probe.frameworks import llama_factory, prepare
from autotune.records.stack import Stack
from autotune.shell.placeholders import with_args

NEVER = "1000000000"
FORK = (
    "torchrun pretrain_gpt.py --micro-batch-size 1 --tensor-model-parallel-size 2 --save out --zero-stage 1"
)
BRIDGE = "python /opt/run_recipe.py --recipe llama3_8b_pretrain_config model.tensor_model_parallel_size=8"


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepared(line, framework=None):
    return prepare(shlex.split(line), framework)


def searched(job):
    stack = Stack(device="cuda", ranks=8, te="2.9", capability="9.0", facts=job.facts)
    narrowed = narrow(catalogue(), stack, inherited={}, calibration=None, command=job.command)
    return {dimension.name for dimension in narrowed.domain.dimensions}


@pytest.mark.parametrize("framework", [None, "llamafactory", "hf-trainer"])
def test_llama_factory_gets_overrides_that_yaml_reads_as_meant(framework):
    Path("a.yaml").write_text("push_to_hub: true\nresume_from_checkpoint: true\nfinetuning_type: lora\n")
    job = prepared("env FORCE_TORCHRUN=1 lmf train a.yaml do_eval=true output_dir=out", framework)
    pairs = (word.split("=") for word in job.command[job.command.index("a.yaml") + 1 :])
    assert {key: yaml.safe_load(value) for key, value in pairs} == {
        "logging_steps": 1, "eval_strategy": "no", "save_strategy": "no", "output_dir": "{probe_dir}",
        "do_eval": False, "push_to_hub": False, "resume_from_checkpoint": None, "report_to": "none",
    }  # fmt: skip
    assert (job.facts["framework"], job.facts["lora"]) == ("hf-trainer", "true")
    assert not [name for name in searched(job) if name.startswith("hf.")]


def test_llama_factory_without_a_file_takes_the_trainers_options():
    assert "--save_strategy" in prepared("llamafactory-cli train --stage sft", "llamafactory").command


def test_an_old_llama_factory_is_left_as_it_is(monkeypatch):
    monkeypatch.setattr(llama_factory, "installed", lambda name: "0.9.2")
    job = prepared("llamafactory-cli train a.yaml")
    assert job.command[-1] == "a.yaml" and "Before 0.9.3" in job.notes[0]


def test_axolotls_options_and_flags_go_before_those_of_its_launcher():
    Path("a.yml").write_text("eval_strategy: epoch\nmicro_batch_size: 2\nadapter: qlora\n")
    job = prepared("uv run -- axolotl train a.yml --output-dir out --launcher torchrun -- --nnodes=1")
    line = " ".join(with_args(job.command, ["--x"]))
    assert line.startswith("uv run -- axolotl train a.yml --launcher torchrun --logging-steps 1")
    assert line.endswith("--output-dir {probe_dir} --x -- --nnodes=1")
    assert "--eval-strategy no" in line and f"--save-steps {NEVER} --saves-per-epoch 0" in line
    assert (job.facts["micro_batch"], job.facts["lora"]) == ("2", "true")
    assert "--eval-strategy" not in prepared("accelerate launch -m axolotl.cli.train b.yml").command


@pytest.mark.parametrize(
    ("own", "probes"),
    [
        ("--output_dir out", f"--logging_steps 1 --eval_steps {NEVER} --save_steps {NEVER} --output_dir"),
        ("--save out", f"--log_interval 1 --eval_interval {NEVER} --save_interval {NEVER} --save"),
        ("--config old.yaml", f"--log_interval 1 --eval_interval {NEVER} --save_interval {NEVER} --save"),
    ],
)
def test_ms_swifts_megatron_gets_the_options_of_its_release(own, probes):
    Path("old.yaml").write_text("save_interval: 50\n")
    job = prepared(f"megatron sft --tensor_model_parallel_size 2 {own}")
    assert " ".join(job.command).endswith(f"{probes} {{probe_dir}}") and "out" not in job.command
    flags = searched(job)
    assert "NVTE_FWD_LAYERNORM_SM_MARGIN" in flags and "NVTE_FUSED_ATTN" not in flags
    assert not [name for name in flags if name.startswith("megatron.")]


def test_the_deepspeed_fork_is_kept_from_saving_and_from_newer_options():
    job = prepared(FORK)
    assert job.facts == {"framework": "megatron-deepspeed", "tp": "2", "zero_stage": "1"}
    assert "--save" not in job.command and not [n for n in searched(job) if n.startswith("megatron.")]
    assert prepared(FORK.removesuffix(" --zero-stage 1")).facts["framework"] == "megatron"


def test_what_the_trainers_config_file_turns_on_is_turned_off():
    Path("a.yaml").write_text("push_to_hub: true\neval_on_start: true\ndo_eval: false\n")
    line = " ".join(prepared("trl sft --config a.yaml").command)
    assert "--push_to_hub false" in line and "--eval_on_start false" in line and "do_eval" not in line


def test_an_unknown_trainer_with_a_config_file_gets_a_note():
    Path("a.yaml").write_text("save_steps: 20\n")
    assert "save as its config says" in prepared("lab-train a.yaml").notes[0]


@pytest.mark.parametrize("framework", [None, "bridge"])
def test_a_scripts_trainer_gives_facts_that_hold_until_a_launch(framework):
    Path("train.sbatch").write_text(f"#!/bin/bash\nsrun --mpi=pmix \\\n  {BRIDGE}\n")
    job = prepared("bash train.sbatch", framework)
    assert job.command == ("bash", "train.sbatch") and "inside train.sbatch" in job.notes[0]
    assert (job.facts["framework"], job.facts["tp"]) == ("megatron-bridge", "8")
    assert set(job.facts) - set(job.guessed) == ({"framework"} if framework else set())


def test_branches_that_disagree_give_no_fact():
    Path("a.sh").write_text(f'if [ -n "$BIG" ]; then\n{BRIDGE}\nelse\n{BRIDGE.replace("=8", "=2")}\nfi\n')
    facts = prepared("bash a.sh").facts
    assert facts["framework"] == "megatron-bridge" and "tp" not in facts


def test_a_launch_without_steps_drops_the_guess_and_proposes_a_pattern(cli):
    Path("fit.py").write_text("for n in range(5): print(f'step {n} took 0.5 s')")
    Path("a.sh").write_text(f"{sys.executable} fit.py --tensor-model-parallel-size 8\n")
    assert prepared("bash a.sh").facts["framework"] == "megatron"
    done = cli("check", "--", "bash", "a.sh")
    assert "would read steps of about 500 ms" in done.stdout + done.stderr
    assert "the wall time of the whole command" in done.stdout
