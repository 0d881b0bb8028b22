"""ms-swift's `megatron` command, which trains on Megatron Core and has options of its own."""

from autotune.probe.frameworks.base import ANY_FOLDER, NEVER, Edits, Framework, Why, config_in
from autotune.probe.frameworks.megatron import SIZES, facts_in_name
from autotune.shell.commands import Call
from autotune.versions import installed, is_older

# Release 4 renamed these after the Hugging Face Trainer's.
_NEW = ("logging_steps", "eval_steps", "save_steps", "output_dir")
_OLD = ("log_interval", "eval_interval", "save_interval", "save")


class SwiftMegatron(Framework):
    name, title = "swift-megatron", "ms-swift's megatron"
    logging = "--logging_steps 1 (before release 4, --log_interval 1)"
    safe = f"intervals for saving and evaluation that never come, and {ANY_FOLDER}"
    takes_options = r"[ /]megatron (?:pt|sft|rlhf) |swift[/.]cli[/.]_megatron[/.](?:pt|sft|rlhf)\b"

    def override(self, edits: Edits) -> None:
        call, config = edits.call, config_in(edits.call)
        used = [names for names in (_NEW, _OLD) for n in names if call.may_have(f"--{n}") or config(n)]
        log, evaluate, save, folder = [*used, _OLD if is_older(installed("ms-swift"), "4") else _NEW][0]
        edits.set(Why.EVERY_STEP, f"--{log}", "1")
        edits.set(Why.NO_EVALUATION, f"--{evaluate}", NEVER)
        edits.set(Why.NO_SAVING, f"--{save}", NEVER)
        edits.set(Why.OWN_FOLDER, f"--{folder}", "{probe_dir}")
        for why, name, value in (
            (Why.NO_SAVING, "save_strategy", "steps"),  # or it works out the intervals by itself
            (Why.NO_SAVING, "save_retain_interval", NEVER),
            (Why.OWN_FOLDER, "tensorboard_dir", "{probe_dir}"),
        ):
            if call.may_have(f"--{name}") or config(name):
                edits.set(why, f"--{name}", value)

    def facts(self, call: Call) -> dict[str, str]:
        model = call.get("--model")
        facts = facts_in_name(model.rstrip("/").rpartition("/")[2]) if model else {}
        if tuner := call.get("--tuner_type") or call.get("--train_type"):
            facts["lora"] = str(tuner.startswith("lora")).lower()
        facts |= call.sizes({fact: f"--{name}" for fact, name in SIZES.items()})
        return facts | call.switches({"sequence_parallel": "--sequence_parallel"}) | {"uses_te": "true"}
