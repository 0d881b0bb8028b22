"""The user's files survive real savers, and the job cannot tell."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.launching import Launch
from support.searches import contents

from autotune.hook import overlay


def run(folder, script, **spec):
    launch = Launch(folder, [sys.executable, "-c", script], **spec)
    readings = launch.finish()
    assert readings.exits[0].code == 0, launch.log
    return launch.log, readings.files[0]


SAVERS = """
import pickle, sqlite3, sys, numpy, torch, tokenizers
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file

weights = {"w": torch.full((int(sys.argv[1]),), float(sys.argv[1]))}
torch.save(weights, "out/ckpt.pt")
torch.save(weights, "latest.pt")
save_file(weights, filename="out/model.safetensors")
dcp.save(weights, checkpoint_id="out/dcp")
numpy.save("out/array.npy", weights["w"].numpy())
weights["w"].numpy().tofile("out/array.bin")
tokenizers.Tokenizer(tokenizers.models.WordLevel({sys.argv[1]: 0})).save("out/tokenizer.json")
torch.jit.save(torch.jit.trace(torch.nn.Linear(int(sys.argv[1]), 1), weights["w"]), "out/traced.pt")
with sqlite3.connect("out/runs.db") as runs:
    runs.execute(f"create table t{sys.argv[1]} (x)")

restored = {"w": torch.zeros_like(weights["w"])}
dcp.load(restored, checkpoint_id="out/dcp")
loaded = [torch.load("out/ckpt.pt"), torch.load("out/ckpt.pt", mmap=True), torch.load("out/linked.pt")]
loaded += [restored, load_file("out/model.safetensors")]
assert all(found["w"].equal(weights["w"]) for found in loaded)
assert pickle.loads(pickle.dumps(open)) is open
"""


@pytest.mark.slow
def test_checkpoints_survive_savers_that_write_from_native_code(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "latest.pt").symlink_to("out/linked.pt")
    subprocess.run([sys.executable, "-c", SAVERS, "3"], cwd=tmp_path, check=True)
    before = contents(tmp_path / "out")
    launch = Launch(tmp_path, [sys.executable, "-c", SAVERS, "5"], watch_files=True)
    readings = launch.finish()
    assert readings.exits[0].code == 0, launch.log
    assert contents(tmp_path / "out") == before and len(before) == 11
    (files,) = readings.files
    assert not (files.changed or files.created or files.refused) and len(files.diverted) == 10


GAMES = 120
NAMES = ["a", "b", "new", "d", "d/a", "d/new", "d/e", "d/e/a", "link", "to_d/a", "to_d", "new/a"]
ON_ONE = [
    "open(A, 'w').write('1')",
    "open(A, 'x').write('2')",
    "open(A, 'r+').write('3')",
    "Path(A).write_bytes(b'4')",
    "io.FileIO(A, 'w').write(b'5')",
    "os.write(os.open(A, os.O_WRONLY | os.O_TRUNC), b'6')",
    "os.truncate(A, 1)",
    "os.remove(A)",
    "Path(A).unlink()",
    "os.rmdir(A)",
    "shutil.rmtree(A)",
    "os.makedirs(A)",
    "os.symlink('b', A)",
]
ON_TWO = ["os.replace(A, B)", "shutil.move(A, B)", "shutil.copy2(A, B)"]
PLAYER = """
import io, json, os, shutil, sys
from pathlib import Path
def tree(folder):
    return {name: held(f"{folder}/{name}") for name in os.listdir(folder)}
def held(path):
    if os.path.islink(path):
        return os.readlink(path)
    return tree(path) if os.path.isdir(path) else open(path).read()
def play(action, A, B):
    try:
        eval(action)
    except (OSError, RecursionError):
        return "failed"
    return tree(".")
top = os.getcwd()
for number, game in enumerate(json.load(open("../games"))):
    os.chdir(f"{top}/{number}")
    print(json.dumps([play(*move) for move in game]))
"""


def lay_out(folder):
    (folder / "d/e").mkdir(parents=True)
    for name in ("a", "b", "d/a", "d/e/a"):
        (folder / name).write_text(f"old {name}")
    (folder / "link").symlink_to("d/a")
    (folder / "to_d").symlink_to("d")
    return contents(folder)


@pytest.mark.parametrize("study_under", [None, "/dev/shm"], ids=["same file system", "another"])
def test_a_guarded_job_sees_what_an_unguarded_one_does_and_harms_nothing(tmp_path, study_under):
    luck = random.Random(study_under or "")
    games = [
        [(luck.choice(ON_ONE + 3 * ON_TWO), *luck.choices(NAMES, k=2)) for _ in range(12)]
        for _ in range(GAMES)
    ]
    (tmp_path / "games").write_text(json.dumps(games))
    for number in range(GAMES):
        lay_out(tmp_path / f"plain/{number}")
        before = lay_out(tmp_path / f"guarded/{number}")
    player = [sys.executable, "-c", PLAYER]
    expected = subprocess.check_output(player, cwd=tmp_path / "plain", text=True).splitlines()
    with tempfile.TemporaryDirectory(dir=study_under) as study:
        launch = Launch(Path(study), ["env", "-C", tmp_path / "guarded", *player])
        launch.finish()
        seen = launch.log.splitlines()
    assert len(seen) == GAMES, seen[-20:]
    for number, game in enumerate(games):
        for move, (theirs, ours) in enumerate(
            zip(json.loads(expected[number]), json.loads(seen[number]), strict=True)
        ):
            assert ours == theirs, game[: move + 1]
        assert before.items() <= contents(tmp_path / f"guarded/{number}").items(), game


def test_another_process_of_the_probe_reads_what_was_written(tmp_path):
    (tmp_path / "config").write_text("mine")
    script = "import os, sys; open('config', 'w').write('theirs')\n"
    script += """os.system(f'''{sys.executable} -c "print(open('config').read())"''')"""
    assert run(tmp_path, script)[0] == "theirs\n"
    assert (tmp_path / "config").read_text() == "mine"


def test_logs_new_files_caches_and_devices_work_as_ever(tmp_path):
    for name in ("train.log", "triton/kernel", "scratch/old"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("old")
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as shared:
        script = "open('train.log', 'a').write('+')\n"
        script += (
            f"for name in 'fresh', 'fresh', 'triton/kernel', 'scratch/old', '/dev/null', {shared.name!r}:\n"
        )
        script += "    open(name, 'w').write('new')"
        env = os.environ | {"TRITON_CACHE_DIR": str(tmp_path / "triton")}
        _, files = run(tmp_path, script, env=env, allowed_writes=("scratch",), watch_files=True)
        assert shared.read() == b"new"
    found = [(tmp_path / name).read_text() for name in ("train.log", "fresh", "triton/kernel", "scratch/old")]
    assert found == ["old+", "new", "new", "new"]
    assert (files.created, files.changed, files.diverted) == ([str(tmp_path / "fresh")], {}, [])


def test_a_log_that_was_appended_to_is_still_the_users(tmp_path):
    (tmp_path / "train.log").write_text("old")
    run(
        tmp_path,
        "import os; open('train.log', 'a').write('+'); os.chmod('train.log', 0); os.remove('train.log')",
    )
    assert (tmp_path / "train.log").read_text() == "old+" and (tmp_path / "train.log").stat().st_mode & 0o400


def test_a_change_that_cannot_be_diverted_is_stopped_and_named(tmp_path):
    with (tmp_path / "huge.bin").open("wb") as sparse:
        sparse.truncate(overlay.MOST_COPIED_BYTES + 1)
    launch = Launch(tmp_path, [sys.executable, "-c", "open('huge.bin', 'r+b').write(b'x')"])
    readings = launch.finish()
    assert readings.files[0].refused == [str(tmp_path / "huge.bin")]
    assert all(word in launch.log for word in ("huge.bin", "{probe_dir}", "--allow-writes PATH"))
    with (tmp_path / "huge.bin").open("rb") as sparse:
        assert sparse.read(1) == b"\0"


@pytest.mark.parametrize(
    ("script", "change"),
    [
        ("rm old", "deleted"),
        ("echo new > old", "overwritten"),
        ("echo a longer text > old", "overwritten"),
        ("echo new > tmp; mv tmp old", "overwritten"),
        ("echo more >> old", None),
        ("touch old", None),
    ],
)
@pytest.mark.parametrize("where", ["here", "named", "linked"])
def test_what_a_shell_does_is_seen_afterwards(tmp_path, script, change, where):
    work, files = tmp_path / "work", tmp_path / ("work/sub" if where == "here" else "elsewhere")
    for folder in (work, files):
        folder.mkdir()
    (files / "old").write_text("old\n")
    if where == "linked":
        (work / "sub").symlink_to(files)
    command = ["sh", "-c", f"cd {files if where == 'named' else 'su?'}; {script}; touch made"]
    (found,) = Launch(work, command, watch_files=True).finish().files
    assert found.changed == ({str(files / "old"): change} if change else {})
    assert found.created == [str(files / "made")]
