"""Starting from what a cluster user has: an srun line, a batch script, or a script that submits one."""

import re
import shlex
from pathlib import Path

import pytest

from autotune.errors import InputError

BATCH = """#!/bin/bash
#SBATCH -N 4 --gres=gpu:h100:8  # a comment
#SBATCH --ntasks-per-node=8
#SBATCH -A research --output=theirs.log
srun python train.py
"""
NEMO = """import nemo_run as run
recipe = llm.llama2_70b.finetune_recipe(num_nodes=4, num_gpus_per_node=8)
run.run(recipe, executor=run.SlurmExecutor(account="a", container_image="nemo.sqsh"), detach=True)
"""


@pytest.fixture
def asked(said):
    Path("train.sbatch").write_text(BATCH)

    def run(line, *options):
        script = said("cluster", "slurm", *options, "--", "--", *shlex.split(line))
        return " ".join(re.findall(r"#SBATCH (--(?:nodes|gpus|ntasks|output=t)\S*|-A \S+)", script))

    return run


@pytest.mark.parametrize(
    ("line", "options", "wanted"),
    [
        ("srun -N 4 --ntasks-per-node=8 --gpus-per-node=8 python t.py", "", "--nodes=4 --gpus-per-node=8"),
        ("srun -n 32 --ntasks-per-node 8 --gpus-per-task=1 python t.py", "", "--nodes=4 --gpus-per-node=8"),
        ("bash -c 'N=2; srun --nodes=$N -G 8 python t.py'", "", "--nodes=2 --gpus-per-node=4"),
        ("bash -c 'srun -N $SLURM_NNODES python t.py'", "--nodes 3", "--nodes=3"),
        ("srun python t.py", "", "--nodes=1"),
        ("bash train.sbatch", "", "--nodes=4 --gpus-per-node=8 --ntasks-per-node=8 -A research"),
        ("bash train.sbatch", "--nodes 2", "--nodes=2 --gpus-per-node=8 --ntasks-per-node=8 -A research"),
    ],
)
def test_the_job_is_as_large_as_its_srun(asked, monkeypatch, line, options, wanted):
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "9")  # of a job from which this one is submitted
    assert asked(line, *options.split()) == wanted


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        ("srun -N 4 python t.py", "--nodes 2", "takes 4 nodes"),
        ("bash -c 'srun -N $(wc -l <hosts) python t.py'", "", "how many nodes"),
        ("srun --gpus 32 python t.py", "", "how many nodes"),
        ("bash -c 'srun -N 2 --gpus-per-node $UNSET_COUNT python t.py'", "", "computes the GPUs"),
    ],
)
def test_a_size_that_is_too_small_or_not_shown_is_refused(asked, line, options, cause):
    with pytest.raises(InputError, match=cause):
        asked(line, *options.split())


@pytest.mark.parametrize(
    ("name", "text", "instead"),
    [
        (
            "go.sh",
            "cp train.py old/\nsbatch -N 2 train.sbatch a",
            "slurm --nodes 2 -- -- bash train.sbatch a`",
        ),
        (
            "go",
            "#!/bin/sh\nF=train.sbatch\npython plan.py\nID=$(sbatch --parsable $F)",
            "`bash train.sbatch`",
        ),
        ("go.sh", "for n in 1 2; do sbatch --wrap 'python t.py'; done", "Save what it submits"),
        ("go.sh", "sbatch <<END\n#!/bin/bash\nsrun python train.py\nEND", "Save what it submits"),
        ("go.sh", "kubectl apply -f job.yaml\necho sent", "cluster kuberay"),
        ("go.py", NEMO, "`srun --nodes=4 --ntasks-per-node=8 --gpus-per-node=8 --container-image=nemo.sqsh "),
        ("go.py", "import subprocess\nsubprocess.run(['sbatch', 'train.sbatch'])", "gives to sbatch"),
    ],
)
def test_a_script_that_only_submits_is_refused_with_what_to_give(asked, said, name, text, instead):
    Path(name).write_text(text)
    Path("outer.sh").write_text(f"{(runner := 'python' if name.endswith('.py') else 'bash')} ./{name}\n")
    Path(name).chmod(0o755)
    command = [runner, name] if "." in name else [f"./{name}"]
    for words in (["search", "--dry-run"], ["check"], ["cluster", "slurm", "--"]):
        with pytest.raises(InputError, match=f"only submits.*{re.escape(instead)}"):
            said(*words, "--", *command)
    if "." in name:
        with pytest.raises(InputError, match=r"outer.sh calls .*only submits"):
            asked("bash outer.sh")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("go.sh", 'if [ -z "$SLURM_JOB_ID" ]; then sbatch "$0"; exit; fi\npython main.py'),
        ("go.sh", "srun python main.py\nsbatch score.sh"),
        ("go.sh", "python train.py\nsbatch go.sh"),
        ("go.sh", "# sbatch go.sh\necho 'run sbatch go.sh'\npython main.py"),
        ("go.sh", "docker run -d redis\npython main.py"),
        ("go.py", NEMO.replace("detach=True", "direct=True")),
        ("go.py", "import os, torch\nos.system('sbatch score.sh')"),
    ],
)
def test_a_script_that_trains_is_taken(asked, name, text):
    Path(name).write_text(text)
    assert asked(f"{'python' if name.endswith('.py') else 'bash'} {name}") == "--nodes=1"
