"""Made-up torch.profiler traces with known shares."""

import json

GEMM = "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_NNT"
ATTENTION = "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7"
NCCL = "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def event(name, start, length, category="kernel"):
    return {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 7, "ts": start, "dur": length}


def gpu_events(communication=200):
    """One step of 1000 microseconds. The first 100 of the collective are hidden behind the GEMM."""
    return [
        {"ph": "M", "name": "process_name", "args": {"name": "josé"}},
        event("ProfilerStep#3", 0, 1000, "user_annotation"),
        event("nccl:all_gather", 0, 1000, "gpu_user_annotation"),
        event(GEMM, 0, 400),
        event(NCCL, 300, 100 + communication),
        event("Memcpy HtoD (Pageable -> Device)", 700, 50, "gpu_memcpy"),
        event(ATTENTION, 900, 100),
    ]


def trace_text(events, **header):
    return json.dumps({"schemaVersion": 1, **header, "traceEvents": events}, indent=1, ensure_ascii=False)
