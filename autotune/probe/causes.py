"""The messages by which libraries report a failure. To add a cause, add a row. Fragments are lower case."""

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
KILLED = 35
EXCEPTION = 40
"""Any Python exception that no row explains."""

PORT_TAKEN = "the rendezvous port is taken"
KILLED_CAUSE = "killed by SIGKILL, most likely for want of host memory"


def _cause(specificity: int, outcome: Outcome, phrase: str, *fragments: str) -> Cause:
    return Cause(specificity, outcome, phrase, fragments)


CAUSES = (
    _cause(100, "node_failed", "GPU hardware fault",
           "uncorrectable ecc error encountered", "uncorrectable nvlink error", "fallen off the bus"),
    _cause(95, "node_failed", "GPU not available",
           "busy or unavailable", "no cuda-capable device is detected", "system not yet initialized"),
    _cause(95, "node_failed", "a node failed", "due to node failure", "node failure on"),
    _cause(90, "node_failed", "the scheduler ended the job",
           "due to time limit", "due to preemption", "due to job requeue"),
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
           "for attention backend type", "setting nccl_graph_register=0", "not supported with nccl_ub"),
    _cause(85, "invalid", "the command refuses an argument",
           "error: unrecognized arguments", ": invalid choice: ", "unrecognized options",
           "not used by the hfargumentparser"),
    _cause(82, "oom", "host out of memory",
           "defaultcpuallocator: can't allocate memory", "defaultcpuallocator: not enough memory",
           "failed to malloc", "failed to cuda host alloc", "killed by signal: killed", "std::bad_alloc",
           "oom-kill event", "oom_kill event", ": out of memory: killed process",
           "[errno 12] cannot allocate memory", "due to the node running low on memory"),
    _cause(82, "oom", "shared memory is full",
           "bus error encountered in worker", "killed by signal: bus error", "failed to extend"),
    _cause(80, "oom", "GPU out of memory",
           "cuda out of memory", "hip out of memory", "outofmemoryerror",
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
           "cublas_status_execution_failed", "device-side assert triggered"),
    _cause(55, "crashed", "NVLink SHARP could not be set up", "failed to bind nvlink sharp"),
    _cause(50, "crashed", "segmentation fault", "segmentation fault", "signal 11 (sigsegv)"),
    _cause(KILLED, "oom", KILLED_CAUSE, "signal 9 (sigkill)", "(exitcode: -9)", "on signal 9 (killed)"),
    _cause(33, "node_failed", "InfiniBand transfer failed", "net/ib: got completion from peer"),
    _cause(HANG, "timeout", "a collective hung",
           "watchdog caught collective operation timeout", "milliseconds before timing out",
           "watchdog got stuck for", "dump signal due to a collective timeout",
           "ms for recv operation to complete", "ms for send operation to complete"),
    _cause(25, "crashed", "NCCL error", "ncclsystemerror", "ncclinternalerror", "ncclunhandledcudaerror"),
    _cause(20, "node_failed", "the ranks did not all meet",
           "the client socket has timed out after", "wait timeout after", "rendezvoustimeouterror",
           "rendezvousconnectionerror", "seconds waiting for clients"),
    _cause(15, "crashed", "uncaught C++ exception", "terminate called after throwing"),
    _cause(ECHO, "crashed", "another rank failed",
           "ncclremoteerror", "remote process exited or there was a network error",
           "connection closed by peer", "]: connection reset by peer", "nccl communicator was aborted",
           "taking the entire process down"),
    _cause(5, "crashed", "a rank failed", "childfailederror", "failed (exitcode:", ": exited with exit code"),
)  # fmt: skip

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
