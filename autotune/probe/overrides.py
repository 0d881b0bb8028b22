"""For each framework, the changes to its arguments that make a probe quick to read and harmless."""

import importlib.metadata
import os
import re
from pathlib import Path

from autotune.probe.commands import Call

_NEVER = "1000000000"
_EVERY_STEP = "logs every step"
_NO_EVALUATION = "does not evaluate"
_NO_SAVING = "saves no checkpoint"
_OWN_FOLDER = "writes to a folder of its own"
_NO_TRACKER = "opens no experiment tracker"


class Edits:
    """Changes a call and remembers why. Unless `certain`, only options that are already there change."""

    def __init__(self, call: Call, certain: bool) -> None:
        self.call = call
        self.certain = certain
        self._done: dict[str, list[str]] = {}
        self._warnings: list[str] = []

    def set(self, why: str, name: str, value: str | None = None) -> None:
        if self.certain or self.call.has(name):
            self._done.setdefault(why, []).append(self.call.set(self._as_typed(name), value))

    def change(self, why: str, name: str, value: str) -> None:
        if self.call.has(name):
            self.set(why, name, value)

    def remove(self, why: str, *names: str) -> None:
        for name in names:
            if self.call.remove(name):
                self._done.setdefault(why, []).append(f"without {name}")

    def warn(self, sentence: str) -> None:
        self._warnings.append(sentence)

    def notes(self) -> list[str]:
        done = [f"A probe {why}: {', '.join(how)}." for why, how in self._done.items()]
        return done + self._warnings

    def _as_typed(self, name: str) -> str:
        """The user's own spelling is the one that their script is known to take."""
        keys = (word.partition("=")[0] for word in self.call.words)
        return next((key for key in keys if key.replace("_", "-") == name.replace("_", "-")), name)


def megatron(edits: Edits) -> None:
    edits.set(_EVERY_STEP, "--log-interval", "1")
    edits.set(_NO_EVALUATION, "--eval-iters", "0")
    edits.remove(_NO_SAVING, "--save")
    edits.remove(_NO_TRACKER, "--wandb-project", "--wandb-exp-name", "--wandb-save-dir", "--wandb-entity")
    edits.change(_OWN_FOLDER, "--tensorboard-dir", "{probe_dir}")
    if edits.call.hides_options:  # these cannot be taken out of a variable or a script, but the last one wins
        edits.set(_OWN_FOLDER, "--save", "{probe_dir}")
        edits.set(_NO_TRACKER, "--wandb-project", "")
    if edits.call.has("--yaml-cfg"):
        edits.warn(
            "Megatron ignores arguments beside --yaml-cfg: turn saving and evaluation off in that file."
        )


def megatron_bridge(edits: Edits) -> None:
    edits.set(_EVERY_STEP, "logger.log_interval", "1")
    # The setting has moved between releases. Bridge skips a forced (++) key that it does not have.
    if any(word.startswith("validation.") for word in edits.call.words):
        edits.set(_NO_EVALUATION, "validation.eval_iters", "0")
        edits.change(_NO_EVALUATION, "train.eval_iters", "0")
    else:
        edits.set(_NO_EVALUATION, "++validation.eval_iters", "0")
        edits.set(_NO_EVALUATION, "++train.eval_iters", "0")
    edits.set(_NO_SAVING, "checkpoint.save", "null")
    if not edits.call.has("checkpoint.load"):  # a recipe's default is the folder that it saves to
        edits.set("does not resume", "checkpoint.load", "null")
    edits.set(_OWN_FOLDER, "logger.tensorboard_dir", "{probe_dir}")
    edits.set(_NO_TRACKER, "logger.wandb_project", "null")
    edits.change(_NO_TRACKER, "logger.mlflow_experiment", "null")
    edits.change(_NO_TRACKER, "logger.comet_project", "null")


def nemo(edits: Edits) -> None:
    edits.change(_EVERY_STEP, "trainer.strategy.progress_interval", "1")
    edits.set(_NO_EVALUATION, "trainer.limit_val_batches", "0")
    edits.set(_NO_SAVING, "log.ckpt", "None")
    edits.set(_NO_SAVING, "trainer.enable_checkpointing", "False")
    edits.set(_OWN_FOLDER, "log.log_dir", "{probe_dir}")
    edits.change(_OWN_FOLDER, "log.explicit_log_dir", "{probe_dir}")
    edits.set(_NO_TRACKER, "log.wandb", "None")
    if "nemo" in edits.call.names and not {"-y", "--yes", "--no-confirm"} & set(edits.call.words):
        edits.set("does not wait for an answer", "--yes")


def torchtitan(edits: Edits) -> None:
    call, version = edits.call, _torchtitan_version(edits.call)
    if version is None:
        edits.warn(
            "torchtitan 0.3 and 0.4 name their options differently, and neither is installed here. Add "
            "`--dump_folder {probe_dir} --metrics.log_freq 1` (0.3) or `--output-dir {probe_dir}` (0.4), "
            "or probes will write to the job's own folder."
        )
        return
    if version >= (0, 4):
        edits.set(_OWN_FOLDER, "--output-dir", "{probe_dir}")
        edits.warn("torchtitan 0.4 takes no other options: set metrics.log_freq = 1 in the config function.")
        return
    edits.set(_EVERY_STEP, "--metrics.log_freq", "1")
    edits.set(_OWN_FOLDER, "--dump_folder" if version >= (0, 3) else "--job.dump_folder", "{probe_dir}")
    edits.set(
        _OWN_FOLDER, "--checkpoint.folder", "checkpoint"
    )  # an absolute one would escape the dump folder
    edits.set(_NO_SAVING, "--checkpoint.interval", _NEVER)  # turning checkpoints off would also stop a load
    edits.remove(_NO_TRACKER, "--metrics.enable_wandb")
    validation = "--validator" if version >= (0, 3) else "--validation"
    if version >= (0, 2) or any(word.startswith(validation) for word in call.words):
        edits.set(_NO_EVALUATION, f"{validation}.freq", _NEVER)
    if version > (0,) and not call.has("--debug.seed", "--training.seed"):
        edits.set("has a fixed seed", "--debug.seed" if version >= (0, 2, 1) else "--training.seed", "0")


def _torchtitan_version(call: Call) -> tuple[int, ...] | None:
    """(0,) stands for some release that reads a TOML file."""
    found: tuple[int, ...] | None = None
    try:
        checkout = Path("assets/version.txt")
        is_checkout = os.path.isdir("torchtitan") and checkout.is_file()
        text = (
            checkout.read_text(errors="replace") if is_checkout else importlib.metadata.version("torchtitan")
        )
        found = tuple(map(int, re.findall(r"\d+", text)[:3])) or None
    except (OSError, importlib.metadata.PackageNotFoundError):
        pass
    if call.has("--output-dir", "--resume-step"):
        return (0, 4)
    if call.has("--config", "MODULE", "CONFIG"):
        has_dotted = any(re.match(r"--\w+\.\w|--dump.folder", word) for word in call.words)
        return (0, 3) if has_dotted else found and max(found, (0, 3))
    if call.has("--job.config_file", "CONFIG_FILE"):
        # Between releases a checkout has the old number and the new options.
        return found if found and (0, 2, 1) <= found < (0, 3) else (0,)
    return found or (0,)


def hf_trainer(edits: Edits) -> None:
    call = edits.call
    edits.set(_EVERY_STEP, "--logging_steps", "1")
    edits.change(_EVERY_STEP, "--logging_strategy", "steps")
    edits.set(
        _NO_EVALUATION,
        "--evaluation_strategy" if call.has("--evaluation_strategy") else "--eval_strategy",
        "no",
    )
    edits.remove(_NO_EVALUATION, "--do_eval", "--do_predict", "--eval_on_start", "--load_best_model_at_end")
    edits.set(_NO_SAVING, "--save_strategy", "no")
    edits.remove(_NO_SAVING, "--push_to_hub", "--hub_model_id")
    edits.set(_OWN_FOLDER, "--output_dir", "{probe_dir}")
    edits.change(_OWN_FOLDER, "--logging_dir", "{probe_dir}")
    if (call.get("--resume_from_checkpoint") or "").lower() in ("true", "latest"):
        edits.remove("does not resume", "--resume_from_checkpoint")
    if edits.certain:  # other scripts pass this option to accelerate, which knows no "none"
        edits.set(_NO_TRACKER, "--report_to", "none")


def litgpt(edits: Edits) -> None:
    edits.set(_EVERY_STEP, "--train.log_interval", "1")
    edits.set(_NO_EVALUATION, "--eval.interval", _NEVER)
    edits.set(_NO_EVALUATION, "--eval.initial_validation", "false")
    edits.set(_NO_SAVING, "--train.save_interval", _NEVER)
    edits.set(_OWN_FOLDER, "--out_dir", "{probe_dir}")
    if (edits.call.get("--resume") or "").lower() in ("true", "auto"):
        edits.set("does not resume", "--resume", "false")
    edits.set(_NO_TRACKER, "--logger_name", "csv")


def lightning(edits: Edits) -> None:
    call = edits.call
    edits.set(_NO_EVALUATION, "--trainer.limit_val_batches", "0")
    edits.set(_OWN_FOLDER, "--trainer.default_root_dir", "{probe_dir}")
    if call.has("--config", "-c", "--trainer.callbacks", "--trainer.callbacks+", "--trainer"):
        # Lightning refuses to turn checkpoints off while a ModelCheckpoint callback is listed.
        edits.warn("A ModelCheckpoint with a dirpath of its own still saves there: take it out for tuning.")
    else:
        edits.set(_NO_SAVING, "--trainer.enable_checkpointing", "false")
    if not (call.get("--seed_everything") or "").isdigit():
        edits.set("has a fixed seed", "--seed_everything", "0")


def nccl_tests(edits: Edits) -> None:
    if "0" in (edits.call.get("-c"), edits.call.get("--check")):
        edits.warn("With -c 0, nccl-tests does not check its results, so wrong ones go unseen.")
