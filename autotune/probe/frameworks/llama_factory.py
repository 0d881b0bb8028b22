"""LLaMA-Factory with a config file, after which it takes OmegaConf's `key=value` overrides."""

from autotune.probe.frameworks.base import ANY_FOLDER, Edits, Framework, Why, config_in, is_on
from autotune.probe.frameworks.hf_trainer import SWITCHED_OFF, facts_from
from autotune.shell.commands import Call
from autotune.versions import installed, is_older


class LlamaFactory(Framework):
    name, title, aliases, built_on = "llamafactory", "LLaMA-Factory", ("llama-factory",), "hf-trainer"
    logging = "logging_steps: 1"
    safe = f"save_strategy and eval_strategy 'no', push_to_hub false and {ANY_FOLDER} as output_dir"
    takes_options = r"(?:[ /](?:llamafactory-cli|lmf)| llamafactory\.cli) train \S+\.(?:ya?ml|json) "

    def override(self, edits: Edits) -> None:
        if is_older(installed("llamafactory"), "0.9.3"):
            edits.warn(f"Before 0.9.3, it takes nothing after its file. Make sure that has {self.safe}.")
            return
        config = config_in(edits.call)
        edits.set(Why.EVERY_STEP, "logging_steps", "1")
        # Without the quotes, YAML would make it false.
        edits.set(Why.NO_EVALUATION, "eval_strategy", '"no"')
        edits.set(Why.NO_SAVING, "save_strategy", '"no"')
        for name, why in SWITCHED_OFF.items():
            if edits.call.has(name) or is_on(config, name):
                edits.set(why, name, "false")
        edits.set(Why.OWN_FOLDER, "output_dir", '"{probe_dir}"')
        if (edits.call.get("resume_from_checkpoint") or config("resume_from_checkpoint")) in ("true", "True"):
            edits.set(Why.NO_RESUMING, "resume_from_checkpoint", "null")
        edits.set(Why.NO_TRACKER, "report_to", "none")

    def facts(self, call: Call) -> dict[str, str]:
        config = config_in(call)

        def given(name: str) -> str | None:
            return call.get(name) or config(name)

        lora = {"lora": str(kind == "lora").lower()} if (kind := given("finetuning_type")) else {}
        return facts_from(given) | lora | {"options": ""}
