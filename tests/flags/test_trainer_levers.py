"""The options of the Hugging Face Trainer and torchtitan: which are planned, and how they reach a job."""

import shlex
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.studies_on_disk import SETUP

from autotune.errors import InputError
from autotune.flags.load import catalogue, load_space
from autotune.flags.narrow import narrow
from autotune.flags.stacks import load_stack
from autotune.measure.soundness import unapplied
from autotune.patch.patch import patch
from autotune.presets.save import preset_yaml
from autotune.probe.frameworks import prepare
from autotune.probe.frameworks.reach import reach
from autotune.records.config import Settings
from autotune.records.preset import Preset
from autotune.records.stack import Stack
from autotune.records.study import Request
from autotune.report.work_notes import packing_advice
from autotune.tuning.setup import narrow_for, new_setup
from autotune.tuning.verifying.sides import Sides
from autotune.tuning.warm_start import with_warm_starts

TRAIN = "accelerate launch sft.py --config sft.yaml"
ARGV = ["sft.py", "--config", "sft.yaml"]
OPTIONS = (
    "per_device_train_batch_size gradient_accumulation_steps gradient_checkpointing optim use_liger_kernel "
    "torch_compile torch_compile_mode attn_implementation"
)
SEEN = {"framework": "hf-trainer", "options": OPTIONS, "kernels": "inductor liger sdpa flash_attention_2"}
SEEN |= {"micro_batch": "2", "accumulation": "8", "rank_batch": "16", "recompute": "true"}
SEEN |= {"optimizer": "adamw_torch", "liger": "false", "compiled_model": "false", "compile_mode": "default"}
SEEN |= {"attention": "sdpa", "spare_memory": "true"}


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sft.py").write_text("TrlParser((SFTConfig, ModelConfig)).parse_args_and_config()")
    Path("sft.yaml").write_text("per_device_train_batch_size: 2\ngradient_accumulation_steps: 4\n")


def domain(**facts):
    stack = replace(load_stack("8xh100"), facts=SEEN | facts)
    return narrow(catalogue(), stack, inherited={}, calibration=None, command=["./run.sh"]).domain


def levers(found):
    return {d.name[3:]: set(d.values) - {d.baseline} for d in found.dimensions if d.name.startswith("hf.")}


@pytest.mark.parametrize("line", [TRAIN, "trl sft --config sft.yaml"])
def test_a_plan_has_every_lever_before_any_launch(line):
    request = Request(tuple(line.split()))
    setup = new_setup(request, prepare(request.command, None), catalogue(), load_stack("8xh100"), {})
    found = narrow_for(replace(setup, launches=18), catalogue()).domain
    assert set(levers(found)) == set(OPTIONS.split()) and len(found.dimensions) <= 30
    assert levers(found)["per_device_train_batch_size"] == {"1", "4", "8"}


def test_a_plan_takes_the_jobs_own_values_from_its_config_file_and_then_its_arguments():
    Path("sft.yaml").write_text("model_name_or_path: Qwen/Qwen3-8B\nuse_peft: true\noptim: adamw_torch\n")
    facts = prepare([*TRAIN.split(), "--optim", "adafactor", "--use_liger_kernel"], None).facts
    wanted = {"model": "Qwen/Qwen3-8B", "lora": "true", "optimizer": "adafactor", "liger": "true"}
    assert facts == wanted | {"framework": "hf-trainer"}
    Path("sft.yaml").write_text("a: [")
    assert prepare(TRAIN.split(), None).facts == {"framework": "hf-trainer"}


@pytest.mark.parametrize(
    ("facts", "gone"),
    [
        ({}, ""),
        ({"options": OPTIONS.replace(" optim", "")}, "optim"),
        ({"options": OPTIONS.replace("torch_compile ", "")}, "torch_compile torch_compile_mode"),
        ({"kernels": "sdpa"}, "use_liger_kernel torch_compile torch_compile_mode attn_implementation"),
        ({"optimizer": "adamw_8bit", "liger": "true"}, "optim use_liger_kernel"),
        ({"optimizer": "adamw_torch_fused", "compiled_model": "true"}, "optim torch_compile"),
        ({"options": ""}, OPTIONS),
    ],
)
def test_only_what_is_taken_installed_and_not_yet_in_force_is_searched(facts, gone):
    assert set(OPTIONS.split()) - set(levers(domain(**facts))) == set(gone.split())


def test_free_memory_is_spent_in_the_first_launch_together_with_the_kernels():
    kernels = {"hf.attn_implementation": "flash_attention_2", "hf.use_liger_kernel": "true"}
    kernels["hf.optim"] = "adamw_torch_fused"
    spent = {"hf.per_device_train_batch_size": "4", "hf.gradient_accumulation_steps": "4"}
    spent["hf.gradient_checkpointing"] = "false"
    assert levers(domain())["attn_implementation"] == {"flash_attention_2"}
    assert [prior.config for prior in domain().priors[:2]] == [kernels | spent, kernels]
    assert domain(spare_memory="false").priors[0].config == kernels
    whole = domain(micro_batch="16", accumulation="1").priors[0].config
    assert whole == kernels | {"hf.gradient_checkpointing": "false"}


def test_on_a_cpu_only_a_space_that_lists_it_compiles(space_of):
    stack = Stack(device="cpu", facts=SEEN)
    for space, wanted in ((catalogue(), False), (space_of("flags: {hf.torch_compile: [true]}"), True)):
        found = narrow(space, stack, inherited={}, calibration=None, command=["./run.sh"]).domain
        assert ("torch_compile" in levers(found)) == wanted


def test_on_a_cpu_the_larger_activations_come_with_a_heap_that_keeps_them():
    stack = Stack(device="cpu", facts=SEEN)
    first = narrow(catalogue(), stack, inherited={}, calibration=None, command=["./run.sh"]).domain.priors[0]
    assert {"MALLOC_MMAP_THRESHOLD_", "hf.per_device_train_batch_size"} <= set(first.config)


def test_listed_loader_workers_stay_in_process_although_the_trainer_has_an_option(space_of):
    facts = {"options": "dataloader_num_workers", "loader": "map", "loader_workers": "0"}
    space, stack = space_of("flags: {python.loader_workers: [2]}"), Stack(facts=SEEN | facts)
    found = narrow(space, stack, inherited={}, calibration=None, command=["./run.sh"]).domain
    assert [dimension.values for dimension in found.dimensions] == [("0", "2")]


def test_the_part_batch_still_gives_the_frameworks_batch_flags():
    wanted = {"hf.gradient_accumulation_steps", "hf.gradient_checkpointing", "torchtitan.local_batch_size"}
    assert wanted <= set(load_space(["batch"]).flags) and "hf.optim" not in load_space(["batch"]).flags


@pytest.mark.parametrize(
    ("line", "script", "via"),
    [
        (TRAIN, "", "arguments"),
        (f"bash -c 'cd . && {TRAIN} | tee log'", "", "arguments"),
        ("trl sft --config sft.yaml --num_processes 8", "", "arguments"),
        ("python -m jobs.sft", "", "arguments"),
        ("./run.sh", f'{TRAIN} "$@" | tee log', "arguments"),
        ("./start", f'#!/bin/bash\nMORE=("${{@}}")\n{TRAIN} "${{MORE[@]}}"', "arguments"),
        ("./run.sh {args}", f"{TRAIN} $1 $2", "arguments"),
        ("./run.sh", TRAIN, "file"),
        ("./run.sh sft.yaml", "accelerate launch sft.py --config $1", "file"),
        ("./run.sh", f'# no "$@" here\necho "$@"\n{TRAIN}', "file"),
        ("make train", "", "file"),
    ],
)
def test_options_go_as_arguments_where_those_arrive_and_else_into_the_config_file(
    tmp_path, line, script, via
):
    for name in ("run.sh", "start"):
        Path(name).write_text(script)
    seen = {"options": "optim", "options_via": "arguments", "config_file": str(tmp_path / "sft.yaml")}
    found = reach(seen, shlex.split(line), ["/src/jobs/sft.py", *ARGV[1:]], str(tmp_path))
    assert found == {"options": "optim", "options_via": via, "config_file": "sft.yaml"}


def test_a_config_file_cannot_set_what_the_script_gives_or_what_it_made_by_itself(tmp_path):
    seen = {"options": "optim compile.enable torch_compile", "options_via": "arguments"}
    argv = [*ARGV, "--optim=adafactor", "--compile.no-enable"]
    for file, wanted in (("sft.yaml", ("torch_compile", "file")), ("gone.yaml", ("", "none"))):
        found = reach(seen | {"config_file": str(tmp_path / file)}, ["make"], argv, str(tmp_path))
        assert (found["options"], found["options_via"]) == wanted


def test_options_go_before_a_subcommand_of_torchtitan():
    line = "torchrun -m torchtitan.train --config c --training.steps 9 activation-checkpoint:full"
    assert prepare(line.split(), None).command[-3:] == ("0", "{args}", "activation-checkpoint:full")
    Path("run.sh").write_text(f'{line} "$@"')
    seen = {"options": "compile.enable", "options_via": "arguments"}
    assert reach(seen, ["./run.sh"], line.split()[2:], "/")["options"] == ""


def test_an_option_that_the_trainer_does_not_run_with_is_not_applied():
    flags = {"hf.attn_implementation": "flash_attention_2", "hf.gradient_checkpointing": "false"}
    stack = Stack(facts=SEEN | {"recompute": "false"})
    readings = SimpleNamespace(stack=stack, trainers=[], library_values={}, over=False, faults={})
    assert unapplied(flags, Settings(), readings, catalogue()) == {
        "hf.attn_implementation": "the trainer ran with 'sdpa', not 'flash_attention_2'"
    }


def test_only_the_file_that_the_trainer_read_takes_new_keys_or_needs_no_place_in_the_command():
    stack = {"facts": {"options": OPTIONS, "config_file": "sft.yaml"}}
    Path("accelerate.yaml").write_text("num_processes: 2\n")
    preset = Preset(Settings(args=("--use_liger_kernel", "true")), stack=stack)
    done = patch(preset, [Path("accelerate.yaml"), Path("sft.yaml")])
    assert [file.text.removeprefix(file.original) for file in done.files] == ["", "use_liger_kernel: true\n"]

    preset = Preset(Settings(files={"sft.yaml": {"+use_liger_kernel": True}}), stack=stack)
    (lines := Sides(preset)).read_files(["./run.sh"])
    assert lines.config == {"sft.yaml:use_liger_kernel": "true"}
    with pytest.raises(InputError, match="does not name"):
        Sides(replace(preset, stack={})).read_files(["./run.sh"])


def test_a_warm_start_reads_the_options_in_a_trainers_file():
    stack = {"facts": {"options": OPTIONS, "options_via": "file", "config_file": "sft.yaml"}}
    preset = Preset(Settings(files={"sft.yaml": {"+gradient_checkpointing": False}}), stack=stack)
    Path("found.yaml").write_text(preset_yaml(preset))
    setup = replace(SETUP, request=Request(warm_starts=("found.yaml",)))
    assert with_warm_starts(setup, catalogue()).priors[0].config == {"hf.gradient_checkpointing": "false"}


@pytest.mark.parametrize(("facts", "count"), [({"sequence_fill": "0.25"}, 1), ({"sequence_fill": "0.9"}, 0)])
def test_packing_is_advice_and_no_flag(facts, count):
    advice = packing_advice(SimpleNamespace(calibration=SimpleNamespace(stack=Stack(facts=facts))))
    assert len(advice) == count and all("about 4.0 into each" in sentence for sentence in advice)
    assert not any("packing" in flag.arg for flag in catalogue().flags.values())


def test_a_job_that_would_resume_with_its_old_micro_batch_keeps_its_split():
    resumes = prepare([*TRAIN.split(), "--resume_from_checkpoint", "latest"], None).facts["checkpoint"]
    for restores, is_searched in (("true", False), ("false", True)):
        names = {d.name for d in domain(checkpoint=resumes, restores_batch=restores).dimensions}
        assert ("hf.per_device_train_batch_size" in names) == is_searched
    assert "hf.per_device_train_batch_size" in {d.name for d in domain(restores_batch="true").dimensions}
