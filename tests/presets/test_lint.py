import contextlib
import json
import subprocess
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.errors import InputError
from autotune.flags.stacks import load_stack, software
from autotune.lint.checks import lint_file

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
    "srun --export=",
    "#SBATCH ",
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


FORMS = {
    "chart.yaml": '{{- $c := . }}\n- name: NCCL_BUFFSIZE\n  {{- if .big }}\n  value: "8M"\n  {{- end }}',
    "jinja.yml": "{% if big %}\nenv: {NCCL_BUFFSIZE: 8M, NCCL_MIN_CTAS: {{ ctas }} }\n{% endif %}",
    "job.sh.j2": "export NCCL_MIN_CTAS={{ ctas }}\nexport NCCL_BUFFSIZE=8M",
    "helper.py": 'put(env, "NCCL_MIN_CTAS", ctas)\nput("NCCL_BUFFSIZE",\n    "8M")',
    "pairs.py": 'names = ["NCCL_MIN_CTAS", "NCCL_MAX_CTAS"]\npairs = [("NCCL_BUFFSIZE", "8M")]',
    "fields.py": 'class Knobs:\n    NCCL_BUFFSIZE: str = "8M"\n    NCCL_MIN_CTAS = "NCCL_MIN_CTAS"',
    "command.py": 'a = "NCCL_MIN_CTAS=" + n + "x"\nrun(f"NCCL_BUFFSIZE=8M NCCL_MAX_CTAS={n} torchrun")',
    "default.py": 'import os\nos.environ["NCCL_BUFFSIZE"] = os.getenv("NCCL_BUFFSIZE", "8M")',
    "string.sh": 'cmd="A=1 \\\n  NCCL_BUFFSIZE=8M python fit.py"\neval $cmd',
    "nested.sh": 'true\ncmd="NCCL_BUFFSIZE=8M python fit.py"\nbash -c "$cmd"',
    "array.sh": 'vars=(\n  "NCCL_BUFFSIZE=8M"\n)\nenv "${vars[@]}" python fit.py',
    "ray.sh": 'ray job submit \\\n --runtime-env-json="{\\"env_vars\\": {\\"NCCL_BUFFSIZE\\": \\"8M\\"}}"',
    "conf.sh": "cat > /etc/nccl.conf <<END\nNCCL_BUFFSIZE=8M\nEND",
    "Dockerfile": "FROM x\nRUN printf 'NCCL_MIN_CTAS=8\\nNCCL_BUFFSIZE=8M\\n' | tee -a /etc/nccl.conf",
    "apptainer.sh": "true\nexport APPTAINERENV_NCCL_BUFFSIZE=8M",
    "function.sh": 'get_env NCCL_MIN_CTAS x\nadd_env "NCCL_BUFFSIZE" "8M"',
    "hydra.sh": "python fit.py \\\n +runtime_env.env_vars.NCCL_BUFFSIZE=8M",
    "reversed.yaml": "- value: 8M\n  name: NCCL_BUFFSIZE\n{{- end }}",
    "target.py": 'get_int("NCCL_BUFFSIZE", "4M")\nset_target("NCCL_BUFFSIZE", "8M")',
    "model.py": 'class Knobs(Model):\n    NCCL_BUFFSIZE: str = Field(default="8M")',
    "home.sh": "apt install grep && \\\n echo NCCL_BUFFSIZE=8M >> /home/login/.nccl.conf",
    "intel.sh": "true\nmpiexec -genv NCCL_BUFFSIZE 8M python fit.py",
    "job.pbs": "#!/bin/bash\n#PBS -v NCCL_BUFFSIZE=8M,NCCL_MIN_CTAS=8",
    "Makefile": "export NCCL_MIN_CTAS = $(CTAS)\nexport NCCL_BUFFSIZE := 8M",
    "env.toml": '[env]\nvars = { NCCL_BUFFSIZE = "8M", NCCL_MIN_CTAS = "8" }',
    "module.lua": '-- setenv("LORA_A2A", "1")\nsetenv("NCCL_BUFFSIZE", "8M")',
}


@pytest.mark.parametrize("name", FORMS)
def test_a_name_beside_a_value_is_found_once_in_any_text(lint, name):
    (finding,) = lint(FORMS[name], name)
    assert (finding.line, finding.message.split()[0]) == (2, "NCCL_BUFFSIZE=8M")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", 'echo "Try CUDA_LAUNCH_BLOCKING=1"; echo "NCCL_BUFFSIZE=8M" >&2 # LORA_A2A=1'),
        ("a.sh", 'echo "CUDA_LAUNCH_BLOCKING=1" | tee -a run.log\nenv | grep CUDA_LAUNCH_BLOCKING=1'),
        ("a.py", 'print(\n "CUDA_LAUNCH_BLOCKING=1 helps")\nx = os.getenv("CUDA_LAUNCH_BLOCKING", "1")'),
        ("a.py", 'parser.add_argument("-d",\n help="runs as\\nCUDA_LAUNCH_BLOCKING=1")\nNCCL_TIMEOUT = 30'),
        ("a.sh", "NCCL_MIN_CTAS=8\nNCCL_MAX_CTAS=9\nmpirun -x NCCL_MIN_CTAS python fit.py $NCCL_MAX_CTAS"),
        ("a.sh", "set -a\nNCCL_MIN_CTAS=8\npython fit.py"),
        ("a.sh", "export NCCL_FASTRAK_NUM_FLOWS=2 NCCL_HOME=/x NCCL_LIB_DIR=/x NCCL_PAT_ENABLE=0"),
        ("a.sh", "export HSA_NO_SCRATCH_RECLAIM=1 NCCL_PXN_DISABLE=0"),
        ("a.sh", "#SBATCH --export=NONE\nexport NCCL_MIN_CTAS=8\nsrun --export=ALL python fit.py"),
        ("a.sh", "#SBATCH --export=NONE\nexport NCCL_MIN_CTAS=8\nunset SLURM_EXPORT_ENV\nsrun python fit.py"),
        ("a.sh", "#SBATCH --export=NONE\nexport NCCL_MIN_CTAS=8 SLURM_EXPORT_ENV=ALL\nsrun python fit.py"),
        ("a.sh", "#SBATCH --export=NONE\nexport NCCL_MIN_CTAS=8\nsrun hostname\ntorchrun fit.py"),
        ("a.sh", "srun --export=\"ALL,'NCCL_IB_HCA=a,b',NCCL_MIN_CTAS=8,HF_HOME\" python fit.py"),
        ("a.py", 'import torch\nos.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"'),
        ("a.py", 'import torch\nos.environ["OMP_NUM_THREADS"] = "4"\nsubprocess.run(job)'),
        ("a.py", 'def f():\n    import torch\nos.environ["OMP_NUM_THREADS"] = "4"'),
    ],
)
def test_what_only_resembles_a_fault(lint, name, text):
    assert not lint(text, name)


@pytest.mark.parametrize(
    ("name", "text", "severity", "words"),
    [
        (
            "a.sh",
            "NCCL_MIN_CTAS=${NCCL_MIN_CTAS:-8}\necho $NCCL_MIN_CTAS\npython f",
            "warning",
            "never exported",
        ),
        ("a.sh", "NCCL_MIN_CTAS=8 && torchrun fit.py", "warning", "never exported"),
        ("a.sh", "export NCCL_MIN_CTAS = 8\ntorchrun fit.py", "warning", "no blank"),
        ("a.sh", "#SBATCH --export=NONE\nexport NCCL_MIN_CTAS=8\nsrun python f", "warning", "--export=NONE"),
        ("a.sh", "#SBATCH --export=A=1\nNCCL_MIN_CTAS=8 srun python fit.py", "warning", "--export=A=1"),
        ("a.sh", "export NCCL_MIN_CTAS=8\nsrun --export PATH python fit.py", "warning", "does not reach"),
        ("a.sh", '#SBATCH --export=ALL,NCCL_IB_HCA="mlx5_0,mlx5_1"', "warning", "cut to mlx5_0."),
        ("a.sh", "S=INIT,NET\nsbatch --export=ALL,NCCL_DEBUG_SUBSYS=$S job", "warning", "cut to INIT."),
        ("a.sh", "srun --export='ALL,NCCL_IB_HCA=\"a,b\"' python fit.py", "warning", "keeps the quotes"),
        ("a.py", 'import torch.nn\nos.environ["OMP_NUM_THREADS"] = "4"', "warning", "torch is already"),
        ("a.py", 'os.environ.setdefault("MALLOC_ARENA_MAX", "2")', "warning", "process starts"),
        ("a.py", 'x.to("cuda:0")\nos.environ.update(CUDA_DEVICE_MAX_CONNECTIONS="1")', "warning", "CUDA is"),
        ("a.py", 'def f():\n init_process_group()\n environ["NCCL_MIN_CTAS"] = "8"', "warning", "group"),
        ("a.sh", "export NCCL_SOCKET_TIMEOUT_MS=9", "note", "No current release of NCCL"),
        ("a.sh", "export NVTE_UB_SPLIT_AG=1", "note", "Transformer Engine"),
        ("a.sh", "export NCCL_IB_CUDA_SUPPORT=1", "warning", "NCCL 2.3 was the last"),
        ("a.sh", "export NCCL_IB_TIMEOUT=32", "warning", "never times out"),
        ("a.sh", "export NCCL_DEBUG=WARNING", "warning", "logs nothing"),
        ("a.sh", "export NCCL_DEBUG_SUBSYS=INIT,WARN", "warning", "subsystems"),
        ("a.sh", "if a; then export NCCL_PROTO=LL128; else export NCCL_PROTO=Simple; fi", "error", "corrupt"),
        ("a.sh", "export NCCL_P2P_LEVEL=nvl", "warning", "capitals"),
        ("a.sh", "export NVTE_FLASH_ATTN=0 NVTE_FUSED_ATTN=0\nexport NVTE_UNFUSED_ATTN=0", "error", "three"),
    ],
)
def test_a_setting_that_does_not_do_what_it_says(lint, name, text, severity, words):
    (finding,) = lint(text, name)
    assert finding.severity == severity
    assert words in finding.message


def test_there_is_no_all_clear_for_what_was_not_checked(cli, lint, tmp_path):
    assert "older than 2.6" in lint("export NCCL_MIN_CTAS=8", stack=software("2.0.1"))[0].message
    assert "nothing was checked" in lint("<env name='NCCL_BUFFSIZE'>8M</env>", "job.xml")[0].message
    (tmp_path / "job.sh").write_text("source site.sh\nexport NCCL_MIN_CTAS=$(nproc)\n")
    said = cli("lint", "job.sh").stderr
    assert "site.sh" in said and "NCCL_MIN_CTAS" in said and "No findings" not in said


BRIDGE = """\
    export CUDA_DEVICE_MAX_CONNECTIONS=32
    export NVTE_FUSED_ATTN=0
    TP=${TP:-8}
    srun --container-image=nemo.sqsh python /opt/run_recipe.py --recipe llama2_70b_peft_config \\
      model.tensor_model_parallel_size=$TP """


def test_the_framework_and_its_layout_come_from_the_trainers_command(lint):
    def errors(script):
        return [each.line for each in lint(script, stack=load_stack("8xh100")) if each.severity == "error"]

    assert errors(BRIDGE) == [1, 2]
    assert errors(BRIDGE.replace("-8", "-1") + "model.attention_backend=flash") == []
    assert errors(BRIDGE + "ddp.use_megatron_fsdp=true model.attention_backend=$HOW") == []
    assert errors(BRIDGE.replace("/opt/run_recipe.py", "/megatron-bridge/own.py")) == []


@pytest.mark.parametrize(
    ("command", "severity", "meant"),
    [
        (
            "python run_recipe.py model.tensor_model_paralel_size=4",
            "error",
            "model.tensor_model_parallel_size",
        ),
        ("python run_recipe.py ++trian.micro_batch_size=4", "error", "train.micro_batch_size"),
        ("torchrun pretrain_gpt.py --overlap-grad-reduse", "error", "--overlap-grad-reduce"),
        ("python fit.py --gradient_acumulation_steps=4", "warning", "--gradient_accumulation_steps"),
        ("torchrun pretrain_gpt.py --fp4-param-gather --overlap-grad-reduc --my-own-option 3", None, None),
    ],
)
def test_a_misspelt_option(lint, command, severity, meant):
    program, _, last = command.rpartition(" ")
    findings = lint(f"#!/bin/bash\n{program} \\\n  {last}\n")
    told = [(each.line, each.severity, each.message.rpartition(" ")[2]) for each in findings]
    assert told == ([(3, severity, f"{meant}?")] if meant else [])


@pytest.mark.parametrize(
    "line",
    [
        *("set NAME=8", "set NAME 8", 'SET "NAME=8"', "setenv NAME 8", "set -x NAME 8", "set -gx NAME 8"),
        *("$env:NAME=8", '$Env:NAME = "8"', "NAME = 8", "export NAME =8", "export NAME= 8", "NAME= 8"),
        *("export NAME 8", "export $NAME=8", "ENV NAME=8", "if true; then setenv NAME 8; fi"),
    ],
)
def test_another_shells_way_sets_nothing_in_bash(lint, line):
    line = line.replace("NAME", "NCCL_MIN_CTAS")
    shown = subprocess.run(["bash", "-c", f"{line}\nprintenv NCCL_MIN_CTAS"], capture_output=True, text=True)
    assert "8" not in shown.stdout
    (finding,) = lint(f"#!/bin/bash\n{line}\nexport NCCL_MAX_CTAS=4\ntorchrun fit.py")
    assert (finding.line, finding.flag) == (2, "NCCL_MIN_CTAS") and "is not set" in finding.message


@pytest.mark.parametrize(
    "script",
    [
        "#!/bin/tcsh\nsetenv NCCL_MIN_CTAS 8\n",
        "#!/usr/bin/env fish\nset -x NCCL_MIN_CTAS 8\n",
        'setenv() { export "$1=$2"; }\nsetenv NCCL_MIN_CTAS 8\n',
        "cat > module <<EOF\nsetenv NCCL_MIN_CTAS 8\nEOF\n",
        "set -x\nset -e MY_OWN=1\nexport NCCL_MIN_CTAS=8\n",
    ],
)
def test_a_way_that_works_where_it_stands(lint, script):
    assert not lint(script + "torchrun fit.py")


@pytest.mark.parametrize(
    ("setting", "idle", "rightly"),
    [
        ("NCCL_P2P_DISABLE=1", "8xh100", "8xl40s"),
        ("NCCL_P2P_LEVEL=LOC", "8xh100", "8xl40s"),
        ("NCCL_IB_DISABLE=1", "16xh100", "8xh100"),
    ],
)
def test_a_site_setting_that_leaves_the_stacks_fast_links_idle(lint, setting, idle, rightly):
    (finding,) = lint(f"export {setting}", stack=load_stack(idle))
    assert (finding.flag, finding.severity) == (setting.partition("=")[0], "warning")
    assert not lint(f"export {setting}", stack=load_stack(rightly))


def test_the_drivers_cache_turned_off_is_only_a_note(lint):
    assert [finding.severity for finding in lint("export CUDA_CACHE_DISABLE=1")] == ["note"]
