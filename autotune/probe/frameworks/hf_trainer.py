"""The Hugging Face Trainer, and TRL's trainers that build on it."""

from autotune.probe.frameworks.base import ANY_FOLDER, Edits, Framework, Lookup, Why, config_in, is_on
from autotune.scalars import boolean
from autotune.shell.commands import Call

_TEXTS = {
    "model": "model_name_or_path",
    "attention": "attn_implementation",
    "optimizer": "optim",
    "compile_mode": "torch_compile_mode",
}
_SWITCHES = {
    "compile": ("torch_compile",),
    "compiled_model": ("torch_compile",),
    "deterministic": ("full_determinism",),
    "lora": ("use_peft",),
    "liger": ("use_liger_kernel",),
    "recompute": ("activation_checkpointing", "gradient_checkpointing"),
}
SWITCHED_OFF = {
    **dict.fromkeys(("do_eval", "do_predict", "eval_on_start", "load_best_model_at_end"), Why.NO_EVALUATION),
    "push_to_hub": Why.NO_SAVING,
}


class HfTrainer(Framework):
    name, title, aliases = "hf-trainer", "the Hugging Face Trainer", ("hf", "huggingface", "transformers")
    logging = "--logging_steps 1 (or logging_steps=1 in TrainingArguments), with the progress bar on"
    safe = f"save_strategy and eval_strategy 'no', report_to 'none', no push_to_hub and {ANY_FOLDER}"
    takes_options = (
        r"[ /]run_(?:clm|mlm|plm|fim|glue|ner|qa|summarization|translation)\.py "
        r"|[ /]trl (?:sft|dpo|kto|grpo) |[ /]swift (?:pt|sft|rlhf) |[ /](?:llamafactory-cli|lmf) train --"
    )
    resembles = r" --(?:per[-_]device[-_]train[-_]batch[-_]size|save[-_]strategy|logging[-_]steps)[ =]"
    parser = r"(?s)^(?=.*(?:HfArgumentParser|TrlParser)\()(?=.*(?:TrainingArguments|(?:SFT|DPO|GRPO)Config))"
    user = r"(?:TrainingArguments|SFTConfig)\(|from llamafactory\.train"
    batch_options = (("--per_device_train_batch_size", None), ("--gradient_accumulation_steps", 1))
    batch_is_global, length_option = False, "--block_size"

    def override(self, edits: Edits) -> None:
        call, config = edits.call, config_in(edits.call)
        edits.set(Why.EVERY_STEP, "--logging_steps", "1")
        edits.change(Why.EVERY_STEP, "--logging_strategy", "steps")
        strategy = "--evaluation_strategy" if call.has("--evaluation_strategy") else "--eval_strategy"
        edits.set(Why.NO_EVALUATION, strategy, "no")
        edits.set(Why.NO_SAVING, "--save_strategy", "no")
        for name, why in SWITCHED_OFF.items():
            edits.remove(why, f"--{name}")
            if is_on(config, name):
                edits.set(why, f"--{name}", "false")
        edits.remove(Why.NO_SAVING, "--hub_model_id")
        edits.set(Why.OWN_FOLDER, "--output_dir", "{probe_dir}")
        edits.change(Why.OWN_FOLDER, "--logging_dir", "{probe_dir}")
        if (call.get("--resume_from_checkpoint") or "").lower() in ("true", "latest"):
            edits.remove(Why.NO_RESUMING, "--resume_from_checkpoint")
        if edits.certain:  # other scripts pass this option to accelerate, which knows no "none"
            edits.set(Why.NO_TRACKER, "--report_to", "none")

    def facts(self, call: Call) -> dict[str, str]:
        """Return what the arguments and the config file suggest, until the first launch settles it."""
        config = config_in(call)
        facts = facts_from(lambda name: config(name) if (v := call.get(f"--{name}")) is None else v or "true")
        return facts | ({"fsdp": "true"} if call.has("--use_fsdp") else {})


def facts_from(option: Lookup) -> dict[str, str]:
    """Return the facts that follow from the Trainer's options."""
    facts = {fact: value for fact, name in _TEXTS.items() if (value := option(name))}
    truths = {fact: boolean(next(filter(None, map(option, names)), "")) for fact, names in _SWITCHES.items()}
    facts |= {fact: str(truth).lower() for fact, truth in truths.items() if truth is not None}
    sizes = option("per_device_train_batch_size") or "", option("gradient_accumulation_steps") or "1"
    if all(size.isdecimal() and 0 < int(size) < 2**16 for size in sizes):
        facts |= {"micro_batch": sizes[0], "accumulation": sizes[1]}
        facts["rank_batch"] = str(int(sizes[0]) * int(sizes[1]))
    if (option("fsdp") or "false") != "false":
        facts["fsdp"] = "true"
    if (option("resume_from_checkpoint") or "false").lower() not in ("false", "none"):
        facts["checkpoint"] = "state"
    return facts
