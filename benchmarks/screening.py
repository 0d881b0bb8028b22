"""Real CPU jobs with a planted cause: is the cure confirmed sooner with screening than without?

The cause is MKL's mode for reproducible results, which keeps matrix products to old instructions. It is set
inside the job, so that no rule of the catalogue gives the cure away. Each job is searched over that and 11
idle flags, twice with the same seed and budget. It takes an x86 machine, and `.ci/frameworks megatron`.
"""

import argparse
import itertools
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import yaml
from scipy.special import stdtrit

from autotune.presets.load import load_preset
from autotune.records.history import real_and_screens
from autotune.records.probe import Probe
from autotune.study.store import Study

ROOT = Path(__file__).resolve().parents[1]
JOBS = ROOT / "tests/frameworks/jobs"
IDLE_FLAGS = 11
PARTS = ("gemm", "attention", "other_compute", "host")
MEGATRON = (
    "--num-layers 24 --hidden-size 192 --num-attention-heads 4 --seq-length 64 --max-position-embeddings 64 "
    "--micro-batch-size 1 --global-batch-size 10 --lr 1e-4 --train-iters 1000 --split 90,5,5 --num-workers 0 "
    "--mock-data --tokenizer-type NullTokenizer --vocab-size 256 --transformer-impl local --no-one-logger "
    "--distributed-backend gloo --use-cpu-initialization --no-masked-softmax-fusion --no-bias-gelu-fusion "
    "--no-bias-dropout-fusion --no-rope-fusion --no-gradient-accumulation-fusion --no-persist-layer-norm "
    "--attention-dropout 0 --hidden-dropout 0 --eval-iters 1 --eval-interval 1000"
)
ON_CPU = {
    "PYTHONPATH": f"{JOBS}/on_cpu:{ROOT}/.venv-frameworks/megatron:{ROOT}/.venv-frameworks/common",
    "PYTHONDONTWRITEBYTECODE": "",  # Megatron is installed uncompiled
    "TORCHDYNAMO_DISABLE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "WORLD_SIZE": "1",
    **dict.fromkeys(("RANK", "LOCAL_RANK", "MASTER_PORT"), "0"),
}
TRAINER = ("layers=16", "seq=256", "batch=10", "micro_batch=1")
FLAG, CAUSE, CURE = "PLANTED_MODE", "COMPATIBLE", "AUTO"


class Job(NamedTuple):
    arguments: Sequence[str]
    env: dict[str, str]


PLANTED = {
    "megatron": Job(
        [
            *("--", "sh", "-c", f'MKL_CBWR=${{{FLAG}:-{CAUSE}}} exec "$@"', "sh"),
            *(sys.executable, f"{JOBS}/megatron/pretrain_gpt.py", *MEGATRON.split()),
        ],
        ON_CPU,
    ),
    "builtin": Job(
        ["--model=llama2-70b", "--gpus-per-node=0", *(f"--trainer={option}" for option in TRAINER)],
        {"PYTHONPATH": "site"},  # its command is autotune's, so the cause is in a sitecustomize.py
    ),
}


def prepared(folder: Path, job: Job) -> dict[str, str]:
    """Write the space and the cause, and return the environment to search in."""
    flags = {
        f"IDLE_{n:02d}": {"values": ["a"], "acts_on": [PARTS[n % len(PARTS)]]} for n in range(IDLE_FLAGS)
    }
    flags[FLAG] = {"values": [CAUSE, CURE], "default": CAUSE, "acts_on": ["gemm"]}
    (folder / "space.yaml").write_text(yaml.safe_dump({"flags": flags}))
    (folder / "site").mkdir(exist_ok=True)
    planting = f"import os\nos.environ['MKL_CBWR'] = os.environ.get({FLAG!r}, {CAUSE!r})\n"
    (folder / "site/sitecustomize.py").write_text(planting)
    quiet = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    return os.environ | quiet | job.env


def search(study: Path, job: Job, options: Sequence[str]) -> float:
    """Run a search, and return its seconds."""
    command = [sys.executable, "-m", "autotune", "search", f"--study={study}", "--space=space.yaml"]
    env, began = prepared(study.parent, job), time.monotonic()
    done = subprocess.run(
        [*command, *options, *job.arguments], cwd=study.parent, env=env, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.monotonic() - began


def effect(probes: Sequence[Probe], flag: str) -> str:
    """Return a flag's change of the step time with its 95% interval, from a fit that allows for the cure."""
    names = list(dict.fromkeys((flag, FLAG)))
    rows = np.array([[*(name in p.flags for name in names), 1] for p in probes], dtype=float)
    if (freedom := len(probes) - len(names) - 1) < 1 or np.linalg.matrix_rank(rows) <= len(names):
        return "too few launches"
    costs = np.log([probe.cost for probe in probes])
    fitted = np.linalg.lstsq(rows, costs)[0]
    variance = np.sum((costs - rows @ fitted) ** 2) / freedom * np.linalg.inv(rows.T @ rows)[0, 0]
    half = stdtrit(freedom, 0.975) * math.sqrt(variance)
    middle, low, high = np.expm1([fitted[0], fitted[0] - half, fitted[0] + half])
    return f"{middle:+.0%} ({low:+.0%} to {high:+.0%})"


def report(study: Study, wall_s: float) -> None:
    preset = load_preset(study.preset_path)
    is_cured = preset.flags.get(FLAG) == CURE
    holds = f"{'holds' if is_cured else 'lacks'} the cure, with {len(preset.flags) - is_cured} idle flags"
    print(f"{study.folder.name}: {wall_s:.0f} s, {preset.verdict}; the preset {holds}")
    real, copy = real_and_screens(study.probes)
    for name, probes in (("copy", copy), ("real job", real)):
        if probes:
            print(
                f"  {len(probes)} launches of the {name}, median {median(p.duration_s for p in probes):.1f} s"
            )
    if copy:
        print(f"  {study.setup.small_copy.description}\n  {'':<18}{'on the copy':<26}on the real job")
        for flag in sorted(study.setup.searched, key=lambda name: name != FLAG):
            sides = (effect([p for p in side if p.cost], flag) for side in (copy, real))
            print(f"  {flag:<18}{next(sides):<26}{next(sides)}")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=PLANTED, default=list(PLANTED))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument(
        "--budget", default="--probes 24 --steps 8", help="as autotune takes it: --budget=--time=6m"
    )
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="screening-"))
    print(f"The studies are kept in {folder}.", file=sys.stderr, flush=True)
    for name, seed, screens in itertools.product(options.jobs, range(options.seeds), (True, False)):
        study = folder / f"{name}-{'with' if screens else 'without'}-{seed}"
        given = [*shlex.split(options.budget), f"--seed={seed}", *["--no-screening"] * (not screens)]
        wall_s = search(study, PLANTED[name], given)
        report(Study.open(study), wall_s)


if __name__ == "__main__":
    main()
