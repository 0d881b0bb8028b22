"""Lightning, whose options can be set where a script uses `LightningCLI`."""

from autotune.probe.frameworks.base import ANY_FOLDER, Edits, Framework, Why


class Lightning(Framework):
    name, title, aliases = "lightning", "Lightning", ("pytorch-lightning",)
    logging = "enable_progress_bar=True"
    safe = f"enable_checkpointing=False, limit_val_batches=0 and {ANY_FOLDER} as default_root_dir"
    takes_options = r" fit (?:.* )?--trainer\."
    parser = r"LightningCLI\("
    user = r"(?m)^(?:from|import) (?:pytorch_)?lightning\b"

    def override(self, edits: Edits) -> None:
        call = edits.call
        edits.set(Why.NO_EVALUATION, "--trainer.limit_val_batches", "0")
        edits.set(Why.OWN_FOLDER, "--trainer.default_root_dir", "{probe_dir}")
        if call.has("--config", "-c", "--trainer.callbacks", "--trainer.callbacks+", "--trainer"):
            # Lightning refuses to turn checkpoints off while a ModelCheckpoint callback is listed.
            edits.warn("A ModelCheckpoint with its own dirpath still saves there: take it out for tuning.")
        else:
            edits.set(Why.NO_SAVING, "--trainer.enable_checkpointing", "false")
        if not (call.get("--seed_everything") or "").isdigit():
            edits.set(Why.FIXED_SEED, "--seed_everything", "0")
