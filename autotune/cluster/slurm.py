"""A batch script that runs a search, stops before the time limit, and requeues itself until it is done."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune.cluster.job import Allocation, Script, Search, shell_words
from autotune.errors import AutotuneError, InputError
from autotune.probe.srun import calls_srun, sbatch_options

WARNING_S = 60
"""Slurm looks every 30 s, so its warning comes 60 to 90 s before the limit."""
_SHORTEST_S = 2 * WARNING_S
_PLACE = ("-A", "--account", "-p", "--partition", "-q", "--qos", "-C", "--constraint", "--reservation")
_TASKS = ("-n", "--ntasks", "--ntasks-per-node", "-c", "--cpus-per-task", "--gpus-per-task")
"""These are kept from the `#SBATCH` lines of the job's script, which bash takes for comments."""

_RAY = """\
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
head=$(scontrol show node "$head" | sed -n 's/.*NodeAddr=\\([^ ]*\\).*/\\1/p')
# Without a token, anyone who can reach the nodes could run code as you.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \\n')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN

# The search stops when its input ends. A signal to srun would reach the training ranks too.
exec 3< <(exec sleep infinity)
listener=$!
srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \\
  --cpu-bind=none --kill-on-bad-exit=0 --wait=0 --export=ALL --input=0{container} \\
  {python} -m autotune.executors.ray_slurm "$head" $((20000 + SLURM_JOB_ID % 10000)) "${{search[@]}}" <&3 &
pid=$!
trap 'kill "$listener" 2>/dev/null' EXIT
"""
_LOCAL = """\
{python} -m autotune search "${{search[@]}}" &
pid=$!
listener=$pid
"""
_UNTIL_DONE = """\

# Slurm warns this shell alone.
warned=
trap 'warned=1; kill -USR1 "$listener"' USR1
trap 'kill -TERM "$pid"' TERM
while kill -0 "$pid" 2>/dev/null; do wait "$pid"; done
wait "$pid"
status=$?

if [[ $warned && $status -gt 128 ]]; then
  if ((${SLURM_RESTART_COUNT:-0} < max_requeues)); then
    echo "Near the time limit: requeueing to continue the study." >&2
    scontrol requeue "$SLURM_JOB_ID" || echo "Submit this script again to continue." >&2
  else
    echo "Not finished after $max_requeues requeues. Submit this script again to continue." >&2
  fi
fi
exit "$status"
"""


@dataclass(frozen=True)
class Container:
    """For pyxis."""

    image: str
    mounts: tuple[str, ...] = ()


def batch_script(
    search: Search, allocation: Allocation, directives: Sequence[str], container: Container | None
) -> Script:
    """`directives` are further options for sbatch, such as `--account=research`."""
    local = search.executor == "local" or (search.executor is None and calls_srun(search.request.command))
    if local and container:
        raise InputError("The command starts its own job steps: give --container-image to its srun instead.")
    if not local and calls_srun(search.request.command):
        raise InputError("A command that starts with srun places itself. Leave out --executor ray.")
    python = "python3" if container else shlex.quote(sys.executable)
    if local:
        launch = _LOCAL.format(python=python)
    else:
        launch = _RAY.format(python=python, container=_pyxis(container, search) if container else "")
    executor = () if search.executor or local else ("--executor", "ray")
    words = shell_words((*executor, *search.arguments), os.environ)
    lines = sbatch_options(search.request.command, os.environ).items()
    kept = (*_PLACE, *_TASKS * local)
    own = [f"{name}{'=' if name[1] == '-' else ' '}{value}" for name, value in lines if name in kept]
    text = "".join(
        (
            "#!/bin/bash\n",
            *(f"#SBATCH {_directive(option)}\n" for option in (*_requests(allocation), *own, *directives)),
            f"\nmax_requeues=20\ncd {shlex.quote(str(Path.cwd()))} || exit 2\n",
            words.text,
            launch,
            _UNTIL_DONE,
        )
    )
    return Script(text, words.secrets)


def submit(script: Script) -> str:
    """The job's id. Secrets travel in the job's environment."""
    try:
        done = subprocess.run(
            ["sbatch", "--parsable"],
            input=os.fsencode(script.text),
            env=os.environ | script.secrets,
            capture_output=True,
        )
    except OSError as error:
        raise AutotuneError(f"Cannot run sbatch: {error.strerror}. Submit from a Slurm login node.") from None
    if done.returncode:
        raise AutotuneError(f"Slurm refused the job:\n{done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace").strip().rpartition("\n")[2].partition(";")[0]


def _requests(allocation: Allocation) -> list[str]:
    minutes = -(-(allocation.time_s or 0) // 60)
    if minutes * 60 < _SHORTEST_S:
        raise InputError(
            f"--time must be at least {_SHORTEST_S // 60} minutes: the search stops {WARNING_S} s or more "
            "before the limit. A bare number counts minutes, and MM:SS minutes and seconds."
        )
    if not allocation.name or "/" in allocation.name:
        raise InputError(
            "--name starts the name of the job's output file, so it cannot be empty or hold a /."
        )
    return [
        f"--job-name={allocation.name}",
        f"--nodes={allocation.nodes}",
        *([f"--gpus-per-node={allocation.gpus_per_node}"] if allocation.gpus_per_node else []),
        "--exclusive",
        "--mem=0",
        f"--time={minutes // 60:02d}:{minutes % 60:02d}:00",
        f"--signal=B:USR1@{WARNING_S}",
        "--requeue",
        "--export=ALL",
        "--output=%x-%j.out",
        "--open-mode=append",
    ]


def _directive(option: str) -> str:
    """sbatch reads quotes and backslashes in its own way, and takes a bare # for a comment."""
    if not option.startswith("-") or not option.isprintable():
        raise InputError(f"{option!r} is not an sbatch option on one line, such as --constraint=h100.")
    name, separator, value = re.split(r"([= ]|$)", option.strip(), maxsplit=1)
    if not re.fullmatch(r"[\w%@:,./=+-]*", value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return name + separator + value


def _pyxis(container: Container, search: Search) -> str:
    here = Path.cwd()
    folders = [here]
    if search.study and not (study := Path(search.study).resolve()).is_relative_to(here):
        folders.append(next(folder for folder in (study, *study.parents) if folder.exists()))
    mounts = [*container.mounts, *(f"{folder}:{folder}" for folder in folders)]
    options = (
        f"--container-image={container.image}",
        f"--container-mounts={','.join(mounts)}",
        f"--container-workdir={here}",
    )
    return "".join(f" \\\n  {shlex.quote(option)}" for option in options)
