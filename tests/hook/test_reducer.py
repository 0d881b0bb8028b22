"""The reducer and its reader, on made-up events."""

import io
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.traces import ATTENTION, GEMM, NCCL, event, gpu_events, trace_text

from autotune.hook import reducer
from autotune.hook.reducer import reduce_trace
from autotune.hook.trace_events import TraceError, TraceEvents

KERNELS = {
    "gemm": [
        GEMM,
        "ampere_bf16_s16816gemm_bf16_128x256_ldg8_f2f_stages_64x3_tn",
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64",
        "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64_64x4_tn_align8>",
        "Cijk_Alik_Bljk_BBS_BH_MT256x256x32_MI32x32x8x1",
        "triton_tem_fused_mm_3",
    ],
    "attention": [
        ATTENTION,
        "void pytorch_flash::flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel<Flash_bwd_kernel_traits<128>>",
        "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<cutlass::gemm::X>>>",
        "fmha_cutlassF_bf16_aligned_64x128_rf_sm80",
        "void cudnn::fusion::compute_dot_do_o_specialized<true, 128>",
        "triton_tem_fused_flex_attention_0",
    ],
    "norm": [
        "void transformer_engine::normalization::ln_fwd_tuned_kernel<Kernel_traits<float, 4096u>>",
        "rmsnorm_bwd_tuned_kernel",
        "void at::native::(anonymous namespace)::vectorized_layer_norm_kernel<c10::BFloat16, float>",
        "triton_red_fused__to_copy_add_mean_mul_pow_rsqrt_0",
    ],
    "communication": [
        NCCL,
        "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t",
        "ncclSymkDevKernel_AllGather_STMC",
        "kuserbuffers_pushsend(int*, int*, int4*, int4*, int)",
    ],
    "other_compute": [
        "void fbgemm_gpu::permute_2D_data_kernel<false, int, int>",
        "triton_poi_fused__scaled_dot_product_flash_attention_clone_2",
        "void at::native::(anonymous namespace)::multi_tensor_apply_kernel<LpNormFunctor<float>>",
    ],
}


@pytest.mark.parametrize("part", KERNELS)
def test_a_kernel_belongs_to_its_part(part):
    for name in KERNELS[part]:
        assert reduce_trace([event(name, 0, 1e6)]).parts[part] == 1, name


def test_each_instant_goes_to_one_part_and_hidden_communication_is_kept():
    reduced = reduce_trace(gpu_events())
    microseconds = {part: round(1e6 * seconds) for part, seconds in reduced.parts.items() if seconds}
    assert microseconds == {"gemm": 400, "attention": 100, "communication": 200, "copies": 50, "host": 250}
    assert (reduced.device, reduced.steps, round(1e6 * reduced.hidden_s)) == ("cuda", 1, 100)


def test_on_cpu_an_inner_operator_counts_once_and_a_loader_keeps_its_own():
    operators = [
        ("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 30),
        ("aten::stack", 10, 10),
        ("autograd::engine::evaluate_function: AddmmBackward0", 30, 70),
        ("aten::scaled_dot_product_attention", 30, 20),
        ("aten::bmm", 35, 10),
        ("aten::addmm", 50, 20),
        ("aten::copy_", 55, 5),
        ("gloo:all_reduce", 60, 30),
    ]
    reduced = reduce_trace(event(*operator, "cpu_op") for operator in operators)
    microseconds = {part: round(1e6 * seconds) for part, seconds in reduced.parts.items() if seconds}
    assert microseconds == {"data": 30, "attention": 20, "gemm": 20, "communication": 20, "host": 10}


@given(
    st.lists(st.tuples(st.sampled_from(list(KERNELS)), st.integers(0, 60), st.integers(1, 20)), min_size=1)
)
def test_any_overlap_in_any_order_agrees_with_counting_instants(kernels):
    with mock.patch.object(reducer, "_RUN", 3):
        reduced = reduce_trace(event(KERNELS[part][0], *when) for part, *when in kernels)
    order = (*reducer.COMPUTE, "communication", "host")
    instants = range(min(start for _, start, _ in kernels), max(start + n for _, start, n in kernels))
    owners = [
        min((part for part, start, n in kernels if start <= at < start + n), key=order.index, default="host")
        for at in instants
    ]
    assert [round(1e6 * reduced.parts[part]) for part in order] == [owners.count(part) for part in order]


def test_events_that_make_no_sense_are_skipped():
    odd = [None, 3, [], {"ph": "X"}, event(None, 0, 1), event(GEMM, "x", 1), event(GEMM, 0, -5)]
    reduced = reduce_trace([*odd, event(GEMM, 0, float("nan")), *gpu_events()])
    assert reduced == reduce_trace(gpu_events())._replace(untimed=3)


@given(st.integers(1, 90))
def test_events_are_read_the_same_wherever_a_chunk_ends(chunk):
    text = trace_text(gpu_events(), baseTimeNanoseconds=1.5e300)
    file = io.StringIO(text)
    events = TraceEvents(mock.Mock(read=lambda size: file.read(chunk)))
    assert list(events) == json.loads(text)["traceEvents"]
    assert events.header == {"schemaVersion": 1, "baseTimeNanoseconds": 1.5e300}


def test_a_trace_is_refused_wherever_it_is_cut():
    text = trace_text(gpu_events())
    for length in range(1, len(text)):
        with pytest.raises(TraceError, match="cut off"):
            list(TraceEvents(io.StringIO(text[:length])))
