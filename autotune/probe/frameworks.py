"""Recognising the framework that a command trains with, and making the command safe to probe."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from autotune.errors import InputError, suggest
from autotune.probe import command_facts, overrides
from autotune.probe.commands import SHELL_SUFFIXES, Call, calls_in
from autotune.probe.submitters import refuse_submitters
from autotune.records.study import Workload

TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "DISABLED",
    "COMET_START_ONLINE": "0",
    "COMET_OFFLINE_DIRECTORY": "{probe_dir}",
    "CLEARML_OFFLINE_MODE": "1",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "TRACKIO_DIR": "{probe_dir}/trackio",
    # MLflow has no off switch, so it gets a store of the probe's own.
    "MLFLOW_TRACKING_URI": "sqlite:///{probe_dir}/mlflow.db",
}
"""Variables for every probe. `{probe_dir}` in a value is filled in like the one in a command."""


@dataclass(frozen=True)
class _Framework:
    title: str
    logging: str
    """How to make it log every step."""
    safe: str
    """What to set by hand where its arguments are out of reach."""
    takes_options: str
    """A pattern for a command that is sure to take the framework's own options."""
    resembles: str = "(?!)"
    """A pattern for a command that uses the framework, but may parse its arguments by itself."""
    parser: str = "(?!)"
    """A pattern for the source of a script that takes the framework's own options."""
    user: str = "(?!)"
    """A pattern for the source of a script that only uses the framework."""
    override: Callable[[overrides.Edits], None] = lambda edits: None
    facts: Callable[[Call], dict[str, str]] = lambda call: {}


_ANY_FOLDER = "a fresh output folder ($AUTOTUNE_PROBE_DIR)"
# The first that matches wins, so a framework comes before those that it is built on.
_FRAMEWORKS = {
    "megatron-bridge": _Framework(
        "Megatron-Bridge",
        "logger.log_interval=1",
        "checkpoint.save=null checkpoint.load=null validation.eval_iters=0",
        r"[ /]run_recipe\.py "
        r"| \+*(?:train\.train_iters|logger\.log_interval|checkpoint\.pretrained_checkpoint)=",
        r"(?i:megatron[-._]bridge)",
        r"process_config_with_overrides|parse_hydra_overrides",
        r"(?:from|import) megatron\.bridge",
        overrides.megatron_bridge,
        command_facts.megatron_bridge,
    ),
    "nemo": _Framework(
        "NeMo",
        "trainer.strategy.progress_interval=1, with a TimingCallback",
        f"trainer.limit_val_batches=0 log.ckpt=None trainer.enable_checkpointing=False and {_ANY_FOLDER}",
        r"[ /]nemo llm (?:pretrain|finetune|train) ",
        r" \+*exp_manager\.| --factory[ =]",
        user=r"(?:from|import) nemo\b",
        override=overrides.nemo,
        facts=command_facts.nemo,
    ),
    "megatron": _Framework(
        "Megatron-LM",
        "--log-interval 1",
        "--eval-iters 0 and no --save",
        r"[ /]pretrain_(?:gpt|bert|t5|mamba|hybrid|vlm|retro)\.py "
        r"|^(?=.* --micro-batch-size)(?=.* --(?:tensor|pipeline)-model-parallel-size)"
        r"(?=.* --train-(?:iters|samples))",
        r" --(?:tensor|pipeline)-model-parallel-size[ =]",
        r"from megatron(?:\.training)? import [^\n]*\bpretrain\b",
        override=overrides.megatron,
        facts=command_facts.megatron,
    ),
    "torchtitan": _Framework(
        "torchtitan",
        "--metrics.log_freq 1 (from 0.4, metrics.log_freq in the config function)",
        f"{_ANY_FOLDER} as the dump folder",
        r" torchtitan\.train |[ /]torchtitan/(?:train\.py|run_train\.sh) | --job\.config[-_]file[ =]"
        r"| (?:CONFIG_FILE=\S+\.toml|MODULE=\S+) .*\brun_train\.sh ",
        parser=r"-m \$?\{?(?:torchtitan\.train|TRAIN_FILE)[^\n]*\$@",
        user=r"(?:from|import) torchtitan",
        override=overrides.torchtitan,
        facts=command_facts.torchtitan,
    ),
    "litgpt": _Framework(
        "litgpt",
        "--train.log_interval 1",
        f"{_ANY_FOLDER} as --out_dir",
        r"[ /]litgpt (?:pretrain|finetune\w*) ",
        override=overrides.litgpt,
        facts=command_facts.litgpt,
    ),
    "hf-trainer": _Framework(
        "the Hugging Face Trainer",
        "--logging_steps 1 (or logging_steps=1 in TrainingArguments), with the progress bar on",
        f"save_strategy and eval_strategy 'no', report_to 'none' and {_ANY_FOLDER}",
        r"[ /]run_(?:clm|mlm|plm|fim|glue|ner|qa|summarization|translation)\.py "
        r"|[ /]trl (?:sft|dpo|kto|grpo) ",
        r" --(?:per[-_]device[-_]train[-_]batch[-_]size|save[-_]strategy|logging[-_]steps)[ =]",
        r"(?s)^(?=.*(?:HfArgumentParser|TrlParser)\()(?=.*(?:TrainingArguments|(?:SFT|DPO|GRPO)Config))",
        r"(?:TrainingArguments|SFTConfig)\(",
        overrides.hf_trainer,
        command_facts.hf_trainer,
    ),
    "lightning": _Framework(
        "Lightning",
        "enable_progress_bar=True",
        f"enable_checkpointing=False, limit_val_batches=0 and {_ANY_FOLDER} as default_root_dir",
        r" fit (?:.* )?--trainer\.",
        parser=r"LightningCLI\(",
        user=r"(?m)^(?:from|import) (?:pytorch_)?lightning\b",
        override=overrides.lightning,
    ),
    "nccl-tests": _Framework(
        "nccl-tests",
        "-b and -e, so that it prints at least one size",
        "",
        r"[ /](?:all_reduce|all_gather|reduce_scatter|alltoallv?|broadcast|reduce|sendrecv|gather|scatter"
        r"|hypercube)_perf(?:_mpi)? ",
        override=overrides.nccl_tests,
    ),
    "deepspeed": _Framework(
        "DeepSpeed",
        '"steps_per_print": 1 in its JSON config',
        f"no saving and {_ANY_FOLDER}",
        "(?!)",
        r"^ (?:\S*/)?deepspeed | --deepspeed(?:_config)?[ =]",
        user=r"deepspeed\.initialize\(",
    ),
}
_ALIASES = {
    "megatron-lm": "megatron",
    "bridge": "megatron-bridge",
    "nemo2": "nemo",
    "hf": "hf-trainer",
    "huggingface": "hf-trainer",
    "transformers": "hf-trainer",
    "pytorch-lightning": "lightning",
}
_CERTAIN = 3
_SOURCE_BYTES = 500_000
_TRAINS = re.compile(r"python[\d.]*|torchrun|deepspeed|accelerate|.*\.(?:py|sh|bash|sbatch|slurm)")


def prepare(command: Sequence[str], framework: str | None) -> Workload:
    """The user's command as probes run it. `framework` may be "none" to leave it as it is."""
    given = _known(framework)
    calls = calls_in(command)
    refuse_submitters(calls)
    if given == "none":
        return Workload(tuple(command), facts={"framework": "none"})

    names = [given] if given else list(_FRAMEWORKS)
    matches = [(_evidence(_FRAMEWORKS[name], call), name, call) for name in names for call in reversed(calls)]
    evidence, name, call = max(matches, key=lambda match: match[0], default=(0, "", None))
    if call is None or not (evidence or given):
        return Workload(tuple(command), notes=_notes_on_unknown(calls))
    if not evidence:
        call = next((call for call in reversed(calls) if any(map(_TRAINS.fullmatch, call.names))), call)

    known = _FRAMEWORKS[name]
    # A name given by the user settles it, unless the script is seen to set up the framework by itself.
    certain = evidence == _CERTAIN or bool(given and not re.search(known.user, _source(call)))
    if obstacle := _obstacle(call, evidence):
        note = f"autotune cannot reach the arguments {obstacle}. {_by_hand(known)}"
        return Workload(tuple(command), notes=(note,), facts={"framework": name})

    facts = {"framework": name} | known.facts(call)
    edits, words = overrides.Edits(call, certain), call.words
    known.override(edits)
    notes = edits.notes()
    if not certain or name == "deepspeed":
        notes = [note for note in notes if note.startswith("A probe")]
        notes.append(
            f"The script may not take {known.title}'s options, so none were added. {_by_hand(known)}"
        )
    if call.words == words:
        return Workload(tuple(command), notes=tuple(notes), facts=facts)
    call.keep_place_for_args()
    return Workload(call.command(), notes=tuple(notes), facts=facts)


def logging_hint(framework: str | None) -> str:
    """A sentence on what to change when a job logs too few steps."""
    if known := _FRAMEWORKS.get(framework or ""):
        return f"To make {known.title} log every step, set {known.logging}."
    return (
        "Make the job log every step (Megatron: --log-interval 1; torchtitan: --metrics.log_freq 1; Hugging "
        "Face: --logging_steps 1), or print each step's seconds and give --step-regex."
    )


def _known(framework: str | None) -> str | None:
    if framework is None:
        return None
    name = framework.strip().lower().replace("_", "-")
    name = _ALIASES.get(name, name)
    if name not in (valid := [*_FRAMEWORKS, "none"]):
        raise InputError(f"Unknown framework '{framework}'.{suggest(name, valid)}")
    return name


def _evidence(known: _Framework, call: Call) -> int:
    """How sure it is that a call trains with the framework. 0 is no sign of it."""
    if call.words[0] in ("echo", "cd", "cp", "cat", "ls", "export", "test", "[", "pip", "tee", "mkdir"):
        return 0
    text, source = f" {' '.join(call.words)} ", _source(call)
    if re.search(known.takes_options, text) or re.search(known.parser, source):
        return _CERTAIN
    if re.search(known.user, source):
        return 2
    return 1 if re.search(known.resembles, text) else 0


def _script(call: Call) -> str | None:
    """The first Python script, else the last shell script: a wrapper comes before what it starts."""
    scripts = [word for word in call.words if word.endswith((".py", *SHELL_SUFFIXES)) and "=" not in word]
    return next((script for script in scripts if script.endswith(".py")), scripts[-1] if scripts else None)


def _source(call: Call) -> str:
    script = _script(call)
    if script is None or not os.path.isfile(script):
        return ""
    try:
        with open(script, encoding="utf-8", errors="replace") as file:
            return file.read(_SOURCE_BYTES)
    except OSError:
        return ""


def _obstacle(call: Call, evidence: int) -> str | None:
    script, words = _script(call), call.words
    if call.wraps_script:
        return "inside a nested, quoted command"
    if script is None:
        return None
    if script.endswith(".py"):
        only_config = re.fullmatch(r"\S+\.(?:json|ya?ml)", " ".join(words[words.index(script) + 1 :]))
        return f"in {words[-1]}" if only_config else None
    # A shell script passes them on if it ends its command with "$@", or is given a place for them.
    passes_on = evidence == _CERTAIN or "{args}" in words or re.search(r"\$@|\$\{@", _source(call))
    return None if passes_on else f"inside {script}"


def _by_hand(known: _Framework) -> str:
    return f"Make sure that probes run with {known.safe}." if known.safe else ""


def _notes_on_unknown(calls: Sequence[Call]) -> tuple[str, ...]:
    scripts = [script for call in calls if (script := _script(call))]
    if not scripts or scripts[-1].endswith(".py"):
        return ()
    return (
        f"autotune cannot reach the arguments inside {scripts[-1]}. Make sure that probes neither save over "
        "your checkpoints nor resume from each other: $AUTOTUNE_PROBE_DIR is a fresh folder for each.",
    )
