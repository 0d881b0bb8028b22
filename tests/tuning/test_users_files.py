"""Whole commands on jobs that save over, rotate or delete what the user already has."""

import os
import shlex
import subprocess
import sys

import psutil
import pytest
from support import hosts
from support.clusters import kill_all
from support.searches import REGEX, arguments, contents, job, outcomes_with, probes, start, state_of, wait_for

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


@pytest.mark.parametrize(
    ("script", "names"),
    [
        (NANO_GPT, ["ckpt.pt"]),
        (HUGGING_FACE, ["checkpoint-4000/model.safetensors", "checkpoint-4500/optimizer.pt"]),
        (LIGHTNING, ["last.ckpt"]),
    ],
    ids=["nanogpt", "hf-rotation", "lightning"],
)
def test_a_check_of_a_real_trainer_leaves_its_folder_byte_for_byte(cli, tmp_path, script, names):
    save(tmp_path / "outputs", *names)
    (tmp_path / "train.py").write_text(script)
    before = state_of(tmp_path)
    done = cli("check", "--", sys.executable, "train.py")
    assert state_of(tmp_path) == before and "File guard   a private view" in done.stdout
    named = "files in outputs." if names[1:] else f"outputs/{names[0]}"
    assert (done.stdout + done.stderr).count(f"changes or deletes {named}") == 1


def after(script, **plan):
    """The scripted job, after a shell script."""
    return ["sh", "-ec", f"{script}; {shlex.join(job(**plan))}"]


def test_search_resume_and_verify_are_guarded_and_run_is_not(search, cli, tmp_path):
    command = after("echo probe > ckpt; echo row >> metrics", speed={"FLAG=1": 0.9})
    search({"FLAG": [1]}, command, "--probes", 3)
    assert not (tmp_path / "ckpt").exists()
    save(tmp_path, "ckpt", "metrics")  # as a real run between two sessions would
    assert cli("resume", "study", "--probes", 10).stderr.count("changes or deletes ckpt, metrics") == 1
    cli("verify", "study", *TIMED, *command)
    assert all(
        (tmp_path / name).read_text() == f"a week of training in {name}" for name in ("ckpt", "metrics")
    )
    cli("run", "study", "--", *command)
    assert (tmp_path / "ckpt").read_text() == "probe\n"


def test_verify_runs_the_job_as_its_study_did(search, cli, tmp_path):
    (tmp_path / "seen").mkdir()
    (tmp_path / "run.sh").write_text(
        f'echo "$@" > seen/$AUTOTUNE_PROBE; {shlex.join(job(speed={"FLAG=1": 0.9}))}'
    )
    search(
        {"FLAG": [1]}, ["sh", "run.sh"], "--probes", 12, "--framework", "hf-trainer", "--allow-writes", "seen"
    )
    (tmp_path / "seen/0").unlink()
    cli("verify", "study")
    assert "--save_strategy no" in (tmp_path / "seen/0").read_text()


def on(host, folder, *arguments):
    hosts.hand_to(host, folder)
    command = hosts.on(host, sys.executable, "-m", "autotune", *arguments)
    env = os.environ | {"HOME": str(folder / "home"), "XDG_CACHE_HOME": str(folder / "home")}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_a_denied_write_ends_the_search_with_its_cure_and_blames_no_flag(tmp_path):
    command = after('[ -z "$FLAG" ] || echo topology > dump.xml')
    done = on("no namespaces", tmp_path, *arguments(tmp_path, {"FLAG": [1]}, command, "--probes", 6))
    assert done.returncode == 1 and all(words in done.stderr for words in ("dump.xml", "--allow-writes PATH"))
    assert outcomes_with(tmp_path, "FLAG") == {"interrupted"}
    (tmp_path / "dump.xml").touch()
    assert on("no namespaces", tmp_path, "resume", "study", "--allow-writes", "dump.xml").returncode == 0
    assert (tmp_path / "dump.xml").read_text() == "topology\n"


@pytest.mark.slow
def test_a_denial_that_the_baseline_survives_is_told_and_hides_no_crash(tmp_path):
    command = after("touch train.log || true", fail={"FLAG=1": "AssertionError"})
    done = on("no namespaces", tmp_path, *arguments(tmp_path, {"FLAG": [1]}, command, "--probes", 4))
    assert done.returncode == 0 and done.stderr.count("'train.log': Permission denied") == 1
    assert outcomes_with(tmp_path, "FLAG") == {"crashed"}


@pytest.mark.slow
def test_a_host_with_no_mechanism_is_refused_and_told_how_to_go_on(tmp_path):
    done = on("nothing", tmp_path, "check", *TIMED, *after("touch ran"))
    assert done.returncode == 1 and "--allow-writes /" in done.stderr and not (tmp_path / "ran").exists()
    built_in = on("nothing", tmp_path, "check", "--model", "llama2-7b", "--steps", 3)
    assert "File guard   not needed" in built_in.stdout, built_in.stderr


CACHING = """
import os, time
os.makedirs("cache", exist_ok=True)
print("index", "found" if os.path.exists("cache/index.npy") else "built")
if not os.path.exists("cache/index.npy"):
    open("cache/index.npy", "w").write("index")
assert open("cache/index.npy").read() == "index"
for step in range(20):
    print("sample", os.path.exists(f"cache/{step}.npy"))
    open(f"cache/{step}.npy", "w").close()
    print("step_time=1")
    time.sleep(0.05)
"""


def logs(folder):
    return [(folder / "study" / probe.log).read_text() for probe in probes(folder)]


@pytest.mark.slow
@pytest.mark.parametrize("host", ["user", "no namespaces"])
def test_an_index_is_built_once_and_no_probe_warms_the_next_ones_cache(tmp_path, host):
    search = arguments(tmp_path, {"FLAG": [1]}, [sys.executable, "-c", CACHING], "--probes", 3, "--steps", 19)
    assert on(host, tmp_path, *search).returncode == 0
    first, *others = logs(tmp_path)
    assert "index built" in first and others and all("index found" in log for log in others)
    assert not any("sample True" in log for log in others) and not (tmp_path / "cache").exists()


def test_a_job_that_needs_a_fresh_folder_is_not_blamed_for_the_first_launchs(search, tmp_path):
    search({"FLAG": [1]}, after("mkdir run; touch run/config; sleep 0.1"), "--probes", 4)
    assert [probe.outcome for probe in probes(tmp_path)][:3] == ["ok", "interrupted", "ok"]


def test_a_config_files_secret_reaches_no_log_study_or_screen(search, tmp_path):
    (tmp_path / "cfg.yaml").write_text("workers: 2\nwandb_api_key: madeupSECRET1234567\n")
    (tmp_path / "run.sh").write_text(
        "export HF_TOKEN=madeupSECRET7654321\necho $HF_TOKEN; cat $1; cp $1 used.yaml; sleep 0.1\n"
        f"grep -q 'workers: 2' $1 || {{ echo ValueError: $(cat $1); exit 1; }}\n{shlex.join(job())}"
    )
    flags = {"w": {"file": "cfg.yaml", "key": "workers", "values": [2, 8]}}
    done = search(flags, ["sh", "run.sh", "cfg.yaml"], "--probes", 4)
    stored = b"".join(held for held in contents(tmp_path / "study").values() if isinstance(held, bytes))
    assert b"wandb_api_key: ***" in stored and "madeupSECRET" not in f"{stored}{done.stdout}{done.stderr}"
    assert {log.stat().st_mode & 0o777 for log in tmp_path.glob("study/probes/*/output.log")} == {0o600}


@pytest.mark.parametrize("command", ["check", "search"])
def test_what_sigkill_leaves_is_not_among_the_users_files_and_goes_with_the_next_command(
    cli, tmp_path, monkeypatch, command
):
    for name in ("work", "cache", "temp"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    (tmp_path / "work/cfg.yaml").write_text("workers: 2\n")
    (tmp_path / "space.yaml").write_text("flags: {w: {file: cfg.yaml, key: workers, values: [2, 8]}}")
    number, nap = int(command == "search"), f"99.{os.getpid()}"
    hang = f'[ $AUTOTUNE_PROBE != {number} ] || [ -n "$AGAIN" ] || {{ touch left; sleep {nap}; }}'
    words = [
        command,
        *["--study", "../study", "--probes", "3"] * (command == "search"),
        "--space",
        "../space.yaml",
    ]
    words += [*TIMED, *after(f"cat cfg.yaml; {hang}")]
    before = state_of(tmp_path / "work")
    tuner = start(tmp_path / "work", words)
    # The probe starts no process after this one, so none escapes the list and keeps its folder in use.
    wait_for(lambda: any(p.info["cmdline"] == ["sleep", nap] for p in psutil.process_iter(["cmdline"])))
    assert any("left" in names for _, _, names in os.walk(tmp_path / "temp"))
    family = [psutil.Process(tuner.pid), *psutil.Process(tuner.pid).children(recursive=True)]
    mark = family[-1].environ()["AUTOTUNE_SUPERVISOR"]
    watchdog = [p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [""])[-1] == mark]
    kill_all([*watchdog, *family])
    tuner.communicate()
    assert state_of(tmp_path / "work") == before
    monkeypatch.setenv("AGAIN", "1")
    again = start(tmp_path / "work", words)
    assert (again.communicate(), again.returncode)[1] == 0
    assert [*tmp_path.rglob("cfg.yaml"), *tmp_path.rglob("left"), *tmp_path.rglob("hook")] == [
        tmp_path / "work/cfg.yaml"
    ]
