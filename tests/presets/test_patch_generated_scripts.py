"""Launch scripts are built at random, patched, and run by Bash against stand-ins for their launchers."""

import random
import re

import pytest
import typer
from support import stub_launchers

from autotune.cli.patch import patch

PLAIN = ("16", "expandable_segments:True,max_split_size_mb:512")
AWKWARD = ("a b", "^lo;eth*", "$HOME", "it's", "{1,2}")

OWN_LINES = [
    "export NCCL_A=1 NCCL_OTHER=other  # NCCL_B=0",
    'export NCCL_A="${NCCL_A:-1}"',
    "NCCL_B=1",
    "NCCL_B=1; export NCCL_B",
    "export NCCL_GONE=1",
    "export NCCL_OTHER=$NCCL_A",
    '[ "$MODE" = 1 ] && export NCCL_B=2',
    'if [ "$MODE" = 1 ]; then\n  export NCCL_GONE=1\nelse\n  unset NCCL_A\nfi',
    "(export NCCL_B=16)",
    "source site.sh",
    "setup() { [ $MODE = 1 ] && return; export NCCL_B=16; }\nsetup",
    "declare -x NCCL_A='1'",
    "python prepare.py --batch 9 --redo",
]
ARGUMENTS = [
    ("", "--batch 1 --redo --lr 3"),
    ("", "--lr 3"),
    ("", "--redo True --batch=1"),
    ("B=1", "--lr 3 --batch $B --redo"),
    ("B=1", "--batch ${B} --name run$B"),
    ("", "--batch ${B:-1} --lr 3"),
    ('ARGS="--batch 1 \\\n  --redo"', "--lr 3 $ARGS"),
    ('ARGS="--batch 1 --redo"\npython evaluate.py $ARGS', "$ARGS --lr 3"),
    ('ARGS=(\n  --batch 1  # --batch 7\n  "--redo"\n)\nARGS+=(--lr 3)', "${ARGS[*]}"),
    ('ARGS="--lr 3"\nif [ "$MODE" = 1 ]; then ARGS="$ARGS --batch 2 --redo"; fi', "$ARGS"),
    ('case $MODE in\n  0) ARGS="--batch 4";;\n  *) ARGS=--redo;;\nesac', "--lr 3 $ARGS"),
    ("read -r -d '' ARGS <<END || true\n--batch 1 --redo\nEND", "--lr 3 $(echo $ARGS)"),
    ("mapfile -t ARGS <<END\n--redo\n--batch=1\nEND", "--batch 2 ${ARGS[*]}"),
    ("source site.sh", "--batch 1 $SITE_ARGS"),
]
PROGRAMS = [
    "python -u train.py",
    "torchrun --standalone --nproc-per-node 8 train.py",
    "accelerate launch --batch 5 train.py",
    "deepspeed --num_gpus 8 train.py",
    "swift sft",
    "env NCCL_A=3 NCCL_GONE=3 python train.py",
]
LAUNCHERS = [
    "",
    "srun -N 2",
    "srun --export=ALL,NCCL_A=4,NCCL_OTHER=listed,NCCL_GONE=4",
    "srun --export=NONE",
    "srun --container-image train.sqsh",
    "srun --container-image train.sqsh --container-env=NCCL_OTHER",
    "mpirun -np 8 --mca btl self",
    "mpirun -np 8 -x NCCL_A=5 -x NCCL_GONE=5 -x NCCL_OTHER",
    "docker run --rm --gpus all image",
    "docker run -e NCCL_A -e NCCL_GONE=6 --env NCCL_OTHER=6 image",
    "apptainer exec --nv --bind /data image.sif",
    "ssh node1",
    "ray job submit --",
]
SHELLS = [
    "{launcher} {job}",
    "NCCL_B=7 NCCL_GONE=7 {launcher} \\\n  {job} 2>&1 | tee log",
    '{launcher} bash -c "{job}"',
    '{launcher} bash -c "NCCL_A=8 {job}; python report.py"',
    'JOB="\\\n  {job}\n  "\n{launcher} bash -c "export NCCL_GONE=8 && $JOB"',
    'JOB="{launcher} {job}"\necho $JOB\neval $JOB',
    'JOB=({job})\nBOX=({launcher})\n"${{BOX[@]}}" "${{JOB[@]}}"',
    'launch() {{\n  {launcher} "$@"\n}}\nlaunch {job}',
    "sbatch <<END\n#!/bin/bash\n#SBATCH -N 2\nexport NCCL_B=9\n{launcher} {job}\nEND",
    "cat >job.sh <<END\n{launcher} {job}\nEND\nsbatch job.sh",
    "for seed in 1 2; do\n  {launcher} {job} --seed $seed\n  export NCCL_A=9\ndone",
    'if [ "$MODE" = 1 ]; then\n  {launcher} {job}\nelse\n  {job} &\n  wait\nfi',
]
FILES = {
    "site.sh": "export NCCL_A=site SITE_ARGS='--batch 8'\n",
    "late.sh": 'ARGS="--batch 8"\nB=8\n',
    "redo.sh": 'MORE="--redo"\n',
    "lib.sh": 'setup() { export NCCL_A=lib; }\nlaunch() { srun --export=NONE torchrun "$@"; }\n',
    "uses.sh": 'TAG="run$B"\n',
    "job.env": "NCCL_A=file\nNCCL_GONE=file\n",
}
JOB = "train.py --batch 1 --redo"
TYPED = [
    f'run() {{\n  local n=$1; shift\n  torchrun --nproc-per-node $n "$@"\n}}\nrun 8 {JOB}',
    f"if [ $MODE = 1 ]; then on() {{ export NCCL_A=1; }}; else on() {{ :; }}; fi\non\npython {JOB}",
    f"until python {JOB}; do export NCCL_A=1; done",
    f"case $MODE in\n  1) exec torchrun {JOB} ;;\n  *) exec python {JOB} ;;\nesac",
    f"export NCCL_A=1\nenv -i PATH=$PATH NCCL_GONE=1 python {JOB}",
    f"sudo -u me NCCL_A=1 python {JOB}",
    f"for h in a b; do ssh $h NCCL_A=1 torchrun {JOB}; done",
    f'pdsh -w a,b "cd .; export NCCL_GONE=1; torchrun {JOB}"',
    f"ssh node1 <<END\nexport NCCL_A=1\npython {JOB}\nEND",
    f"export SLURM_EXPORT_ENV=NONE\nsrun python {JOB}",
    f"SLURM_EXPORT_ENV=NONE srun python {JOB}",
    f'CMD="srun bash -c \\"NCCL_A=1 torchrun {JOB}\\""\neval "$CMD"',
    f'CMD=(python {JOB})\n[ $MODE = 1 ] && CMD+=(--batch=2)\nnohup timeout 60 "${{CMD[@]}}" >log 2>&1',
    "python train.py \\\n  --batch 1 `# small` \\\n  --lr 3 \\\n  # --redo\necho done",
    f"conda run -n lab python {JOB}",
    f"uv run --frozen torchrun {JOB}",
    f"singularity exec --nv --cleanenv image.sif python {JOB}",
    f"docker run --env-file job.env image python {JOB}",
    "python train.py --batch=1 --redo --batch 2 --redo --tag=old",
    f"export NCCL_A=1\nfor v in NCCL_A NCCL_B; do unset $v; done\npython {JOB}",
    f"export NCCL_A=1\nunset ${{!NCCL_@}}\npython {JOB}",
    f"conda() {{ export NCCL_A=conda; }}\nexport NCCL_A=1\nconda activate lab\npython {JOB}",
    f"export NCCL_A=1\nif [[ $NCCL_A == 1 ]]; then LR=3; else LR=4; fi\npython {JOB} --lr $LR",
    f"export NCCL_A=1\ncase $NCCL_A in 1) LR=3;; *) LR=4;; esac\npython {JOB} --lr $LR",
    f'[ -z "$NCCL_A" ] && export NCCL_A=1\npython {JOB}',
    'ARGS="--batch 1"\nsource "$(dirname "$0")/late.sh"\npython train.py $ARGS',
    "B=1\n. uses.sh\npython train.py --batch $B --name $TAG",
    f"source lib.sh\nexport NCCL_A=1\nsetup\npython {JOB}",
    "B=1\nsource $(cat <<<late.sh | cat)\npython train.py --batch $B",
    f"source $(cat <<<lib.sh | cat)\nexport NCCL_A=1\nsetup\npython {JOB}",
]
TYPED_AND_REFUSED = [
    f"source lib.sh\nlaunch {JOB}",
    f"source redo.sh\npython {JOB} $MORE$NONE",
    'ARGS="--batch 1"\nsource $(cat <<<late.sh | cat)\npython train.py $ARGS',
    f"python {JOB} --threads ${{NCCL_A:-1}}",
]
WHOLE = [
    "env: {NCCL_A: 16, NCCL_B: 16}",
    "unset: [NCCL_GONE]",
    'args: [--batch, "4", --tag, new]',
    "remove_args: [--redo]",
]


def script_of(rng):
    lines, arguments = rng.choice(ARGUMENTS)
    shell = rng.choice(SHELLS)
    launchers = [each for each in LAUNCHERS if not ("-c" in shell and each.startswith("ssh"))]
    launch = shell.format(launcher=rng.choice(launchers), job=f"{rng.choice(PROGRAMS)} {arguments}")
    return "\n".join(
        ["#!/bin/bash", *rng.sample(OWN_LINES, rng.randrange(4)), lines, launch, "python score.py", ""]
    )


def options(words):
    """Returns what argparse would make of the words: the last value of each option, and the other words."""
    parts = re.split(r"\0(?=--)", "\0".join(words))
    return {name: values for name, *values in (re.split("[\0=]", part) for part in parts)}


def check(folder, stubs, seed):
    rng = random.Random(seed)
    value, name = (rng.choice(AWKWARD if rng.random() < 0.1 else PLAIN) for _ in range(2))
    parts = [
        f"env: {{NCCL_A: {value!r}, NCCL_B: 16}}".replace('"it\'s"', "'it''s'"),
        "unset: [NCCL_GONE]",
        f'args: [--batch, "4", --tag, "{name}"]',
        "remove_args: [--redo]",
    ]
    parts = [part for part in parts if rng.random() < 0.8]
    return is_patched(folder / f"{seed}.sh", stubs, script_of(rng), parts, value, name, rng.choice("01"))


def is_patched(script, stubs, text, parts, value, name, mode):
    """Checks that the trainer gets exactly the preset, or that the file is untouched."""
    folder, preset = script.parent, script.with_name("preset.yaml")
    preset.write_text("\n".join(["format: 3", *parts, "" if "env" in "".join(parts) else "env: {}"]))
    for other, content in FILES.items():
        (folder / other).write_text(content)
    script.write_text(text)
    before = stub_launchers.started(stubs, script, MODE=mode)
    try:
        patch(preset, [script], write=True)
    except typer.Exit as refusal:
        assert (refusal.exit_code, script.read_text()) == (1, text)
        return False
    after, has = stub_launchers.started(stubs, script, MODE=mode), "\n".join(parts)
    assert len(after) == len(before) > 0
    for (old_words, old_env), (words, env) in zip(before, after, strict=True):
        if words[0] not in ("train.py", "swift"):
            assert words == old_words, script.read_text()
            continue
        wanted = options(old_words) | ({"--batch": ["4"], "--tag": [name]} if "\nargs" in f"\n{has}" else {})
        wanted = {key: wanted[key] for key in wanted if key != "--redo" or "remove_args" not in has}
        old_env |= {"NCCL_A": value, "NCCL_B": "16"} if "env:" in has else {}
        old_env |= {"NCCL_GONE": "(unset)"} if "unset:" in has else {}
        assert (options(words), env) == (wanted, old_env), script.read_text()
    return True


@pytest.mark.slow
def test_the_trainer_gets_exactly_the_preset_or_the_file_is_untouched(tmp_path):
    stubs = stub_launchers.install(tmp_path / "stubs")
    patched = [check(tmp_path, stubs, seed) for seed in range(80)]
    assert 50 < sum(patched) < 80


@pytest.mark.parametrize("text", [*TYPED, *TYPED_AND_REFUSED])
def test_a_script_as_people_write_them(tmp_path, text):
    stubs = stub_launchers.install(tmp_path / "stubs")
    assert is_patched(tmp_path / "job.sh", stubs, text, WHOLE, "16", "new", "1") == (text in TYPED)
