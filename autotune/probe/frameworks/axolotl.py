"""Axolotl, whose options override the keys of its config file."""

from autotune.probe.frameworks.base import ANY_FOLDER, NEVER, Edits, Framework, Why, config_in
from autotune.probe.frameworks.hf_trainer import facts_from
from autotune.shell.commands import Call

_OWN_NAMES = {
    "model_name_or_path": "base_model",
    "per_device_train_batch_size": "micro_batch_size",
    "optim": "optimizer",
}


class Axolotl(Framework):
    name, title, built_on = "axolotl", "Axolotl", "hf-trainer"
    logging = "logging_steps: 1"
    safe = f"no saving, no evaluation, no hub_model_id and {ANY_FOLDER} as output_dir"
    takes_options = r"[ /]axolotl train | axolotl\.cli\.train "

    def override(self, edits: Edits) -> None:
        call, config = edits.call, config_in(edits.call)
        call.end_options_at("--", after="train")  # what follows is its launcher's
        edits.set(Why.EVERY_STEP, "--logging-steps", "1")
        # It reads "no" as false unless the file has the key, and refuses an interval beside a count.
        edits.set(Why.NO_EVALUATION, "--eval-steps", "0")
        edits.set(Why.NO_EVALUATION, "--evals-per-epoch", "0")
        for key, value in (("eval_strategy", "no"), ("early_stopping_patience", "0")):
            if config(key) not in (None, "false"):
                edits.set(Why.NO_EVALUATION, f"--{key.replace('_', '-')}", value)
        if config("do_bench_eval") == "true":
            edits.set(Why.NO_EVALUATION, "--no-do-bench-eval")
        edits.set(Why.NO_SAVING, "--save-strategy", "steps")
        edits.set(Why.NO_SAVING, "--save-steps", NEVER)
        edits.set(Why.NO_SAVING, "--saves-per-epoch", "0")
        edits.set(Why.NO_SAVING, "--hub-model-id", "")
        edits.set(Why.OWN_FOLDER, "--output-dir", "{probe_dir}")

    def facts(self, call: Call) -> dict[str, str]:
        config = config_in(call)

        def given(name: str) -> str | None:
            key = _OWN_NAMES.get(name, name)
            return config(key) if (value := call.get(f"--{key}")) is None else value or "true"

        lora = {"lora": "true"} if given("adapter") in ("lora", "qlora") else {}
        return facts_from(given) | lora | {"options": ""}
