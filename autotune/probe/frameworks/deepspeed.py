"""DeepSpeed, which leaves arguments and saving to the script."""

from autotune.probe.frameworks.base import ANY_FOLDER, Framework


class DeepSpeed(Framework):
    name, title = "deepspeed", "DeepSpeed"
    logging = '"steps_per_print": 1 and "log_level": "info" in its JSON config'
    safe = f"no saving and {ANY_FOLDER}"
    resembles = r"^ (?:\S*/)?deepspeed | --deepspeed(?:_config)?[ =]"
    user = r"deepspeed\.initialize\("
