"""Whole commands on jobs that save over, rotate or delete what the user already has."""

import shlex
import sys

import pytest
from support.searches import REGEX, contents, job, probes

NANO_GPT = """
import itertools, os, torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.AdamW(model.parameters())
os.makedirs("outputs", exist_ok=True)
for step in range(8):
    model(torch.randn(4)).square().sum().backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "step": step}, os.path.join("outputs", "ckpt.pt"))
"""
HUGGING_FACE = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1))
arguments = TrainingArguments("outputs", max_steps=8, save_steps=2, save_total_limit=2, use_cpu=True)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(16, (64, 4))]
Trainer(model, arguments, train_dataset=rows).train()
"""
LIGHTNING = """
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        return self.layer(batch).square().mean()
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
saver = lightning.pytorch.callbacks.ModelCheckpoint(
    "outputs", save_last=True, every_n_train_steps=2, enable_version_counter=False
)
lightning.Trainer(max_steps=8, callbacks=saver, logger=False).fit(Model(), torch.randn(64, 2, 4))
"""
TIMED = ["--step-regex", REGEX, "--"]


def save(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"a week of training in {name}")
    return contents(folder)


@pytest.mark.parametrize(
    ("script", "names", "new"),
    [
        (NANO_GPT, ["ckpt.pt"], None),
        (HUGGING_FACE, ["checkpoint-4000/model.safetensors", "checkpoint-4500/optimizer.pt"], "checkpoint-"),
        (LIGHTNING, ["last.ckpt"], "epoch=0-step="),
    ],
    ids=["nanogpt", "hf-rotation", "lightning"],
)
def test_a_real_trainers_checkpoints_survive_byte_for_byte(cli, tmp_path, script, names, new):
    before = save(tmp_path / "outputs", *names)
    (tmp_path / "train.py").write_text(script)
    findings = cli("check", "--", sys.executable, "train.py").stdout
    assert before.items() <= contents(tmp_path / "outputs").items()
    assert f"overwrites or deletes outputs/{names[0].partition('/')[0]}" in findings
    assert (f"resume from one: outputs/{new}" in findings) == bool(new)


def overwriting(**plan):
    """A job that overwrites `ckpt`, and counts its launches in a file that it makes."""
    script = "import os; open('ckpt', 'w'); n = os.path.exists('count') and int(open('count').read())"
    script += "; open('count', 'w').write(str(n + 1))"
    return ["sh", "-ec", f"{shlex.join([sys.executable, '-c', script])}; {shlex.join(job(**plan))} | tee log"]


def test_search_resume_and_verify_are_guarded_and_run_is_not(search, cli, tmp_path):
    save(tmp_path, "ckpt")
    command = overwriting(speed={"FLAG=1": 0.9})
    assert search({"FLAG": [1]}, command, "--probes", 3).stderr.count("resume from one: count, log") == 1
    cli("resume", "study", "--probes", 10)
    assert int((tmp_path / "count").read_text()) == len(probes(tmp_path)) > 3, "a study's own files are free"
    cli("verify", "study", "--allow-writes", "log", *TIMED, *command)
    assert (tmp_path / "ckpt").read_text().startswith("a week")
    cli("run", "study", "--", *command)
    assert (tmp_path / "ckpt").read_text() == ""


def test_a_file_that_the_user_saves_between_sessions_is_guarded(search, cli, tmp_path):
    script = "import glob, os; [os.remove(name) for name in glob.glob('*.pt')]; print('step_time=1\\n' * 9)"
    search({"FLAG": [1]}, [sys.executable, "-c", script], "--probes", 2)
    save(tmp_path, "later.pt")
    assert "deletes later.pt" in cli("resume", "study", "--probes", 4).stderr
    assert (tmp_path / "later.pt").exists()


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_change_that_could_not_be_stopped_ends_the_launches(search, tmp_path, exit_code):
    save(tmp_path, "out/a.pt", "out/b.pt")
    command = ["sh", "-c", f"rm $(ls out/* | head -1); {shlex.join(job())}; exit {exit_code}"]
    message = search({"FLAG": [1]}, command, "--probes", 5, code=1).stderr
    assert all(words in message for words in ("out/a.pt (deleted)", "{probe_dir}", "--allow-writes PATH"))
    assert len(probes(tmp_path)) == 1 and (tmp_path / "out/b.pt").exists()


def test_allowed_writes_go_through_and_let_a_stopped_study_go_on(search, cli, tmp_path):
    save(tmp_path, "ckpt", "log")
    assert "log (overwritten)" in search({"FLAG": [1]}, overwriting(), "--probes", 3, code=1).stderr
    assert "empty" in cli("resume", "study", "--allow-writes", "", code=2).stderr
    cli("resume", "study", "--allow-writes", "log", "--allow-writes", "./ckpt")
    assert len(probes(tmp_path)) > 1 and (tmp_path / "ckpt").read_text() == ""
