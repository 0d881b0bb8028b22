"""The Hugging Face Trainer, and TRL's trainers that build on it."""

from autotune.probe.frameworks.base import ANY_FOLDER, Edits, Framework, Why
from autotune.shell.commands import Call


class HfTrainer(Framework):
    name, title, aliases = "hf-trainer", "the Hugging Face Trainer", ("hf", "huggingface", "transformers")
    logging = "--logging_steps 1 (or logging_steps=1 in TrainingArguments), with the progress bar on"
    safe = f"save_strategy and eval_strategy 'no', report_to 'none' and {ANY_FOLDER}"
    takes_options = (
        r"[ /]run_(?:clm|mlm|plm|fim|glue|ner|qa|summarization|translation)\.py "
        r"|[ /]trl (?:sft|dpo|kto|grpo) "
    )
    resembles = r" --(?:per[-_]device[-_]train[-_]batch[-_]size|save[-_]strategy|logging[-_]steps)[ =]"
    parser = r"(?s)^(?=.*(?:HfArgumentParser|TrlParser)\()(?=.*(?:TrainingArguments|(?:SFT|DPO|GRPO)Config))"
    user = r"(?:TrainingArguments|SFTConfig)\("
    batch_options = (("--per_device_train_batch_size", None), ("--gradient_accumulation_steps", 1))
    batch_is_global, length_option = False, "--block_size"

    def override(self, edits: Edits) -> None:
        call = edits.call
        edits.set(Why.EVERY_STEP, "--logging_steps", "1")
        edits.change(Why.EVERY_STEP, "--logging_strategy", "steps")
        strategy = "--evaluation_strategy" if call.has("--evaluation_strategy") else "--eval_strategy"
        edits.set(Why.NO_EVALUATION, strategy, "no")
        edits.remove(Why.NO_EVALUATION, "--do_eval", "--do_predict", "--eval_on_start")
        edits.remove(Why.NO_EVALUATION, "--load_best_model_at_end")
        edits.set(Why.NO_SAVING, "--save_strategy", "no")
        edits.remove(Why.NO_SAVING, "--push_to_hub", "--hub_model_id")
        edits.set(Why.OWN_FOLDER, "--output_dir", "{probe_dir}")
        edits.change(Why.OWN_FOLDER, "--logging_dir", "{probe_dir}")
        if (call.get("--resume_from_checkpoint") or "").lower() in ("true", "latest"):
            edits.remove(Why.NO_RESUMING, "--resume_from_checkpoint")
        if edits.certain:  # other scripts pass this option to accelerate, which knows no "none"
            edits.set(Why.NO_TRACKER, "--report_to", "none")

    def facts(self, call: Call) -> dict[str, str]:
        switches = {"compile": "--torch_compile", "deterministic": "--full_determinism", "lora": "--use_peft"}
        facts = call.switches(switches)
        if call.get("--fsdp") or call.has("--use_fsdp"):
            facts["fsdp"] = "true"
        return facts
