"""litgpt's `pretrain` and `finetune` commands."""

from autotune.probe.frameworks.base import ANY_FOLDER, NEVER, Edits, Framework, Why
from autotune.shell.commands import Call


class Litgpt(Framework):
    name = title = "litgpt"
    logging = "--train.log_interval 1"
    safe = f"{ANY_FOLDER} as --out_dir"
    takes_options = r"[ /]litgpt (?:pretrain|finetune\w*) "

    def override(self, edits: Edits) -> None:
        edits.set(Why.EVERY_STEP, "--train.log_interval", "1")
        edits.set(Why.NO_EVALUATION, "--eval.interval", NEVER)
        edits.set(Why.NO_EVALUATION, "--eval.initial_validation", "false")
        edits.set(Why.NO_SAVING, "--train.save_interval", NEVER)
        edits.set(Why.OWN_FOLDER, "--out_dir", "{probe_dir}")
        if (edits.call.get("--resume") or "").lower() in ("true", "auto"):
            edits.set(Why.NO_RESUMING, "--resume", "false")
        edits.set(Why.NO_TRACKER, "--logger_name", "csv")

    def facts(self, call: Call) -> dict[str, str]:
        return {"lora": "true"} if {"finetune", "finetune_lora"} & set(call.names) else {}
