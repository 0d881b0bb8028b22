import itertools
import subprocess
import sys

import pytest

from autotune.probe.causes import CAUSES, RESUMED
from autotune.probe.failures import FailureWatch

TRACEBACK = "[rank1]: Traceback (most recent call last):"
OOM = "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Try setting expandable_segments:True"
HANG = (
    "[rank0]:[E101 ProcessGroupNCCL.cpp:6] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)"
)
PEER = "[rank2]: RuntimeError: [pair.cc:534] Connection closed by peer [127.0.0.1]:4"
LAUNCHER = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "


def watch(*lines):
    watcher = FailureWatch()
    for line in lines:
        watcher.feed(line)
    return watcher


@pytest.mark.parametrize(
    ("line", "outcome", "cause"),
    [
        (OOM, "oom", "GPU"),
        ("h:1:2 [0] alloc.h:9 NCCL WARN Cuda failure 2 'out of memory'", "oom", "GPU"),
        ("RuntimeError: CUDA error: out of memory", "oom", "GPU"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=1.0", "oom", "host"),
        ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.", "oom", "host"),
        ("  traceback : Signal 9 (SIGKILL) received by PID 7", "oom", "SIGKILL"),
        (HANG, "timeout", "hung"),
        ("RuntimeError: Unrecognized CachingAllocator option: a", "invalid", "allocator"),
        ("ValueError: stoull", "invalid", "allocator"),
        ("AssertionError: set the variable CUDA_DEVICE_MAX_CONNECTIONS to 1", "invalid", "Megatron"),
        ("AssertionError: NVTE_FLASH_ATTN is set to 0, but attention_backend='auto'", "invalid", "Megatron"),
        ("ncclInvalidUsage: This usually reflects invalid usage", "invalid", "NCCL"),
        ("RuntimeError: CUDA error: an illegal memory access was encountered", "crashed", "kernel"),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", "node_failed", "hardware"),
        ("3: slurmstepd: error: pyxis: container start failed with error code: 1", "node_failed", "started"),
        (
            "srun: error: Task launch for StepId=9.0 failed on node n2: No such process",
            "node_failed",
            "started",
        ),
        ("srun: error: task 12 launch failed: Plugin initialization failed", "node_failed", "started"),
        ("srun: error: Unable to create step for job 9: Communication failure", "node_failed", "started"),
        ("jaxlib.XlaRuntimeError: RESOURCE_EXHAUSTED: Error allocating device buffer", "oom", "GPU"),
        ("*** STEP 1.0 ON n CANCELLED AT 2026-01-02 DUE TO PREEMPTION ***", "node_failed", "scheduler"),
    ],
)
def test_causes(line, outcome, cause):
    failure = watch(line).cause(None)
    assert (failure.outcome, failure.line, failure.retry_here) == (outcome, line.strip(), False)
    assert cause in failure.cause


def test_every_fragment_can_match():
    for fragment in [*RESUMED, *(fragment for cause in CAUSES for fragment in cause.fragments)]:
        watcher = watch(f"x {fragment.upper()} y")
        assert watcher.cause(None) or watcher.resumed, fragment


@pytest.mark.parametrize(
    "lines",
    [
        ["ProcessGroupNCCL initialization options: TIMEOUT(ms): 600000, watchdog heartbeat"],
        ["a.py:1: UserWarning: best to set CUDA_DEVICE_MAX_CONNECTIONS to 1"],
        ["[W101 socket.cpp:4] [c10d] The server socket has failed to listen on [::]:29500 (errno: 97)"],
        ["ERROR: ld.so: object 'x.so' from LD_PRELOAD cannot be preloaded: ignored."],
        ["Exception ignored in: <f>", "Exception ignored in: <f>", TRACEBACK, TRACEBACK, "OSError: closed"],
        [TRACEBACK, "[rank1]:     except torch.OutOfMemoryError:", "KeyboardInterrupt", "Mean Error: 0.1"],
        [TRACEBACK, "torch.distributed.elastic.multiprocessing.api.SignalException: got signal: 15"],
        ["slurmstepd: error: *** STEP 1.0 ON n CANCELLED AT 2026-01-02 ***"],
    ],
)
def test_warnings_and_our_own_stop_are_no_failure(lines):
    watcher = watch(*lines)
    assert watcher.cause(0) is watcher.cause(None) is None
    assert watcher.cause(3).cause == "exit code 3"


def test_the_most_specific_rank_wins_in_any_order():
    for lines in itertools.permutations([OOM, HANG, PEER, LAUNCHER]):
        assert watch(TRACEBACK, TRACEBACK, *lines).cause(1).outcome == "oom"
    assert watch(TRACEBACK, PEER, TRACEBACK, "KeyError: 'a'", HANG, LAUNCHER).cause(1).cause == "KeyError"
    assert watch(HANG, TRACEBACK, "RuntimeError: aborted", "Signal 9 (SIGKILL)").cause(1).outcome == "timeout"


@pytest.mark.parametrize(
    ("source", "outcome", "cause"),
    [
        ("bytearray(2**60)", "oom", "host out of memory"),
        ("import json; json.loads('')", "crashed", "JSONDecodeError"),
        ("import os; os.kill(os.getpid(), 9)", "oom", "SIGKILL"),
        ("import os; os.kill(os.getpid(), 15)", "crashed", "SIGTERM"),
        ("import argparse; argparse.ArgumentParser().parse_args(['--a'])", "invalid", "argument"),
    ],
)
def test_real_processes(source, outcome, cause):
    done = subprocess.run([sys.executable, "-Sc", source], capture_output=True, text=True)
    failure = watch(*done.stderr.splitlines()).cause(done.returncode)
    assert failure.outcome == outcome
    assert cause in failure.cause


def test_a_taken_port_blames_nobody():
    failure = watch("DistNetworkError: The server socket has failed to listen. name: EADDRINUSE").cause(1)
    assert (failure.outcome, failure.retry_here) == ("node_failed", True)


def test_a_long_line_is_quoted_around_the_message():
    line = watch("x" * 9000 + OOM + "y" * 9000).cause(1).line
    assert "CUDA out of memory" in line and len(line) <= 400


def test_resuming():
    loaded = "successfully loaded checkpoint from /c at iteration 40"
    assert (
        watch("Loading checkpoint shards: 100%", "Not resuming from a checkpoint", loaded).resumed == loaded
    )


IB = "h:1:2 [2] ib_plugin.c:1 NCCL WARN NET/IB : Got completion from peer 192.0.2.1<4> with status=12"
CALLED = "subprocess.CalledProcessError: Command '['python', 'fit.py']' "
SPAWNED = "torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with "


@pytest.mark.parametrize(
    "line",
    [
        IB,
        IB.replace("IB :", "IB:"),
        "NCCL WARN NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129",
        "NCCL WARN NET/IB: Got CQE with error (devIndex=0, req=0x1)",
        "NCCL WARN NET/IB : mlx5_0:1 async fatal event: local catastrophic error",
        "NCCL WARN NET/OFI Request 0x7f completed with error. RC: 103.",
    ],
)
def test_a_network_fault_outranks_all_that_follows_from_it(line):
    backend = "torch.distributed.DistBackendError: NCCL error in: a.cpp:1, unhandled system error (run with"
    after = [TRACEBACK, backend, HANG, TRACEBACK, CALLED + "returned non-zero exit status 1."]
    assert watch(line, *after, "srun: error: n1: tasks 0-7: Killed").cause(1).outcome == "node_failed"
    assert watch(OOM, line).cause(1).outcome == "oom"


@pytest.mark.parametrize(
    ("line", "outcome", "cause"),
    [
        ("[ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = -9", "oom", "SIGKILL"),
        ("[ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = -7", "oom", "SIGBUS"),
        ("[ERROR] [launch.py:325:sigkill_handler] ['python'] exits with return code = 1", "crashed", "rank"),
        ("pdsh@n1: n2: ssh exited with exit code 247", "oom", "SIGKILL"),
        (CALLED + "died with <Signals.SIGKILL: 9>.", "oom", "SIGKILL"),
        (CALLED + "died with <Signals.SIGSEGV: 11>.", "crashed", "segmentation"),
        (CALLED + "returned non-zero exit status 137.", "oom", "SIGKILL"),
        (SPAWNED + "signal SIGKILL", "oom", "SIGKILL"),
        ("srun: error: n1: task 3: Killed", "oom", "SIGKILL"),
        ("job.sh: line 9:  4100 Killed                  python fit.py", "oom", "SIGKILL"),
        (
            "RuntimeError: unable to write to file </torch_5_1_3>: No space left on device (28)",
            "oom",
            "shared",
        ),
        ("OSError: [Errno 28] No space left on device: '/dev/shm/cache'", "oom", "shared"),
        ("NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a (size 9)", "oom", "shared"),
        ("RuntimeError: unable to mmap 64 bytes from file <a>: Cannot allocate memory (12)", "oom", "host"),
        ("OSError: [Errno 28] No space left on device: '/data/torch_cache'", "node_failed", "disk"),
    ],
)
def test_each_launchers_words_for_a_lost_rank(line, outcome, cause):
    failure = watch(TRACEBACK, line).cause(1)
    assert failure.outcome == outcome
    assert cause in failure.cause


@pytest.mark.parametrize(
    "lines",
    [
        ["[INFO] [launch.py:319:sigkill_handler] Killing subprocess 4100", "sample: the hero was killed"],
        ["slurmstepd: error: *** STEP 1.0 ON n CANCELLED AT 2026 ***", "srun: error: n1: task 3: Killed"],
        ["Saving early due to time limit."],
        ["Try not to use both. The first requires setting CUDA_DEVICE_MAX_CONNECTIONS to 1."],
        [TRACEBACK, SPAWNED + "signal SIGTERM"],
    ],
)
def test_lines_that_only_resemble_a_failure(lines):
    assert watch(*lines).cause(None) is None


def test_a_real_child_that_is_killed():
    source = "import subprocess; subprocess.run(['sh', '-c', 'kill -9 $$'], check=True)"
    for command in ([sys.executable, "-Sc", source], ["bash", "-c", "sh -c 'kill -9 $$'; exit 1"]):
        done = subprocess.run(command, capture_output=True, text=True)
        assert watch(*done.stderr.splitlines()).cause(done.returncode).outcome == "oom", done.stderr
