"""`autotune profile` and `--profile`, on made-up traces."""

import gzip
import json

import pytest
from support.traces import GEMM, event, gpu_events, trace_text

from autotune.commands.profile import Profiled
from autotune.errors import InputError
from autotune.traces.load import read_traces

TEXT = trace_text(gpu_events(), distributedInfo={"world_size": 8})
SHARES = {"compute": 0.5, "communication": 0.2, "copies": 0.05, "idle": 0.25}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="trace.json"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        gzip.compress(TEXT.encode()),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("latin-1"),
        json.dumps(gpu_events()),
        TEXT.replace('"kernel"', '"Kernel"'),
    ],
    ids=["plain", "gzip", "windows", "latin-1", "bare list", "old categories"],
)
def test_a_trace_gives_the_same_shares_however_it_was_saved(saved, content):
    assert Profiled([saved(content)]).as_data()["shares"] == pytest.approx(SHARES)


def test_hidden_communication_raises_the_ceiling_and_host_flags_claim_no_kernel(saved):
    could_gain = Profiled([saved(TEXT)]).as_data()["could_gain"]
    assert could_gain["communication"]["at_most"] == pytest.approx(0.25)
    assert "NCCL_MIN_CTAS" in could_gain["communication"]["flags"]
    assert "OMP_NUM_THREADS" in set(could_gain["host"]["flags"]) - set(could_gain["gemm"]["flags"])


def test_a_folder_of_ranks_is_averaged_and_the_rank_that_others_wait_for_is_named(saved, tmp_path):
    saved(TEXT, "run/rank0.pt.trace.json")
    saved(gzip.compress(trace_text(gpu_events(communication=0)).encode()), "run/rank1.pt.trace.JSON.GZ")
    saved("{}", "run/config.json")
    data = Profiled([tmp_path / "run"]).as_data()
    assert data["shares"]["communication"] == pytest.approx(0.1) and len(data["traces"]) == 2
    assert any("waiting for that of" in note and "rank1" in note for note in data["notes"])


def test_a_trace_without_gpu_events_has_parts_and_no_shares(saved):
    data = Profiled([saved(trace_text([event("aten::mm", 0, 5, "cpu_op")]))]).as_data()
    assert data["shares"] is None and data["parts"]["gemm"] == 1


def test_a_largest_part_that_no_flag_reaches_is_said_plainly(saved):
    lines = Profiled([saved(trace_text([event("layer_norm_kernel", 0, 90), event(GEMM, 90, 10)]))]).lines()
    assert "norm, takes 90% of the step, and no flag here acts on it" in "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (TEXT[:-200], "is cut off"),
        (gzip.compress(TEXT.encode())[:-20], "is cut off"),
        (b"\x1f\x8b" + bytes(50), "damaged gzip"),
        (TEXT.replace('"ts": 300', '"ts": three'), "is damaged"),
        ('{"hidden_size": 4096}', "not a trace"),
        (b"SQLite format 3\0", "not a trace"),
        (TEXT + TEXT, "not a trace"),
    ],
    ids=["empty", "cut", "cut gzip", "bad gzip", "damaged", "other JSON", "nsys", "two"],
)
def test_a_cut_off_or_foreign_file_is_named_with_its_fault(saved, content, message):
    with pytest.raises(InputError, match=f"trace.json .*{message}"):
        Profiled([saved(content)])


@pytest.mark.parametrize(
    ("start", "length"),
    [(0, 0), (0, 1.7e15), (0, 5), ("soon", 5), (None, 5), (1.7e15, "n/a"), (1.7e15, -1e15)],
)
def test_an_event_whose_time_is_lost_is_passed_over_with_a_note(saved, start, length):
    events = [each | {"ts": each.get("ts", 0) + 1.7e15} for each in gpu_events()]
    data = Profiled([saved(trace_text([*events, event(GEMM, start, length)]))]).as_data()
    assert data["shares"] == pytest.approx(SHARES)
    assert any("passed over 1 event whose time" in note for note in data["notes"])


@pytest.mark.parametrize(
    "call", ["cudaLaunchKernel", "cuLaunchKernelEx", "hipModuleLaunchKernel", "cudaGraphLaunch"]
)
def test_launches_without_kernels_are_no_cpu_job(saved, call):
    events = [event("aten::mm", 0, 5, "cpu_op"), event(call, 1, 2, "cuda_runtime")]
    for more in ([], [event("Memcpy HtoD", 3, 1, "gpu_memcpy")]):
        with pytest.raises(InputError, match="launches GPU kernels but recorded none"):
            Profiled([saved(trace_text(events + more))])


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("void lab::internode_ll::combine<false, 7168>(void*)", "communication"),
        ("void lab::intranode::notify_dispatch<8>(int const*)", "communication"),
        ("void (anonymous namespace)::dispatchKernel<10u, true>(int*)", "communication"),
        ("void trt::moeA2ACombineKernel<bf16>()", "communication"),
        ("void flash::flash_fwd_splitkv_combine_kernel<>()", "attention"),
        ("triton_poi_fused_all_to_all_single_3", "other_compute"),
        ("void cub::DispatchRadixSort<int>()", "other_compute"),
        ("bmm_Bfloat16_E4m3E4m3_Fp32_t128x8x128", "gemm"),
    ],
)
def test_a_kernels_part(saved, name, part):
    assert read_traces([saved(trace_text([event(name, 0, 5)]))])[0].parts[part] == 1


def test_a_missing_file_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        Profiled([tmp_path / "gone.json"])
    with pytest.raises(InputError, match="holds no trace"):
        Profiled([tmp_path])


def test_the_command_prints_json(cli, saved):
    assert json.loads(cli("profile", saved(TEXT), "--json").stdout)["shares"] == pytest.approx(SHARES)


@pytest.mark.slow
def test_a_trace_narrows_the_plan_of_a_dry_run(cli, saved):
    trace = saved(trace_text([event(GEMM, 0, 1000), event(GEMM, "soon", 5)]))
    plan = cli("search", "--dry-run", "--stack", "8xh100", "--profile", trace, "--", "train").stdout
    searched, _, dropped = plan.partition("Dropped")
    assert "CUBLAS_WORKSPACE_CONFIG" in searched and "NCCL_MIN_CTAS" not in searched
    assert "passed over 1 event" in plan
    assert "can gain at most 0.00% in communication" in dropped
