"""torchtitan, which renames its options between releases."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from autotune.files import read_text
from autotune.hook import checkpoints
from autotune.hook.torchtitan_facts import AMOUNTS
from autotune.probe.frameworks.base import ANY_FOLDER, NEVER, Edits, Framework, Why, config_at
from autotune.probe.frameworks.reach import SUBCOMMAND
from autotune.shell.commands import Call
from autotune.versions import installed, release

_WRAPPER = "autotune_hook.torchtitan_recipe"
_LOSES_PYTHONPATH = r"\b(?:docker|podman|kubectl|ssh) |PYTHONPATH=(?!\S*\$\{?PYTHONPATH)"


class Torchtitan(Framework):
    name = title = "torchtitan"
    logging = "--metrics.log_freq 1 (from 0.4, metrics.log_freq in the config function)"
    safe = f"{ANY_FOLDER} as the dump folder"
    takes_options = (
        r" torchtitan\.train |[ /]torchtitan/(?:train\.py|run_train\.sh) | --job\.config[-_]file[ =]"
        r"| (?:CONFIG_FILE=\S+\.toml|MODULE=\S+) .*\brun_train\.sh "
    )
    parser = r"-m \$?\{?(?:torchtitan\.train|TRAIN_FILE)[^\n]*\$@"
    user = r"(?:from|import) torchtitan"

    def override(self, edits: Edits) -> None:
        call, version = edits.call, _version(edits.call)
        if version is None:
            edits.warn(
                "torchtitan 0.3 and 0.4 name their options differently, and neither is installed here. Add "
                "`--dump_folder {probe_dir} --metrics.log_freq 1` (0.3) or `--output-dir {probe_dir}` (0.4), "
                "or probes will write to the job's own folder."
            )
            return
        if version >= (0, 4):
            _wrap_recipe(edits)
            return
        if subcommand := next(filter(SUBCOMMAND.fullmatch, call.words[-1:]), None):
            call.remove_switch([subcommand])
        edits.set(Why.EVERY_STEP, "--metrics.log_freq", "1")
        dump_folder = "--dump_folder" if version >= (0, 3) else "--job.dump_folder"
        edits.set(Why.OWN_FOLDER, dump_folder, "{probe_dir}")
        edits.set(Why.OWN_FOLDER, "--checkpoint.folder", "checkpoint")  # an absolute one would escape that
        edits.set(Why.OWN_FOLDER, "--metrics.save_tb_folder", "tb")
        edits.set(Why.NO_RESUMING, "--checkpoint.load_step", "-1")  # the new folder has no step to load
        edits.set(Why.NO_SAVING, "--checkpoint.interval", NEVER)  # turning it off would also stop a load
        edits.remove(Why.NO_TRACKER, "--metrics.enable_wandb")
        validation = "--validator" if version >= (0, 3) else "--validation"
        if version >= (0, 2) or any(word.startswith(validation) for word in call.words):
            edits.set(Why.NO_EVALUATION, f"{validation}.freq", NEVER)
        if version > (0,) and not call.has("--debug.seed", "--training.seed"):
            edits.set(Why.FIXED_SEED, "--debug.seed" if version >= (0, 2, 1) else "--training.seed", "0")
        if subcommand and "{args}" in call.words:
            call.remove_switch(["{args}"])
        elif subcommand:
            edits.warn(f"Options must come before {subcommand}. For `autotune run`, write {{args}} there.")
        call.append(["{args}", subcommand] if subcommand else [])

    def facts(self, call: Call) -> dict[str, str]:
        given = _options_of(call)
        amounts = {fact: given(option) for option, fact in AMOUNTS.items()}
        facts = {fact: str(int(amount)) for fact, amount in amounts.items() if amount.isdecimal()}
        if schedule := given("parallelism.pipeline_parallel_schedule"):
            facts["schedule"] = schedule
        if "dataloader" in given("checkpoint.exclude_from_loading"):
            facts["checkpoint"] = "weights"
        elif kind := checkpoints.of_torchtitan(
            given("dump_folder") or given("job.dump_folder") or given("output_dir") or "outputs",
            given("checkpoint.folder") or "checkpoint",
        ):
            facts["checkpoint"] = kind
        if int(facts.get("dp_shard", 0)) > 1:
            facts["fsdp"] = "true"
        if call.has("--compile.enable", "--training.compile"):
            facts |= {"compile": "true", "compiled_model": "true"}
        if (_version(call) or ()) >= (0, 4):
            facts["options"] = ""
        return facts


def _options_of(call: Call) -> Callable[[str], str]:
    """Return a function for an option's value in the command, or else in its TOML file, or else ""."""
    config = config_at(
        None if call.hides_options else call.get("--job.config_file") or call.get("CONFIG_FILE")
    )
    return lambda option: call.get(f"--{option}") or config(option) or ""


def _wrap_recipe(edits: Edits) -> None:
    """From 0.4 the settings have no options, so a module of the hook makes them in the recipe."""
    edits.set(Why.OWN_FOLDER, "--output-dir", "{probe_dir}")
    edits.remove(Why.NO_RESUMING, "--resume-step")
    edits.change(Why.NO_RESUMING, "--resume-step", "-1")
    command = " ".join(edits.call.command())
    if edits.certain and (
        "{shim}" in command or not re.search(_LOSES_PYTHONPATH, command + edits.call.source)
    ):
        edits.add(Why.WRAPPED, "--module", _WRAPPER)
    else:
        edits.warn(
            "autotune cannot reach this recipe without {shim} before the trainer. Make sure that its "
            "checkpointer.folder is a relative path, and its metrics.log_freq is 1."
        )


def _version(call: Call) -> tuple[int, ...] | None:
    """Return the release that a call is written for. (0,) stands for any that reads a TOML file."""
    checkout = Path("assets/version.txt")
    is_here = os.path.isdir("torchtitan") and os.path.isfile(checkout) and os.access(checkout, os.R_OK)
    found = release(read_text(checkout) if is_here else installed("torchtitan"))[:3] or None
    if call.may_have("--output-dir") or call.may_have("--resume-step"):
        return (0, 4)
    if call.has("--config", "MODULE", "CONFIG"):
        has_dotted = any(re.match(r"--\w+\.\w|--dump.folder", word) for word in call.words)
        return (0, 3) if has_dotted else found and max(found, (0, 3))
    if call.has("--job.config_file", "CONFIG_FILE"):
        # Between releases a checkout has the old number and the new options.
        return found if found and (0, 2, 1) <= found < (0, 3) else (0,)
    return found or (0,)
