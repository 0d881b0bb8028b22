"""Patches torch so that whatever asks for a CUDA device gets the CPU."""

import contextlib
import functools
import os
import sys
import types
import typing

import torch
from absent_packages import stand_in

FACTORIES = ("empty", "zeros", "ones", "full", "tensor", "as_tensor", "arange", "rand", "randn", "randint")
ANSWERS = {
    "current_device": 0,
    "get_device_properties": types.SimpleNamespace(
        name="none", major=8, minor=0, total_memory=2**34, multi_processor_count=1
    ),
    "get_device_capability": (8, 0),
    "is_current_stream_capturing": False,
    "mem_get_info": (2**34, 2**34),
    "memory_stats": {},
    "device_memory_used": 0,
    **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), 0),
    "max_memory_reserved": 0,
    **dict.fromkeys(("set_device", "synchronize", "empty_cache", "reset_peak_memory_stats", "_lazy_init")),
}
plain_type, plain_barrier = torch.Tensor.type, torch.distributed.barrier


class Idle(contextlib.nullcontext):
    """A stream or an event that does nothing."""

    def __init__(self, *args, **kwargs):
        super().__init__()

    def __getattr__(self, name):
        return lambda *args, **kwargs: 0


def on_cpu(device):
    is_gpu = type(device) is int or (isinstance(device, str | torch.device) and "cuda" in str(device))
    return "cpu" if is_gpu else device


def redirected(function, positional=False):
    @functools.wraps(function)
    def call(*args, pin_memory=None, **kwargs):
        if "device" in kwargs:
            kwargs["device"] = on_cpu(kwargs["device"])
        return function(*(map(on_cpu, args) if positional else args), **kwargs)

    return call


def cuda_type(tensor, *args, **kwargs):
    found = plain_type(tensor, *args, **kwargs)
    return found.replace("torch.", "torch.cuda.") if isinstance(found, str) else found


def count_gpus():
    """Megatron's start-up insists on a GPU. Everybody else must go on knowing that there is none."""
    caller = sys._getframe(1).f_globals
    if not caller["__name__"].endswith(".training.initialize"):
        return 0
    caller["_compile_dependencies"] = caller["compile_helpers"] = lambda *args, **kwargs: None  # make, nvcc
    return 1


for name in (*FACTORIES, "empty_like", "zeros_like"):
    setattr(torch, name, redirected(getattr(torch, name)))
torch.Tensor.to = redirected(torch.Tensor.to, positional=True)
torch.Tensor.cuda = torch.Tensor.pin_memory = lambda self, *args, **kwargs: self
torch.Tensor.type = cuda_type
torch.distributed.barrier = lambda *args, device_ids=None, **kwargs: plain_barrier(*args, **kwargs)
torch.accelerator.empty_host_cache = torch.accelerator.memory.empty_host_cache = lambda: None

cuda = torch.cuda
for name, answer in ANSWERS.items():
    setattr(cuda, name, lambda *args, _answer=answer, **kwargs: _answer)
cuda.is_available = cuda.device_count = count_gpus
cuda.Stream = cuda.Event = cuda.stream = cuda.current_stream = cuda.default_stream = Idle
cuda.nvtx.range_push = cuda.nvtx.range_pop = lambda *args: None
cuda.FloatTensor, cuda.LongTensor = torch.FloatTensor, torch.LongTensor
cuda.default_generators = (torch.default_generator,)
cuda._lazy_call = lambda function, **kwargs: function()
cuda.get_rng_state = cuda.random.get_rng_state = lambda *args, **kwargs: torch.get_rng_state()
cuda.set_rng_state = lambda state, *args, **kwargs: torch.set_rng_state(state)
cuda.manual_seed = torch.default_generator.manual_seed

stand_in("megatron", "triton")
vars(typing).setdefault("override", lambda function: function)  # new in Python 3.12
if any(os.path.isdir(f"{folder}/megatron/bridge") for folder in sys.path):
    import bridge_on_cpu  # noqa: F401
else:
    sys.modules["transformers"] = None  # optional for Megatron, and slow to import
