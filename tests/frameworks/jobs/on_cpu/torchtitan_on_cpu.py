"""Gives `torch.cpu` what torchtitan asks of a GPU's module."""

import collections
import types

import torch
from absent_packages import stand_in
from torch.distributed import fsdp, pipelining
from torch.nn.attention import flex_attention

ANSWERS = {
    "get_device_name": "cpu",
    "get_device_properties": types.SimpleNamespace(total_memory=2**34),
    "memory_stats": collections.defaultdict(int),
    "reset_peak_memory_stats": None,
    "empty_cache": None,
}
plain_barrier = torch.distributed.barrier


class OlderPolicy(fsdp.MixedPrecisionPolicy):
    def __init__(self, param_dtype_override_fn=None, **kwargs):
        super().__init__(**kwargs)


def causal_attention(q, k, v, scale=None, enable_gqa=False, **ignored):
    """Replaces FlexAttention, which torchtitan uses from 0.3 and which has no backward pass on a CPU."""
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, is_causal=True, scale=scale, enable_gqa=enable_gqa), None


for name, answer in ANSWERS.items():
    setattr(torch.cpu, name, lambda *args, _answer=answer: _answer)
torch._utils._get_available_device_type = lambda: "cpu"
flex_attention.flex_attention = causal_attention
torch.distributed.barrier = lambda *args, device_ids=None, **kwargs: plain_barrier(*args, **kwargs)
# Any factor is applied through a kind of reduction that gloo lacks.
fsdp.FSDPModule.set_gradient_divide_factor = lambda self, _: self.set_force_sum_reduction_for_comms(True)
# torch 2.13 has none of these.
vars(torch.distributed).setdefault("set_timeout", lambda *args: None)
vars(pipelining).setdefault("analyze_pipeline_activation_liveness", None)
vars(pipelining).setdefault("PipelineStageInfo", object)
fsdp.MixedPrecisionPolicy = OlderPolicy
stand_in("torchtitan", "triton", "renderers")
