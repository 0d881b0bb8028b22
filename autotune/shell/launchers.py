"""The names of the programs that start a job, grouped by what they do to it."""

import re

PYTHON = r"python[\d.]*"
"""A regular expression, since the name may carry a version."""
STARTS_RANKS = ("torchrun", "deepspeed", "accelerate")
MPI = ("mpirun", "mpiexec")
SEALED_CONTAINERS = ("docker", "podman", "nerdctl", "enroot")
"""These give the job none of the caller's variables unless an option names them."""
CONTAINERS = (*SEALED_CONTAINERS, "singularity", "apptainer")
FRAMEWORKS = ("ray", "swift", "xtuner", "llamafactory-cli", "tune", "litgpt", "nemo", "composer")
"""Several of these are ordinary words too, so they count only where a command is expected."""
LAUNCHER = "|".join([PYTHON, *STARTS_RANKS, *MPI, "srun", "sbatch", "bash"])
"""A regular expression for the programs that start a job and pass their variables on to it."""
CHORES = re.compile(
    r"[.:\[]|cd|pushd|popd|set|shopt|source|trap|ulimit|umask|wait|test|true|false|echo|printf|date|hostname"
    r"|sleep|tee|cat|[ef]?grep|head|tail|ls|cp|mv|rm|ln|mkdir|touch|chmod|sed|awk|cut|tr|sort|uniq|wc|seq|bc|expr"
    r"|dirname|basename|realpath|readlink|pwd|which|type|find|mktemp|printenv|whoami|id|nproc|shuf|getent|ip"
    r"|p?kill|killall|ps|git|wget|curl|tar|unzip|gzip|xz|rsync|scp|jq|module|ml|pip3?|conda|mamba|uv|apt-get"
    r"|nvidia-smi|rocm-smi|nvcc|scontrol|squeue|sinfo|wandb|huggingface-cli|hf|ray|ds_report|tensorboard|venv"
    r"|export|local|logger|chown|sync|apt|tree|stat|readonly|sacct|scancel|declare|alias|unset|df|du|free"
    r"|clear|sbcast|lscpu|uname|ifconfig|nslookup|deactivate|activate"
)
"""The programs that a launch script runs beside its job."""
