"""The messages by which libraries report a failure. To add a cause, add a row. Fragments are lower case."""

import re
from typing import NamedTuple

from autotune.records.probe import Outcome


class Cause(NamedTuple):
    specificity: int
    outcome: Outcome
    phrase: str
    fragments: tuple[str, ...]


EXIT = 1
ECHO = 10
"""What a rank reports when another has failed."""
HANG = 30
NETWORK = 33
KILLED = 35
EXCEPTION = 40
"""Any Python exception that no row explains."""

PORT_TAKEN = "the rendezvous port is taken"
KILLED_CAUSE = "killed by SIGKILL, most likely for want of host memory"
BUS_ERROR_CAUSE = "killed by SIGBUS, most likely because shared memory is full"
_NOT_STARTED = "the task could not be started"
_EXIT_WORDS = ("exited with exit code", "returned non-zero exit status")


def _cause(specificity: int, outcome: Outcome, phrase: str, *fragments: str) -> Cause:
    return Cause(specificity, outcome, phrase, fragments)


def _reports_of(number: int, name: str) -> tuple[str, ...]:
    """Return the words in which launchers say that a signal ended a rank."""
    return (
        f"signal {number} ({name})",  # torchrun
        f"(exitcode: -{number})",
        f"exits with return code = -{number}",  # DeepSpeed
        f"died with <signals.{name}",  # subprocess, and so accelerate
        f"terminated with signal {name}",  # torch.multiprocessing
        f"terminated with code -{number}",  # Lightning
        # A shell exits with 128 plus the number. A Python launcher that passes -9 on exits with 247.
        *(f"{words} {code}" for words in _EXIT_WORDS for code in (128 + number, 256 - number)),
    )


CAUSES = (
    _cause(100, "node_failed", "GPU hardware fault",
           "uncorrectable ecc error encountered", "uncorrectable nvlink error", "fallen off the bus"),
    _cause(95, "node_failed", "GPU not available",
           "busy or unavailable", "no cuda-capable device is detected", "system not yet initialized",
           "no cuda gpus are available", "cuda driver version is insufficient"),
    _cause(95, "node_failed", "a node failed", "due to node failure", "node failure on"),
    _cause(90, "node_failed", "the scheduler ended the job",
           "due to time limit ***", "due to preemption ***", "due to job requeue ***"),
    # Above the errors that a container's hooks print on the way. No flag has been read by then.
    _cause(88, "node_failed", _NOT_STARTED,
           "pyxis: container start failed", "pyxis: couldn't start container", "pyxis: failed to import",
           "error: spank: required plugin", "failed to invoke spank plugin", "error: task launch for ",
           "error: application launch failed", "error: unable to create step",
           "error: unable to confirm allocation", "error: io setup failed",
           "error: taskprolog failed", "nvidia-container-cli: initialization error",
           "docker: error response from daemon", "fatal:   container creation failed"),
    _cause(85, "invalid", "invalid allocator setting",
           "unrecognized cachingallocator option", "unrecognized key '",
           "expected a single true/false argument", "expected 'true' or 'false' at index",
           "too small, must be >", "garbage_collect_threshold", "has to be power of 2",
           "unknown allocator backend", "allocator backend parsed at runtime", "error: stoull", "error: stoi",
           "error: stod", "what():  sto", 'allocatorconfig.h":', "pythonmalloc: unknown allocator"),
    _cause(85, "invalid", "invalid NCCL setting",
           "unrecognized element token", "unrecognized prefix token", "no algorithm/protocol"),
    _cause(85, "invalid", "invalid value of a variable",
           "invalid value for environment variable", "invalid environment variable value"),
    _cause(85, "invalid", "Transformer Engine refuses a setting",
           "no dot product attention backend is available", "atomic gemm requires",
           "atomic gemm only supports", "atomic gemm overlap supported only", "invalid choice for nvte_",
           "launch app with ub_skipmc=1"),
    _cause(85, "invalid", "Megatron refuses a setting",
           "cuda_device_max_connections to 1", "requires cuda_device_max_connections",
           "for attention backend type", "setting nccl_graph_register=0 to avoid",
           "not supported with nccl_ub", ", but attention_backend="),
    _cause(85, "invalid", "the command refuses an argument",
           "error: unrecognized arguments", ": invalid choice: ", "unrecognized options",
           "not used by the hfargumentparser"),
    _cause(82, "oom", "host out of memory",
           "defaultcpuallocator: can't allocate memory", "defaultcpuallocator: not enough memory",
           "failed to malloc", "failed to cuda host alloc", "killed by signal: killed", "std::bad_alloc",
           "oom-kill event", "oom_kill event", ": out of memory: killed process",
           "[errno 12] cannot allocate memory", ">: cannot allocate memory", "exceeded job memory limit",
           "due to the node running low on memory", "oomkilled"),
    _cause(82, "oom", "shared memory is full",
           "bus error encountered in worker", "killed by signal: bus error", "failed to extend /dev/shm",
           "unable to write to file </torch_", "unable to resize file </torch_",
           "unable to allocate shared memory", "error while creating shared memory segment"),
    _cause(80, "oom", "GPU out of memory",
           "cuda out of memory", "hip out of memory", "outofmemoryerror", "runtimeerror: resource_exhausted",
           "allocation was preemptively rejected", "would exceed allowed memory", "cuda_error_out_of_memory",
           "cublas_status_alloc_failed", "cudnn_status_alloc_failed", "error: out of memory",
           "'out of memory'", "failed to cuda calloc", "failed to cuda malloc", "cudaerrormemoryallocation"),
    _cause(75, "oom", "host out of memory", "memoryerror"),
    _cause(72, "oom", "out of memory", ": out of memory"),
    _cause(70, "node_failed", PORT_TAKEN,
           "the server socket has failed to listen", "eaddrinuse", "error: address already in use"),
    _cause(70, "node_failed", "the disk is full", "no space left on device", "disk quota exceeded"),
    _cause(65, "invalid", "invalid NCCL setting",
           "ncclinvalidusage", "ncclinvalidargument", "invalid usage (run with nccl_debug"),
    _cause(60, "diverged", "the loss or a gradient is not finite",
           "found nan in local", "found inf in local", "loss scale already at minimum"),
    _cause(60, "crashed", "GPU kernel fault",
           "illegal memory access was encountered", "unspecified launch failure",
           "cublas_status_execution_failed", "device-side assert triggered",
           "illegal instruction was encountered", "error: misaligned address"),
    _cause(55, "crashed", "NVLink SHARP could not be set up", "failed to bind nvlink sharp"),
    _cause(50, "crashed", "segmentation fault", "segmentation fault", *_reports_of(11, "sigsegv")),
    _cause(KILLED, "oom", KILLED_CAUSE, "on signal 9 (killed)", "killed (signal 9)",
           *_reports_of(9, "sigkill")),
    _cause(KILLED, "oom", BUS_ERROR_CAUSE, "bus error (core dumped)", "signal 7 (bus error",
           *_reports_of(7, "sigbus")),
    # NCCL and its plugins spell the prefix NET/IB in several ways.
    _cause(NETWORK, "node_failed", "InfiniBand transfer failed",
           "got completion from peer", "got completion with error", "got cqe with error",
           "async fatal event"),
    _cause(HANG, "timeout", "a collective hung",
           "watchdog caught collective operation timeout", "milliseconds before timing out",
           "watchdog got stuck for", "dump signal due to a collective timeout",
           "ms for recv operation to complete", "ms for send operation to complete"),
    _cause(25, "crashed", "NCCL error", "ncclsystemerror", "ncclinternalerror", "ncclunhandledcudaerror",
           "unhandled system error", "unhandled cuda error", "internal error - please report"),
    _cause(20, "node_failed", "the ranks did not all meet",
           "the client socket has timed out after", "wait timeout after", "rendezvoustimeouterror",
           "rendezvousconnectionerror", "seconds waiting for clients", "error: socket timeout"),
    _cause(15, "crashed", "uncaught C++ exception", "terminate called after throwing"),
    _cause(ECHO, "crashed", "another rank failed",
           "ncclremoteerror", "remote process exited or there was a network error",
           "connection closed by peer", "]: connection reset by peer", "nccl communicator was aborted",
           "taking the entire process down"),
    _cause(5, "crashed", "a rank failed", "childfailederror", "failed (exitcode:", ": exited with exit code",
           "processraisedexception", "processexitedexception", "exits with return code"),
    _cause(5, "crashed", "a process that the job started failed", "returned non-zero exit status"),
)  # fmt: skip

SHELL_KILLED = _cause(KILLED, "oom", KILLED_CAUSE)
"""The one word by which a shell or srun reports a SIGKILL, which Slurm also sends to clear a job away."""
PATTERNS = (
    ("killed", re.compile(r"^(?:\S+: )?killed\s*$|line \d+: +\d+ killed |tasks? [\d,-]+: killed"),
     SHELL_KILLED),
    ("bus error", re.compile(r"^(?:\S+: )?bus error\s*$|line \d+: +\d+ bus error|tasks? [\d,-]+: bus error"),
     _cause(KILLED, "oom", BUS_ERROR_CAUSE)),
    ("no space left on device", re.compile(r"/dev/shm|[<'\"]/(?:torch|psm)_"),
     _cause(82, "oom", "shared memory is full")),
    (" launch failed: ", re.compile(r"srun: error: task \d+ launch"),
     _cause(88, "node_failed", _NOT_STARTED)),
    ("completed with error", re.compile(r"net/ofi"),
     _cause(NETWORK, "node_failed", "a libfabric transfer failed")),
)  # fmt: skip
"""Fragments that show a cause only in a line that also matches a pattern."""
CANCELLED = " cancelled at "

RESUMED = (
    "successfully loaded checkpoint",  # Megatron-LM and Bridge
    "restoring states from the checkpoint",  # Lightning and NeMo
    "loading the checkpoint",  # torchtitan
    "continuing training from checkpoint",
    "checkpoint detected, resuming",  # Hugging Face
    "resuming training from",  # litgpt
    "resuming from",
    "resumed from",
    "loaded checkpoint",
    "loading checkpoint from",
)
