"""How each framework is told to run its job's small copy."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from autotune.flags.arguments import as_typed
from autotune.hook.depth import FACT
from autotune.layout.training import count
from autotune.probe.frameworks.reach import passes_arguments
from autotune.probe.small_copy.job import Job, NoCopy
from autotune.probe.small_copy.size import Size, size_for
from autotune.records.config import Settings
from autotune.records.small_copy import SmallCopy
from autotune.shell.placeholders import without_args

_NO_CHECKPOINT = "no checkpoint"
_MEGATRON_AFRESH = {
    # By each option that has to do with a checkpoint, its field and the value that this has without it.
    "load": ("load", None),
    "pretrained_checkpoint": ("pretrained_checkpoint", None),
    "ckpt_step": ("ckpt_step", None),
    "exit_on_missing_checkpoint": ("exit_on_missing_checkpoint", False),
    "moe_use_upcycling": ("moe_use_upcycling", False),
    "no_initialization": ("perform_initialization", True),
}


def copy_of(job: Job) -> SmallCopy:
    """Return the job's small copy, or raise NoCopy."""
    make = _FRAMEWORKS.get(job.facts.get("framework") or "", _hugging_face)
    return make(job)


def _megatron(job: Job) -> SmallCopy:
    """Arguments are used where they can say it all, since they also reach a job that the hook does not."""
    size = size_for(job)
    fields = {"encoder_num_layers" if job.given("encoder_num_layers") else "num_layers": size.layers}
    fields |= size.fields | _batch(job, size, "global_batch_size", "train_iters")
    loads = [name for name in _MEGATRON_AFRESH if job.given(name)]
    if passes_arguments(job.command, job.argv or job.words) and all(_removal(job, name) for name in loads):
        return _copy(job, size, _as_options(job, fields, loads))
    if job.has_run and "megatron" not in job.facts:
        raise NoCopy("neither arguments nor the hook reach its trainer")
    return _by_hook(job, size, "megatron", fields, dict(_MEGATRON_AFRESH.values()))


def _bridge(job: Job) -> SmallCopy:
    size = size_for(job)
    batch = {f"train.{name}": n for name, n in _batch(job, size, "global_batch_size", "train_iters").items()}
    model = {"num_layers": size.layers, "perform_initialization": True} | size.fields
    afresh: dict[str, Any] = {"load": None, "ckpt_step": None, "exit_on_missing_checkpoint": False}
    afresh |= {} if job.facts.get("lora") == "true" else {"pretrained_checkpoint": None}
    config = {f"checkpoint.{name}": value for name, value in afresh.items()}
    config["_checkpoint_load_required"] = False
    return _by_hook(job, size, "megatron-bridge", model, batch | config)


def _nemo(job: Job) -> SmallCopy:
    size = size_for(job)
    if not any(word in ("--factory", "-f") or word.startswith("--factory=") for word in job.words):
        raise NoCopy("its script is not known to take a recipe's overrides")
    overrides = {"model.config.num_layers": size.layers, "resume": None}
    overrides |= {f"data.{name}": n for name, n in _batch(job, size, "global_batch_size").items()}
    for name, value in size.fields.items():  # the strategy overwrites the config's settings of the pipeline
        overrides[f"{'trainer.strategy' if 'pipeline' in name else 'model.config'}.{name}"] = value
    return _copy(job, size, Settings(args=tuple(f"{key}={_text(value)}" for key, value in overrides.items())))


def _torchtitan(job: Job) -> SmallCopy:
    size = size_for(job)
    stages = {name: value for name, value in size.fields.items() if name.startswith("pipeline_parallel")}
    model = {name: value for name, value in size.fields.items() if name not in stages}
    batch = _batch(job, size, job.given("num_tokens_per_train_step") or "global_batch_size")
    config: dict[str, Any] = {"checkpoint.enable": False, "checkpointer": None}
    config |= {f"training.{name}": n for name, n in batch.items()}
    config |= {f"parallelism.{name}": n for name, n in stages.items()}
    model |= {} if "layers" in model else {"n_layers": size.layers}  # as it is before 0.3
    return _by_hook(job, size, "torchtitan", model, config)


def _builtin(job: Job) -> SmallCopy:
    size = size_for(job)
    fields = {"shape": f"{job.fields.get('shape', '')},layers={size.layers}".lstrip(",")} | size.fields
    if size.micro_batches:
        each = job.layout.micro_batch
        fields |= {"micro_batch": each, "batch": each * size.micro_batches}
        fields |= _batch(job, size, "global_batch") if job.given("global_batch") else {}
    return _copy(job, size, _as_options(job, fields, ["checkpoint"]))


def _hugging_face(job: Job) -> SmallCopy:
    if FACT not in job.facts or "megatron" in job.facts:
        raise job.unknown("its model is not known to be of a framework that autotune can shrink")
    option = "gradient_accumulation_steps"
    is_option = job.facts.get("options_via") == "arguments" and option in (job.facts["options"] or "").split()
    size = size_for(job, is_option and "zero_stage" not in job.facts)  # DeepSpeed's file may fix the batch
    copy = _by_hook(job, size, "hugging-face", {"num_hidden_layers": size.layers} | size.fields, {})
    settings = _as_options(job, {option: size.micro_batches} if size.micro_batches else {}, [], "_")
    return replace(copy, description=size.description, settings=copy.settings.followed_by(settings))


_FRAMEWORKS: dict[str, Callable[[Job], SmallCopy]] = {
    "megatron": _megatron,
    "megatron-bridge": _bridge,
    "nemo": _nemo,
    "torchtitan": _torchtitan,
    "builtin": _builtin,
}


def _copy(job: Job, size: Size, settings: Settings) -> SmallCopy:
    told = f"{size.description}, {_NO_CHECKPOINT}"
    return SmallCopy(
        told, job.settled.followed_by(settings), size.layers, size.step_share, bool(size.micro_batches)
    )


def _by_hook(
    job: Job, size: Size, trainer: str, model: Mapping[str, Any], config: Mapping[str, Any]
) -> SmallCopy:
    if job.has_run and job.argv is None:
        raise NoCopy("the hook, which would shrink it, did not load in the job")
    changes = {"trainer": trainer, "layers": size.own_layers, "model": model, "job": config}
    return replace(_copy(job, size, Settings()), in_process=changes)


def _batch(job: Job, size: Size, name: str, steps: str = "") -> dict[str, int]:
    """Return the smaller batch. With more `steps` the samples stay as many, and a data set's index fits."""
    own = job.amount(name) or count(job.facts, "global_batch")
    if not (size.micro_batches and job.micro_batches and own):
        return {}
    more = {steps: job.amount(steps) * job.micro_batches // size.micro_batches} if job.amount(steps) else {}
    return {name: own * size.micro_batches // job.micro_batches} | more


def _as_options(job: Job, fields: Mapping[str, Any], without: list[str], dash: str = "-") -> Settings:
    """Return the settings that put these options in the place of the command's own. The last one wins."""
    args = []
    for name, value in fields.items():
        are_words = isinstance(value, list) and isinstance(value[0], str)
        args += [f"--{name.replace('_', dash)}", *(value if are_words else [_text(value)])]
    removed = (words for name in (*fields, *without) for words in _removal(job, name))
    return Settings(args=tuple(args), remove_args=tuple(removed))


def _removal(job: Job, name: str) -> list[str]:
    """Return the words with which the command gives an option, if those can be taken out of it."""
    given = as_typed([f"--{name.replace('_', '-')}"], job.words)
    return [words for words in given if without_args(job.command, [words]) != list(job.command)]


def _text(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")) if isinstance(value, list) else str(value)
