"""Megatron-DeepSpeed, a fork of Megatron-LM from before most of the options that autotune searches."""

from autotune.probe.frameworks.megatron import SIZES, Megatron
from autotune.shell.commands import Call

_ITS_OWN = r" --(?:deepspeed|zero-stage[ =]|no-pipeline-parallel |ds-sequence-parallel)"


class MegatronDeepSpeed(Megatron):
    name, title, aliases = "megatron-deepspeed", "Megatron-DeepSpeed", ("megatron-ds",)
    takes_options = rf"^(?=.*{_ITS_OWN}).*?(?:{Megatron.takes_options})"
    resembles = rf"^(?=.*{_ITS_OWN}).*{Megatron.resembles}"
    parser = rf"(?s)^(?=.*\nimport deepspeed\b).*{Megatron.parser}"

    def facts(self, call: Call) -> dict[str, str]:
        sizes = {fact: f"--{SIZES[fact]}" for fact in ("tp", "pp")} | {"zero_stage": "--zero-stage"}
        return call.sizes(sizes)
