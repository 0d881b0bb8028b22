"""Exports, read back by the programs that they are for. `.ci/consumers` installs two of those."""

import http.server
import json
import os
import socketserver
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from support.clusters import RayCluster, Sandbox, SlurmCluster
from support.preset_values import AWKWARD, carried, export, texts

CONSUMERS = Path(__file__).parents[2] / ".venv-consumers"


def ours(env):
    return {name: value for name, value in env.items() if name in AWKWARD or name == "OLD"}


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize("target", ["sh", "sbatch", "megatron", "torchtitan"])
def test_shells(tmp_path, job, shell, target):
    args = ("--name", *AWKWARD.values())
    text, warnings = export(target, AWKWARD, unset=("OLD",), args=args, python={"gc_freeze": True})
    assert 'eval "COMMAND $AUTOTUNE_ARGS"' in " ".join(warnings)
    (tmp_path / "preset.sh").write_text(text)
    script = f'export OLD=1; . ./preset.sh; eval "python {job} $AUTOTUNE_ARGS"'
    seen = json.loads(subprocess.check_output([shell, "-euc", script], cwd=tmp_path))
    assert (ours(seen["env"]), tuple(seen["args"]), seen["frozen"]) == (AWKWARD, args, True)
    assert not (tmp_path / "ran").exists()


@settings(max_examples=40)
@given(texts)
def test_any_value_survives_a_shell(value):
    script = export("sh", {"A": value})[0] + 'printf %s "$A"'
    assert subprocess.check_output(["sh", "-c", script]).decode() == value


def test_slurm(tmp_path, job, require):
    for program in SlurmCluster.PROGRAMS:
        require(program)
    block, _ = export("sbatch", AWKWARD, python={"gc_threshold": 12345})
    (tmp_path / "job.sh").write_text(f"#!/bin/bash\n{block}\nsrun -o node%n.json {sys.executable} {job}\n")
    with Sandbox() as sandbox:
        SlurmCluster(sandbox)
        sandbox.run(
            ["sbatch", "-W", "-N2", "--export=NCCL_ALGO=stale,SLURM_CONF,HOME,PATH", "job.sh"], cwd=tmp_path
        )
    for node in (0, 1):
        seen = json.loads((tmp_path / f"node{node}.json").read_text())
        assert (ours(seen["env"]), seen["threshold"]) == (AWKWARD, 12345)
        assert seen["env"]["PYXIS_CONTAINER_ENV"].split(",") == list(AWKWARD)


@pytest.mark.slow
def test_ray(tmp_path):
    env = carried("ray")
    (tmp_path / "env.yaml").write_text(export("ray", env)[0])
    driver = """
import json, os, ray, sys, yaml
ray.init(sys.argv[1], runtime_env=yaml.safe_load(open("env.yaml")))
json.dump(ray.get(ray.remote(lambda: dict(os.environ)).remote()), open("seen.json", "w"))
"""
    with Sandbox() as sandbox:
        cluster = RayCluster(sandbox, head={"num_cpus": 1})
        sandbox.run([sys.executable, "-c", driver, cluster.address], cwd=tmp_path)
    assert ours(json.loads((tmp_path / "seen.json").read_text())) == env


def test_docker(tmp_path, tmp_path_factory, require):
    """The client parses the file, so a stand-in for the engine is enough to see the result."""
    env, requests = carried("docker"), []
    (tmp_path / "preset.env").write_text(export("docker", env)[0])

    class Engine(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nApi-Version: 1.44\r\n\r\n")

        def do_POST(self):
            requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.wfile.write(b'HTTP/1.0 201 Created\r\n\r\n{"Id": "1"}')

    address = tmp_path_factory.mktemp("d") / "s"
    command = [
        require("docker"),
        "--config",
        ".",
        "-H",
        f"unix://{address}",
        "create",
        "--env-file",
        "preset.env",
        "x",
    ]
    with socketserver.UnixStreamServer(str(address), Engine) as engine:
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        try:
            subprocess.run(command, cwd=tmp_path, env={}, check=True, timeout=60)
        finally:
            engine.shutdown()
    assert dict(entry.split("=", 1) for entry in requests[0]["Env"]) == env


def test_kubectl(tmp_path, require):
    """It decodes the list with Kubernetes' own types. Only a kubelet turns `$$` back into `$`."""
    container = textwrap.indent(export("k8s", AWKWARD)[0], "    ")
    pod = f"apiVersion: v1\nkind: Pod\nmetadata: {{name: p}}\nspec:\n  containers:\n  - name: c\n{container}"
    (tmp_path / "pod.yaml").write_text(pod)
    command = [require("kubectl"), "set", "image", "--local", "-f", "pod.yaml", "-o", "json", "c=x"]
    with Sandbox() as sandbox:
        decoded = json.loads(sandbox.run(command, cwd=tmp_path, env={"KUBECONFIG": os.devnull}).stdout)
    entries = decoded["spec"]["containers"][0]["env"]
    assert {entry["name"]: entry.get("value", "").replace("$$", "$") for entry in entries} == AWKWARD


def test_deepspeed(tmp_path, job, require):
    """The stand-in for pdsh runs its command as ssh would: in a shell with a fresh environment."""
    python, env = require(str(CONSUMERS / "deepspeed/bin/python")), carried("deepspeed")
    (tmp_path / ".deepspeed_env").write_text(export("deepspeed", env)[0])
    (tmp_path / "hosts").write_text("localhost slots=1\n")
    pdsh = tmp_path / "pdsh"
    pdsh.write_text('#!/bin/bash\nshift 5\nexec env -i HOME="$HOME" PATH="$PATH" bash -c "${*//%n/0}"\n')
    pdsh.chmod(0o755)
    options = ["-H", "hosts", "--force_multi", "--no_ssh_check", "--master_addr", "127.0.0.1"]
    with Sandbox() as sandbox:
        done = sandbox.run(
            [python, "-m", "deepspeed.launcher.runner", *options, job],
            cwd=tmp_path,
            env={"PATH": f"{tmp_path}:{sandbox.env['PATH']}"},
        )
    (line,) = [line for line in done.stdout.splitlines() if line.startswith('{"args"')]
    assert ours(json.loads(line)["env"]) == env


# NeMo itself needs a GPU stack. These stand-ins have the names and parameters of NeMo 2.5.
_NEMO = {
    "nemo/lightning/pytorch/callbacks/garbage_collection.py": """
class GarbageCollectionCallback:
    def __init__(self, gc_interval_train, gc_interval_val): ...
""",
    "nemo/lightning/pytorch/callbacks/megatron_comm_overlap.py": """
class MegatronCommOverlapCallback:
    def __init__(self, tp_comm_overlap=None, overlap_grad_reduce=None,
                 overlap_param_gather=None, bucket_size=None): ...
""",
    "recipe.py": """
import dataclasses, nemo_run as run

@dataclasses.dataclass(kw_only=True)
class PerfEnvPlugin(run.Plugin):
    def setup(self, task, executor):
        executor.env_vars.update(NCCL_ALGO="Ring", OLD="1")

class Ddp:
    def __init__(self, overlap_grad_reduce=False, overlap_param_gather=False, bucket_size=None): ...
class Strategy:
    def __init__(self, ddp=None): ...
class Trainer:
    def __init__(self, strategy=None, callbacks=None, max_steps: int = 1): ...
def pretrain(trainer: Trainer): ...
""",
    "launch.py": """
import json, os, pathlib, nemo_run as run
from nemo.lightning.pytorch.callbacks.garbage_collection import GarbageCollectionCallback
from preset import PresetPlugin
from recipe import *

def add(experiment, executor):
    gc = run.Config(GarbageCollectionCallback, gc_interval_train=1, gc_interval_val=5)
    strategy = run.Config(Strategy, ddp=run.Config(Ddp, overlap_grad_reduce=True))
    task = run.Partial(pretrain, trainer=run.Config(Trainer, strategy=strategy, callbacks=[gc]))
    experiment.add(task, executor=executor, plugins=[PerfEnvPlugin(), PresetPlugin()])
    return experiment.jobs[0]

with run.Experiment("local") as experiment:
    job = add(experiment, run.LocalExecutor())
json.dump(job.executor.env_vars, open("local.json", "w"))
trainer = job.task.trainer
script = run.Script("train.py", args=["--mine"], env={"NCCL_ALGO": "Ring"})
PresetPlugin().setup(script, run.LocalExecutor())
assert (script.args[:2], script.env) == (["--mine", "--tp-comm-overlap"], {})
callbacks = {item.__fn_or_cls__.__name__: item.__arguments__ for item in trainer.callbacks}
json.dump([len(trainer.callbacks), callbacks, trainer.max_steps], open("recipe.json", "w"))

with run.Experiment("slurm") as experiment:
    tunnel = run.LocalTunnel(job_dir=os.path.abspath("jobs"))
    container = {"container_image": "image", "container_env": ["MINE"]}
    add(experiment, run.SlurmExecutor(account="a", tunnel=tunnel, packager=run.Packager(), **container))
    experiment.dryrun(log=False, delete_exp_dir=False)
pathlib.Path("slurm.sh").write_text(next(pathlib.Path(experiment._exp_dir).glob("*sbatch.sh")).read_text())
""",
    "bin/scontrol": "#!/bin/sh\necho localhost\n",
    "bin/srun": """#!/bin/sh
case "$*" in *hostname*) echo 127.0.0.1; exit;; esac
python job.py "$@" >slurm.json
""",
}


def test_nemo_run(tmp_path, job, require):
    python, env = require(str(CONSUMERS / "nemo-run/bin/python")), carried("nemo-run")
    args = ("--tp-comm-overlap", "--ddp-bucket-size", "40", "trainer.max_steps=3")
    text, _ = export("nemo-run", env, unset=("OLD",), args=args, python={"gc_interval": 100})
    for name, source in (_NEMO | {"preset.py": text}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
        (tmp_path / name).chmod(0o755)
    with Sandbox() as sandbox:
        path = f"{tmp_path}/bin:{Path(python).parent}:{sandbox.env['PATH']}"
        sandbox.run([python, "launch.py"], cwd=tmp_path, env={"PYTHONPATH": str(tmp_path), "PATH": path})
        sandbox.run(["bash", "slurm.sh"], cwd=tmp_path, env={"PATH": path, "OLD": "1"})
    local, slurm, recipe = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("local", "slurm", "recipe")
    )
    assert ours(local) == ours(slurm["env"]) == env
    assert slurm["args"][slurm["args"].index("--container-env") + 1].split(",") == ["MINE", *env]
    overlap = {
        "tp_comm_overlap": True,
        "overlap_grad_reduce": True,
        "overlap_param_gather": False,
        "bucket_size": 40,
    }
    gc = {"gc_interval_train": 100, "gc_interval_val": 5}
    assert recipe == [2, {"GarbageCollectionCallback": gc, "MegatronCommOverlapCallback": overlap}, 3]
    assert not (tmp_path / "ran").exists()
