import sys

from support.searches import REGEX, job

TIMED = ["--step-regex", REGEX, "--"]


def test_check_launches_once_and_leaves_nothing(cli, tmp_path):
    command = job(record="seen", steps=300, pause={"*": [50, 5.0]})
    done = cli("check", "--allow-writes", "seen", *TIMED, *command, env={"MALLOC_MMAP_THRESHOLD_": "4096"})
    assert "can be tuned" in done.stdout and "pauses every 50 steps" in done.stdout
    assert "MALLOC_MMAP_THRESHOLD_=4096" in done.stdout
    assert len((tmp_path / "seen").read_text().splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["seen"]


def test_check_names_the_share_of_gc_and_a_slow_rank(cli, tmp_path):
    (tmp_path / "train.py").write_text(
        "import gc, os, time, autotune\n"
        "spent = []\n"  # on a made-up clock, by which the hook sees 10 ms of each collection
        "time.perf_counter = lambda: sum(spent)\n"
        "gc.set_threshold(10**9)\n"
        "gc.callbacks.append(lambda phase, info: spent.append(0.01))\n"
        "for _ in range(12):\n"
        "    spent.append(0.38 if os.environ['RANK'] == '1' else 0.08)\n"
        "    gc.collect()\n"
        "    autotune.step()\n"
    )
    ranks = f"for rank in 0 1; do RANK=$rank {sys.executable} train.py & done; wait"
    shown = " ".join(cli("check", "--", "sh", "-c", ranks).stdout.split())
    assert "sees 2 ranks" in shown and "gc takes 2.5% of the step" in shown
    assert "Rank 1" in shown and "takes 400 ms in each step, against 100 ms" in shown


def test_check_of_a_failing_job_keeps_its_log(cli, tmp_path):
    done = cli("check", *TIMED, *job(fail={"*": "no such data set"}), code=1)
    assert "no such data set" in (tmp_path / done.stderr.rpartition("Log: ")[2].strip()).read_text()


def test_verify_confirms_a_shell_block_and_names_its_dead_lines(cli, tmp_path):
    (tmp_path / "block.sh").write_text("export FLAG_A=1\nexport LORA_A2A=1 NCCL_SOCKET_IFNAME=lo\n")
    done = cli("verify", "block.sh", *TIMED, *job(speed={"FLAG_A=1": 0.9}), env={"NCCL_SOCKET_IFNAME": "lo"})
    assert "cuts step time by" in done.stdout
    assert "LORA_A2A: " in done.stdout and "NCCL_SOCKET_IFNAME: the baseline already" in done.stdout


def test_verify_fails_for_a_stale_preset(cli, tmp_path):
    (tmp_path / "preset.yaml").write_text("format: 1\nenv: {FLAG_A: 1}\n")
    assert "does not gain" in cli("verify", "preset.yaml", *TIMED, *job(), code=1).stdout


def test_verify_goes_on_without_a_line_that_the_job_overwrites(cli, tmp_path):
    (tmp_path / "preset.yaml").write_text("format: 1\nenv: {FLAG_A: 1, FLAG_B: 1}\n")
    done = cli("verify", "preset.yaml", *TIMED, "env", "FLAG_B=0", *job(speed={"FLAG_A=1": 0.9}))
    assert "FLAG_B: not applied" in done.stdout


def test_verify_never_runs_the_command_stored_in_a_preset(cli, tmp_path):
    (tmp_path / "preset.yaml").write_text("format: 1\nenv: {A: 1}\nworkload: {command: [touch, ran]}\n")
    assert "touch ran" in cli("verify", "preset.yaml", code=2).stderr
    assert not (tmp_path / "ran").exists()
