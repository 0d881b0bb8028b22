import contextlib
import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.errors import InputError
from autotune.flags.stacks import load_stack, software
from autotune.presets.lint.checks import lint_file

MLPERF = """\
export CUDA_DEVICE_MAX_CONNECTIONS=1
export CUBLAS_FORCE_XMMA_KERNEL_INIT=DEVICE
export CUDNN_FRONTEND_ATTN_DP_WORKSPACE_LIMIT=0
export NVTE_FP8_DPA_BWD=1
export NVTE_RS_STRIDED_ATOMIC=2
export NCCL_MIN_CTAS=32
export NCCL_MIN_P2P_NCHANNELS=32
export NCCL_NCHANNELS_PER_NET_PEER=32
export NCCL_NVLS_ENABLE=0
export TORCH_NCCL_AVOID_RECORD_STREAMS=1
export LORA_A2A=1
"""


@pytest.fixture
def lint(tmp_path):
    def run(text, name="job.sh", stack=None):
        path = tmp_path / name
        path.write_text(textwrap.dedent(text))
        return lint_file(path, stack or software("2.13"))

    return run


@pytest.mark.parametrize("torch", ["2.13", "2.6"])
def test_the_mlperf_recipe(cli, tmp_path, torch):
    (tmp_path / "mlperf.sh").write_text(MLPERF)
    findings = json.loads(cli("lint", "mlperf.sh", "--torch", torch, "--json", code=1).stdout)
    expected = {"CUDNN_FRONTEND_ATTN_DP_WORKSPACE_LIMIT": 3, "NVTE_FP8_DPA_BWD": 4, "LORA_A2A": 11}
    expected |= {"TORCH_NCCL_AVOID_RECORD_STREAMS": 10} if torch == "2.13" else {}
    assert {finding["flag"]: finding["line"] for finding in findings} == expected
    assert {tuple(finding) for finding in findings} == {("file", "line", "flag", "severity", "message")}


def test_exit_codes(cli, tmp_path):
    (tmp_path / "clean.env").write_text("NCCL_MIN_CTAS=32\n")
    (tmp_path / "bad.env").write_text("NCCL_BUFFSIZE=4M\n")
    assert cli("lint", "clean.env", "--json").stdout == "[]\n"
    done = cli("lint", "missing.sh", "bad.env", code=2)
    assert done.stdout.startswith("bad.env:1: error: NCCL_BUFFSIZE=4M")
    assert "Cannot read missing.sh" in done.stderr
    assert "--torch is a version" in cli("lint", "clean.env", "--torch", "new", code=2).stderr


@pytest.mark.parametrize(
    ("settings", "severity", "words"),
    [
        ("NCCL_MIN_CHANNELS=4", "error", "Did you mean NCCL_MIN_NCHANNELS"),
        ("NCCL_AVOID_RECORD_STREAMS=1", "error", "Did you mean TORCH_NCCL_AVOID_RECORD_STREAMS"),
        ("CUDA_PYTORCH_ALLOC_CONF=backend:native", "error", "Did you mean PYTORCH_CUDA_ALLOC_CONF"),
        ("nccl_min_ctas=8", "error", "Did you mean NCCL_MIN_CTAS"),
        ("NCCL_IB_RETRY_CTN=7", "error", "Did you mean NCCL_IB_RETRY_CNT"),
        ("NCCL_IB_DISABLE=true", "error", "read it as 0"),
        ("NCCL_SHM_DISABLE=true", "error", "read it as 0"),
        ("TORCH_NCCL_HIGH_PRIORITY=", "error", "raises an error"),
        ("TORCH_DYNAMO_RUN_GC_AFTER_COMPILE=false", "error", "takes only 0, 1"),
        ("PYTORCH_ALLOC_CONF=expandable_segments:true", "error", "takes only True, False"),
        ("PYTORCH_CUDA_ALLOC_CONF=expandable_segment:True", "error", "Did you mean expandable_segments"),
        (
            "PYTORCH_CUDA_ALLOC_CONF=garbage_collection_threshold:0.8",
            "warning",
            "per_process_memory_fraction",
        ),
        ("PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync,max_split_size_mb:64", "warning", "C7"),
        ("PYTORCH_CUDA_ALLOC_CONF= PYTORCH_ALLOC_CONF=expandable_segments:True", "warning", "is ignored"),
        ("NCCL_MIN_CTAS=32 NCCL_MAX_CTAS=16", "warning", "C13"),
        ("NCCL_SOCKET_NTHREADS=16 NCCL_NSOCKS_PERTHREAD=8", "warning", "C15"),
        ("NCCL_PROTO=LL128", "error", "corrupt data"),
        ("NCCL_ALGO=Tree", "error", "C16"),
        ("CUDA_LAUNCH_BLOCKING=1", "warning", "debugging aid"),
        ("NCCL_DEBUG=TRACE", "warning", "debugging aid"),
        ("MALLOC_MMAP_THRESHOLD_=4096", "warning", "slow the job down"),
        ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1", "warning", "lowers precision"),
        ("NCCL_BUFFSIZE=${NCCL_BUFFSIZE:-4194304}", "note", "is the default"),
    ],
)
def test_each_kind_of_fault_gives_one_finding(lint, settings, severity, words):
    (finding,) = lint(f"#!/bin/bash\nexport {settings}\n")
    assert (finding.line, finding.severity) == (2, severity)
    assert words in finding.message


def test_site_settings_and_the_users_own_raise_nothing(lint):
    assert not lint("""
        #SBATCH --nodes 4
        # export CUDA_LAUNCH_BLOCKING=1
        export NCCL_SOCKET_IFNAME=^docker,lo NCCL_IB_HCA==mlx5_0:1 NCCL_IB_TIMEOUT=22 NCCL_IB_DISABLE=0
        export NCCL_DEBUG=INFO NCCL_IB_SL=1 NCCL_NET_PLUGIN=none NCCL_MAX_P2P_NCHANNELS=8 NCCL_TESTS=true
        export MY_NUM_THREADS=4 FI_PROVIDER=efa CUDA_LAUNCH_BLOCKING=0 NCCL_MIN_CTAS=$CTAS
        export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True PYTORCH_ALLOC_CONF=expandable_segments:True
        export NCCL_PROTO=LL128  # autotune: ignore
        if [ "$BIG" ]; then export NCCL_BUFFSIZE=8388608; else export NCCL_BUFFSIZE=4194304; fi
        omp_num_threads=4
        TP_COMM_OVERLAP=1
        unset LORA_A2A
        python train.py --overlap "$TP_COMM_OVERLAP"
    """)


def test_versions_decide_what_the_allocator_reads(lint):
    assert "Use PYTORCH_CUDA_ALLOC_CONF" in lint("PYTORCH_ALLOC_CONF=x:1", stack=software("2.9.1"))[0].message
    text = "PYTORCH_CUDA_ALLOC_CONF=large_segment_size_mb:40"
    assert lint(text, stack=software("2.8"))[0].severity == "error"
    assert not lint(text)


def test_a_megatron_script_is_held_to_megatrons_rules(lint):
    script = """\
        export CUDA_DEVICE_MAX_CONNECTIONS=32
        export NVTE_FLASH_ATTN=0
        torchrun pretrain_gpt.py --tensor-model-parallel-size 4 """
    assert [finding.line for finding in lint(script)] == [2]
    assert [finding.line for finding in lint(script, stack=load_stack("8xh100"))] == [1, 2]
    assert not lint(script + "--attention-backend fused", stack=load_stack("8xb200"))


FILES = {
    "Dockerfile.train": """\
        FROM base
        ARG SIZE=4M
        ENV NCCL_MIN_CTAS=32 \\
            # it's a comment
            NCCL_BUFFSIZE=${SIZE}
        LABEL LORA_A2A=1
        ENV CUDA_LAUNCH_BLOCKING 1
    """,
    "pod.yaml": """\
        kind: ConfigMap
        ---
        env:
          - {name: NCCL_MIN_CTAS, value: "{{ .Values.ctas }}"}
          - name: NCCL_BUFFSIZE
            value: 4M
          - CUDA_LAUNCH_BLOCKING=1
    """,
    "rayjob.yml": """\
        spec:
          runtimeEnvYAML: |
            env_vars:
              NCCL_MIN_CTAS: 32
              NCCL_BUFFSIZE: 4M
          entrypoint: |
            CUDA_LAUNCH_BLOCKING=1 python train.py
    """,
    "preset.yaml": """\
        format: 1
        flags: {NCCL_BUFFSIZE: 4M}
        env:
          NCCL_MIN_CTAS: "32"
          NCCL_BUFFSIZE: "4M"
          # Left on by mistake.
          CUDA_LAUNCH_BLOCKING: "1"
    """,
    "recipe.py": """\
        '''Run it after export LORA_A2A=1.'''
        raise SystemExit("never run")
        executor.env_vars |= {
            "NCCL_MIN_CTAS": str(count),
            "NCCL_BUFFSIZE": "4M",
        }
        os.environ["CUDA_LAUNCH_BLOCKING"] = str(1)
    """,
    "launch.py": """\
        LORA_A2A = 1
        script = f"export NCCL_MIN_CTAS={count}; export TORCH_NCCL_HIGH_PRIORITY={high}"
        os.environ.update(
            NCCL_MAX_CTAS="32",
            NCCL_BUFFSIZE="4M",
        )
        os.environ.setdefault("CUDA_LAUNCH_BLOCKING", "1")
    """,
    "job.sbatch": """\
        #!/bin/bash
        #SBATCH --nodes 2
        SIZE=4M
        srun env NCCL_MIN_CTAS=32 \\
            NCCL_BUFFSIZE=$SIZE python train.py
        docker run \\
            -e CUDA_LAUNCH_BLOCKING=1 image
    """,
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
def test_every_kind_of_file_gives_the_same_findings(lint, name, newline):
    findings = lint(textwrap.dedent(FILES[name]).replace("\n", newline), name)
    assert [(finding.line, finding.flag) for finding in findings] == [
        (5, "NCCL_BUFFSIZE"),
        (7, "CUDA_LAUNCH_BLOCKING"),
    ]


def test_a_file_that_cannot_be_parsed_is_not_called_clean(lint):
    with pytest.raises(InputError, match=r"recipe\.py, line 2: not valid Python"):
        lint("x = 1\ndef (", "recipe.py")


PIECES = [
    "ENV ",
    "FROM x\n",
    "export ",
    "NCCL_ALGO",
    "PYTORCH_ALLOC_CONF",
    "NCCL_MIN_CTAS",
    *"=:,;[]{}$\"'\\ \n#|-^1²",
]


@given(st.sampled_from(sorted(FILES)), st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_gives_findings_within_it_or_an_input_error(tmp_path_factory, name, text):
    path = tmp_path_factory.getbasetemp() / name
    path.write_text(text)
    with contextlib.suppress(InputError):
        assert all(1 <= finding.line <= text.count("\n") + 1 for finding in lint_file(path, software("2.13")))
