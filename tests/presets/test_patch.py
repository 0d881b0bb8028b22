import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest
import typer
from hypothesis import given, settings
from support.preset_values import texts

from autotune.cli.patch import patch as patch_command
from autotune.errors import InputError
from autotune.patch.patch import patch
from autotune.presets import users_files
from autotune.presets.exports.save import save_export
from autotune.records.config import Settings
from autotune.records.preset import Preset

ENV = Settings({"A": "2"})
UNSET = Settings(unset=("A",))
MBS = Settings(args=("--micro-batch", "4"))
REDO = Settings(remove_args=("--redo",))
SPLIT = Settings(args=("--per_device_train_batch_size", "2", "--gradient_accumulation_steps", "2"))
GC = Settings(python={"gc_interval": 9})


def patched_files(folder, settings, texts, trainer="", **fields):
    """Returns the new texts and the warnings, once a second patch has changed nothing."""
    paths = [folder / name for name in texts]
    for path in paths:
        path.write_bytes(texts[path.name].encode())
    first = patch(Preset(settings, **fields), paths, trainer)
    assert [path.read_bytes().decode() for path in paths] == list(texts.values())
    first.write()
    assert patch(Preset(settings, **fields), paths, trainer).diff() == ""
    return [path.read_bytes().decode() for path in paths], first.warnings


def patched(folder, settings, text, name="train.sh", **fields):
    (after,), warnings = patched_files(folder, settings, {name: text}, **fields)
    return after, warnings


def sides(script):
    """Returns a script before and after the changes that it marks as «old|new»."""
    return tuple(re.sub(r"«([^|»]*)\|([^»]*)»", side, script) for side in (r"\1", r"\2"))


@pytest.mark.parametrize(
    ("preset", "script"),
    [
        (ENV, 'export B=1 A="«1|2»"  # why\nAA=1\npython t.py\nexport A=0\n'),
        (ENV, "A=«${A:-1}|2»\nexport A\npython t.py"),
        (ENV, "A=«1|2»\n«|export A=2\n»python t.py"),
        (ENV, "A=1 python prepare.py\nA=«1|2» torchrun t.py\n"),
        (ENV, "#!/bin/bash\n#SBATCH -N 2\n«|export A=2\n»# Train.\ncd x &&\n  srun python t.py\n"),
        (ENV, "if x; then\n  export A=«1|2»\nfi\n«|export A=2\n»for i in 1; do\n  torchrun t.py\ndone\n"),
        (ENV, "export A=1\nunset A\n«|export A=2\n»python t.py\n"),
        (ENV, "export A=«1|2»\nsource site.sh\n«|export A=2\n»python t.py\n"),
        (ENV, "go() {\n  torchrun t.py\n}\nif x; then export A=«1|2»; fi\n«|export A=2\n»go\n"),
        (ENV, "export A=1\n«|env A=2 »python t.py --threads $A\n"),
        (ENV, "readonly A=«1|2»\n«|env A=2 »python t.py\n"),
        (ENV, "«|export A=2\n»N=2 \\\nswift sft --model tiny\n"),
        (ENV, "«|export A=2\n»sbatch <<END\n#SBATCH -N 2\nsrun python t.py\nEND\n"),
        (ENV, "sbatch <<'END'\n#SBATCH --export=NONE\n«|env A=2 »python t.py\nEND\n"),
        (ENV, "#SBATCH --export=NONE\nsrun «|env A=2 »python t.py\n"),
        (ENV, "srun --export=ALL,A=«1|2»,B=1 python t.py\r\n"),
        (ENV, 'srun --export "A=«1|2»,DATA=/d" python t.py\n'),
        (ENV, "srun bash -c 'A=«1|2» python t.py --lr 3e-4'\n"),
        (
            ENV,
            'BOX=(--container-image x)\n«|export A=2\n»srun "${BOX[@]}" «|--container-env=A »torchrun t.py',
        ),
        (ENV, "export A=«1|2»\nsrun --container-image=x --container-env B«|,A» python t.py\n"),
        (ENV, "docker run -e A=«1|2» image python t.py\n"),
        (ENV, "docker run «|-e A=2 »--rm python python t.py\n"),
        (ENV, "apptainer exec --nv $IMAGE «|env A=2 »torchrun t.py\n"),
        (ENV, "mpirun -np 16 -x B=1 «|-x A=2 »python t.py\n"),
        (ENV, "mpiexec -n 16 «|env A=2 »python t.py\n"),
        (ENV, 'ssh $HOST "cd x && «|env A=2 »python t.py --lr 1"\n'),
        (
            ENV,
            'E="{\\"env_vars\\": {\\"A\\": \\"«1|2»\\"}}"\n'
            'ray job submit --runtime-env-json="$E" -- python t.py',
        ),
        (
            ENV,
            """ray job submit --runtime-env-json '{«|"env_vars": {"A": "2"}, »"pip": []}' -- python t.py""",
        ),
        (ENV, "«|export A=2\n»ray start --head\npython -m verl.trainer.main_ppo\n"),
        (ENV, 'CMD="env A=«1|2» python t.py"\nsrun bash -c "$CMD"\n'),
        (ENV, "# A=1\r\nexport B=1\r\n«|export A=2\r\n»"),
        (ENV, "export B=1\r\nexport A=«1|2»\r\npython t.py\n"),
        (ENV, "\ufeff«|export A=2\r\n»python t.py \\\r\n  --a"),
        (ENV, "# flux: -N 2\n«|export A=2\n»python t.py"),
        (ENV, "export A=«1|2»\nconda activate lab\n«|export A=2\n»python t.py"),
        (ENV, "bash -lc '«|env A=2 »python t.py'"),
        (ENV, "srun --environment=lab «|env A=2 »python t.py"),
        (ENV, "nsys profile -e A=1 «|env A=2 »python t.py"),
        (
            ENV,
            """ray job submit «|--runtime-env-json '{"env_vars": {"A": "2"}}' »-- env A=«1|2» python t.py""",
        ),
        (MBS, "srun --container-mounts a.py:/b.py bash -c 'python t.py«| --micro-batch 4»'"),
        (MBS, "srun --comment python --task-epilog a.py bash -c 'python t.py«| --micro-batch 4»'"),
        (MBS, "python make_train_data.py\ntorchrun t.py«| --micro-batch 4»"),
        (MBS, "python t.py --micro-batch=«1|4» @more.txt«| --micro-batch 4»"),
        (MBS, 'X="--micro-batch «1|4»"\nsource $SITE/env.sh\npython t.py $X«| --micro-batch 4»'),
        (MBS, 'X="--micro-batch «1|4»"\nsource $VENV/bin/activate\npython t.py $X'),
        (MBS, 'X=""\nsource gone.sh\npython t.py --micro-batch «1|4» $X«| --micro-batch 4»'),
        (MBS, "X=(--a 1); unset 'X[1]'\npython t.py --micro-batch «1|4» ${X[@]}«| --micro-batch 4»"),
        (Settings(args=("b=2",)), "python t.py a=1«| b=2» --config-name c"),
        (UNSET, "«export A=1|unset A» # why\n«A=3 |»python t.py\n"),
        (UNSET, "export« A=1|» B=1\n«|unset A\n»python t.py\n"),
        (UNSET, "«|unset A\n»mpirun« -x A=0|» -x B=1 python t.py\n"),
        (UNSET, "docker run« -e A=0|» image «|env -u A »python t.py\n"),
        (UNSET, "srun --export=A=1 «|env -u A »python t.py\n"),
        (ENV, "mpirun -genv A «1|2» -env B=1 python t.py\n"),
        (Settings({"A": "{1,2}"}), "export A='«1|{1,2}»'\npython t.py\n"),
        (Settings({"A": "{1,2}"}), "export A=«|'»{1,2}«|'»\npython t.py\n"),
        (Settings({"A": "~/x"}), "mpirun -x A=«|'»~/x«|'» python t.py\n"),
        (UNSET, "set -u\nexport A=1\necho $A\n«|unset A\n»python t.py\n"),
        (MBS, "torchrun t.py --micro_batch=«1|4» --micro-batch-x 1\npython eval.py --micro-batch 1\n"),
        (MBS, 'X=(\n  # --micro-batch 2\n  --micro-batch "«$M|4»"\n)\nY="${X[@]}"\npython t.py $Y\n'),
        (MBS, 'X="--a 1 \\\n  --micro-batch «$((2 * M))|4»"\nUNUSED="--micro-batch 1"\npython t.py $X\n'),
        (MBS, "M=«1|4»\npython t.py --micro-batch $M\n"),
        (MBS, 'X="--micro-batch 1"\ntorchrun t.py $X«| --micro-batch 4»\npython eval.py $X\n'),
        (MBS, 'python t.py -a «|--micro-batch 4 »"$@" 2>&1 | tee log\n'),
        (MBS, 'O="--standalone"\ntorchrun $O "$@"«| --micro-batch 4»\n'),
        (MBS, "python t.py --micro-batch «1|4» $EXTRA«| --micro-batch 4»\n"),
        (MBS, "python t.py \\\n    --a 1«| \\\n    --micro-batch 4»\necho done\n"),
        (MBS, "srun axolotl train job.yml«| --micro-batch 4» -- --nnodes=2\n"),
        (MBS, "srun bash -c 'cd x; python t.py«| --micro-batch 4»; echo'\n"),
        (MBS, 'L=torchrun\nC=t.py\nsrun bash -c "$L $C«| --micro-batch 4»"\n'),
        (MBS, 'C="\\\n  t.py --a«| \\\n  --micro-batch 4»\n  "\nsrun bash -c "torchrun $C"\n'),
        (MBS, '[ -n "$S" ] && X="--micro-batch «1|4»"\npython t.py $X«| --micro-batch 4»\n'),
        (Settings(args=("--on", "--name", "a b")), "python t.py --on «False|true»«| --name 'a b'»\n"),
        (Settings(args=("--on", "false")), "python t.py --on«| false» --a\n"),
        (Settings(args=("--on",)), "python t.py --on --no-on«| --on»\n"),
        (Settings(args=("a.b=2", "+c=[1,2]")), "python t.py ++a.b=«1|2» xa.b=1«| '+c=[1,2]'»\n"),
        (Settings(args=("a.b=2",)), 'python t.py "a.b=«1|2»"\n'),
        (Settings(args=("--on", "a.b=2")), "python t.py a.b=«1|2»«| --on»\n"),
        (Settings(args=("--set", "a.b=2")), "python t.py --set c=1«| --set a.b=2»\n"),
        (Settings(args=("hooks+=[a.B()]",)), "nemo llm pretrain hooks+=[c]«| 'hooks+=[a.B()]'»\n"),
        (REDO, "python t.py« --redo|» --redo-more« --redo 1|» --redo false\n"),
        (REDO, "python t.py \\\n«  --redo True \\\n|»  --a« \\\n  --redo|»\necho\n"),
        (REDO, 'X=(\n«  "--redo"  # why\n|»  --a\n)\nY="«--redo|»"\npython t.py ${X[@]} $Y\n'),
        (REDO, "read -r -d '' X <<END\n--a« --redo|» --b\nEND\ndeepspeed t.py $X\n"),
        (GC, "torchrun pretrain_gpt.py --num-layers 2«| --manual-gc --manual-gc-interval 9»\n"),
        (
            GC,
            "docker run image python run_recipe.py«| train.manual_gc=true train.manual_gc_interval=9»",
        ),
    ],
)
def test_a_script_changes_in_place_and_no_further(tmp_path, preset, script):
    before, after = sides(script)
    assert patched(tmp_path, preset, before) == (after, [])


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ("accelerate launch --micro-batch 8 t.py«| --micro-batch 4»", "The launcher in"),
        ("M=1\npython t.py --micro-batch «$M|4» --name run$M", "no longer follows M"),
        ('M=«1|4»\necho "{\\"m\\": $M}" >ds.json\npython t.py --micro-batch $M', "changes with it"),
        (
            "python t.py -a«| --micro-batch 4»\npython t.py«| --micro-batch 4»",
            "each takes the preset (line 1, 2)",
        ),
        ("if [ $1 ]; then S=a.py; else S=b.py; fi\ntorchrun $S«| --micro-batch 4»", "starts a.py or b.py"),
        ("python t.py«| --micro-batch 4»\npython t.py --mode eval", "which stay (line 2)"),
        ("python t.py prepare\npython t.py fit«| --micro-batch 4»", "which stay (line 1)"),
    ],
)
def test_a_choice_that_may_surprise_is_named(tmp_path, script, warning):
    before, after = sides(script)
    text, (said,) = patched(tmp_path, MBS, before)
    assert text == after and warning in said


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (".env", "A=1 # why\nC=3\nD=4", "A='x y' # why\nD=4\nB=2\n"),
        ("nccl.conf", "A = 1\n", "A=x y\nB=2\n"),
    ],
)
def test_an_env_file_stays_one(tmp_path, name, before, after):
    assert patched(tmp_path, Settings({"A": "x y", "B": "2"}, ("C",)), before, name) == (after, [])


@pytest.mark.slow
@settings(max_examples=25)
@given(texts)
def test_any_value_reaches_the_job(tmp_path_factory, value):
    folder = tmp_path_factory.getbasetemp()
    (folder / "t.py").write_text('#!/bin/sh\nprintf "%s|%s|%s|%s" "$A" "$B" "$2" "$4"')
    (folder / "t.py").chmod(0o755)
    preset = Settings({"A": value, "B": value}, args=("--old", f"/{value}", "--new", f"/{value}"))
    patched(folder, preset, 'export A="1"\n./t.py --old 1\n')
    seen = subprocess.check_output(["bash", "train.sh"], cwd=folder).decode()
    assert seen == f"{value}|{value}|/{value}|/{value}"


@pytest.mark.parametrize(
    ("command", "trainer", "script"),
    [
        ("python src/a.py", "", "python a.py«| --micro-batch 4»\npython b.py\n"),
        ("", "b.py", "python a.py\npython b.py«| --micro-batch 4»\n"),
        ("", "one/t.py", "python one/t.py«| --micro-batch 4»\npython two/t.py\n"),
        ("torchrun -m lab.a", "", "torchrun -m lab.a«| --micro-batch 4»\ntorchrun -m lab.b\n"),
        ("python t.py -c b", "", "python t.py -c a\npython t.py -c b«| --micro-batch 4»\n"),
        ("sh train.sh --micro-batch 1", "", 'python t.py -a "$@"«| --micro-batch 4»\n'),
    ],
)
def test_the_measured_command_tells_the_job_from_other_programs(tmp_path, command, trainer, script):
    before, after = sides(script)
    assert patched(tmp_path, MBS, before, trainer=trainer, workload={"command": command.split()})[0] == after


def test_overrides_go_into_a_config_file(tmp_path):
    preset = Settings({"A": "1"}, args=("a.b=2", "+a.c=on", "--a.d-e", "3", "--other"))
    workload = {"command": ("t.py", "a.b=1")}
    text, warnings = patched(tmp_path, preset, "a:\n  b: 1 # b\n  d_e: x\n", "c.yaml", workload=workload)
    assert text == 'a:\n  b: 1 # b\n  d_e: "3"\n  c: "on"\n'
    assert [warning.split(". ")[0] for warning in warnings] == [
        "Not placed: a.b=2",
        "Not placed: --other",
        "Not placed: A",
    ]


SFT = "per_device_train_batch_size: «1|2»\ngradient_accumulation_steps: «4|2»\n"


@pytest.mark.parametrize(
    ("preset", "files"),
    [
        (
            SPLIT,
            {"ds.json": '{"gradient_accumulation_steps": "auto"}', "c.yaml": SFT},
        ),
        (SPLIT, {"run.sh": 'accelerate launch t.py --config c.yaml "$@"', "c.yaml": SFT}),
        (SPLIT, {"run.sh": "trl sft --config c.yaml --gradient_accumulation_steps «8|2»", "c.yaml": SFT}),
        (SPLIT, {"run.sh": "llamafactory-cli train $HOME/c.yaml", "c.yaml": SFT}),
        (REDO, {"run.sh": "python t.py --config c.yaml", "c.yaml": "redo: «true|false»"}),
        (
            Settings(files={"c.yaml": {"n": 2}}),
            {"run.sh": "python t.py -c c.yaml --n «3|2»", "c.yaml": "n: «1|2»"},
        ),
        (ENV, {"job.sbatch": "srun bash run.sh", "run.sh": "export A=«1|2»\npython t.py"}),
        (
            MBS,
            {"job.sbatch": "bash run.sh --micro-batch 1", "run.sh": 'python t.py -a "$@"«| --micro-batch 4»'},
        ),
        (ENV, {"run.sh": "«|export A=2\n»deepspeed --hostfile h t.py", ".deepspeed_env": "B=1\n«|A=2\n»"}),
        (
            ENV,
            {
                "run.sh": "ray job submit --runtime-env r.yaml -- python t.py",
                "r.yaml": 'env_vars:\n  A: "«1|2»"',
            },
        ),
    ],
)
def test_each_setting_goes_to_the_file_that_has_the_last_word(tmp_path, preset, files):
    before, after = zip(*map(sides, files.values()), strict=True)
    assert patched_files(tmp_path, preset, dict(zip(files, before, strict=True))) == (list(after), [])


@pytest.mark.parametrize(
    ("preset", "name", "text", "message"),
    [
        (Settings(files={"ds.json": {"a": 1}}), "t.sh", "python t.py", "a=1. Give ds.json as a FILE"),
        (Settings(files={"ds.json": {"bukket": 1}}), "ds.json", '{"bucket": 2}', "Did you mean bucket?"),
        (MBS, "t.sh", "export A=1", "--micro-batch 4. Give the script"),
        (MBS, "t.sh", "python a.py\npython b.py", "it runs a.py, b.py, and --trainer"),
        (MBS, "t.sh", "python download.py\npython t.py", "it runs t.py, download.py, and --trainer"),
        (ENV, "t.sh", "srun python stats.py\npython main.py", "it runs stats.py, main.py, and --trainer"),
        (ENV, "t.sh", "python build_train_set.py\npython main.py", "--trainer"),
        (ENV, "t.sh", "python make_shards.py", "--trainer"),
        (ENV, "t.sh", "python stats.py\nsource gone/run.sh", "--trainer"),
        (ENV, "t.sh", "python stats.py\nwandb agent sweep", "--trainer"),
        (MBS, "t.sh", "for s in tokenize fit; do python t.py $s; done", "only the trainer would get it"),
        (MBS, "t.sh", "llamafactory-cli train c.yaml a=1", "may read nothing but c.yaml"),
        (ENV, "t.sh", "env -S 'A=1 python' t.py", "env may change it"),
        (ENV, "t.sh", "A=${A:-1}\npython t.py --workers $A", "put `export A=2` at the top"),
        (ENV, "t.sh", "[[ $A ]] && X=--fast\npython t.py $X", "takes it from its caller"),
        (MBS, "t.sh", "python t.py job.json", "may read nothing but job.json"),
        (
            MBS,
            "t.sh",
            "M=1\nsed s/m/$M/ a | cat >d.json\npython t.py --micro-batch $M -g $((M * 8))",
            "Set `M=4`",
        ),
        (
            MBS,
            "t.sh",
            "for p in t.py; do python $p; done\nparallel torchrun t.py ::: 1",
            "not known how parallel",
        ),
        (ENV, "t.sh", "python prepare.py\nmytrainer fit", "The trainer needs `export A=2`"),
        (MBS, "t.sh", "python - <<END\nimport train\nEND", "not known how python"),
        (MBS, "t.sh", "mpirun -n 1 python a.py : -n 7 python t.py", "not known how mpirun"),
        (ENV, "t.sh", "docker run image", "not known how docker"),
        (ENV, "t.sh", "source train_env.sh", "No command that starts a trainer"),
        (ENV, "t.sh", "srun bash run.sh", "leaves the job to run.sh"),
        (ENV, "t.sh", "\n$LAUNCHER t.py", "line 2: it is not known what $LAUNCHER does"),
        (ENV, "t.sh", "deepspeed --hostfile h t.py", "Give .deepspeed_env as a FILE"),
        (ENV, "t.sh", "deepspeed --launcher=mvapich t.py", "Give .deepspeed_env as a FILE"),
        (ENV, "t.sh", "ray job submit --runtime-env r.yaml -- python t.py", "Give r.yaml as a FILE"),
        (ENV, "t.sh", "RAY_ADDRESS=auto python t.py", "the cluster at RAY_ADDRESS"),
        (ENV, "t.sh", "true\npython t.py 'a", "line 2: `'` is not closed"),
        (ENV, "t.sh", f"A={'a' * 999}\n" + "A=$A$A\n" * 99, "expand too far"),
        (ENV, "t.sh", "( " * 999, "nested too deeply"),
        (REDO, "c.toml", "a = 1", "the removal of --redo."),
        (REDO, "t.sh", "mapfile X <<<--redo\npython t.py ${X[@]}", "may hold it"),
        (REDO, "t.sh", "python t.py --redo $1", "not sure what value"),
        (REDO, "t.sh", "X=--redo\ntorchrun t.py $X$Y\npython eval.py $X", "not sure what value"),
        (GC, "t.sh", "srun --container-image=x python t.py", "start-up file on PYTHONPATH"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_what_has_no_sure_place_is_named_and_left_alone(tmp_path, preset, name, text, message):
    after, (warning,) = patched(tmp_path, preset, text, name)
    assert after == text and warning.startswith("Not placed: ") and message in warning


def test_the_finished_script_is_read_back(tmp_path):
    (script := tmp_path / "t.sh").write_text("python t.py")
    (refusal,) = patch(Preset(Settings(args=("--hook", "a", "--hook", "b"))), [script]).not_placed
    assert refusal.startswith("Not placed: --hook a. Another of the preset's settings undoes it")


def test_a_script_that_was_measured_reads_a_variable_as_it_did_then(tmp_path):
    before, after = sides("#!/bin/sh\n«|export A=2\n»A=${A:-1}\npython t.py --workers $A\n")
    assert patched(tmp_path, ENV, before, workload={"command": ["./train.sh"]}) == (after, [])


def test_another_program_than_the_measured_one_needs_a_sign_of_training(tmp_path):
    workload = {"command": ["python", "main.py"]}
    after, (warning,) = patched(tmp_path, ENV, "srun python stats.py", workload=workload)
    assert after == "srun python stats.py" and "it does not run main.py; if stats.py is" in warning


def test_a_sourced_file_is_read_and_never_edited(tmp_path):
    (other := tmp_path / "env.sh").write_text(text := 'X="--micro-batch 1 --redo"\n[ $1 ] && . env.sh\n')
    before, after = sides('X=--a\n. "$(dirname "$0")/env.sh"\npython t.py $X«| --micro-batch 4»')
    written, (warning,) = patched(tmp_path, MBS.followed_by(REDO), before)
    assert (written, other.read_text()) == (after, text) and "the removal of --redo" in warning


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        (Settings(args=("--micro-batch", "4"), files={"gone.json": {"gradient_accumulation_steps": 2}}), {}),
        (Settings({"MBS": "4"}, files={"gone.json": {"grad_accum": 2}}), {}),
        (Settings(args=("--micro-batch", "4"), files={"gone.yaml": {"gradient_checkpointing": True}}), {}),
        (Settings(args=("--moe-a", "x"), files={"gone.yaml": {"model.moe_b": "y"}}), {}),
        (Settings(args=("--x", "4"), files={"gone.yaml": {"y": 2}}), {"flags": {"both": "on"}}),
        (Settings(args=("--x", "4"), files={"gone.yaml": {"y": 2}}), {"requires": {"ranks": 8}}),
    ],
)
def test_a_setting_is_left_out_with_one_that_it_belongs_with(tmp_path, settings, fields):
    after, warnings = patched(tmp_path, settings.followed_by(ENV), "python t.py\n", **fields)
    assert after == "export A=2\npython t.py\n" and "It belongs with" in warnings[1]


def test_a_variable_is_left_out_with_the_option_that_a_constraint_ties_it_to(tmp_path):
    settings = Settings({"NVTE_FLASH_ATTN": "0"}, args=("--attention-backend", "fused"))
    after, warnings = patched(tmp_path, settings, "python t.py job.json")
    assert after == "python t.py job.json" and "NVTE_FLASH_ATTN. It belongs with --attention" in warnings[1]


@pytest.mark.parametrize(
    "write", ["echo {} >ds.json", "cp base.json ds.json", "sed -i s/1/3/ ds.json", "echo {} | tee ds.json"]
)
def test_a_config_that_the_script_writes_anew_is_not_edited(tmp_path, write):
    files = {"t.sh": f"{write}\npython t.py", "ds.json": '{"a": 1}'}
    after, (warning,) = patched_files(tmp_path, Settings(files={"ds.json": {"a": 2}}), files)
    assert after == list(files.values()) and "anew each time" in warning


def test_python_is_no_script(tmp_path):
    with pytest.raises(InputError, match="neither a shell script"):
        patched(tmp_path, ENV, "import torch", "train.py")


def test_in_process_settings_are_one_block_that_a_later_preset_replaces(tmp_path, job):
    text, _ = patched(tmp_path, GC, f"set -eu\npython {job}\n")
    text, _ = patched(tmp_path, Settings({"A": "2"}, python={"gc_interval": 4}), text)
    seen = json.loads(subprocess.check_output(["sh", tmp_path / "train.sh"]))
    assert (seen["collections"], seen["env"]["A"], text.count("settings begin")) == ([1, 4, 8], "2", 1)


@pytest.mark.slow
def test_time_is_linear_in_the_script(tmp_path):
    def seconds(lines):
        sweep = "".join(
            f"S{n}={n}\npython train.py --seed $S{n} --micro-batch 1 --redo\n" for n in range(lines)
        )
        (tmp_path / "t.sh").write_text(sweep)
        start = time.process_time()
        done = patch(
            Preset(Settings({"A": "2"}, args=MBS.args, remove_args=("--redo",))), [tmp_path / "t.sh"]
        )
        assert done.diff().count("--micro-batch 4\n") == lines
        return time.process_time() - start

    assert seconds(400) < 40 * seconds(25)  # 16 times if linear, and 256 if quadratic


@pytest.mark.parametrize(
    "text",
    [
        "password: madeup one\nn: 1\nhf_token: 'madeup'\n",
        "n: 1\nprivate_key: |\n  madeup\n  madeup\n",
        'api_key = "madeup"\nn = 1\nsecret = """\nmadeup\n"""\n',
        '{"n": 1, "wandb_key": "madeup"}',
        "wandb login madeup\npython t.py\ncurl -u me:madeup x\n",
        "echo madeup | docker login --password-stdin\nHF_TOKEN=madeup python t.py --api-key madeup\n",
    ],
)
def test_the_diff_shows_no_secret(tmp_path, text):
    name = "t.sh" if "t.py" in text else "c.toml" if " = " in text else "c.yaml"
    (tmp_path / name).write_text(text)
    diff = patch(Preset(Settings(args=("--n", "2"))), [tmp_path / name]).diff()
    assert "***" in diff and "madeup" not in diff and re.search(r"(?m)^\+.*n\W+2", diff)


def test_nothing_is_written_unless_all_is_placed_or_partial_is_given(tmp_path, capsys):
    (preset := tmp_path / "p.yaml").write_text("format: 2\nenv: {A: 2}\nfiles: {ds.json: {a: 1}}\n")
    (script := tmp_path / "t.sh").write_text("python t.py\n")
    for partial, text in ((False, "python t.py\n"), (True, "export A=2\npython t.py\n")):
        with pytest.raises(typer.Exit) as stop:
            patch_command(preset, [script], write=True, partial=partial)
        assert (stop.value.exit_code, script.read_text()) == (1, text)
    subprocess.run(capsys.readouterr().err.partition("To undo: ")[2], shell=True, check=True)
    assert script.read_text() == "python t.py\n"


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_writing_keeps_mode_owner_group_and_links(tmp_path, link):
    (real := tmp_path / "real.sh").write_text("python t.py\n")
    link(real, other := tmp_path / "other.sh")
    if os.geteuid() == 0:
        os.chown(real, 1234, 2345)
    real.chmod(0o2750)
    before = real.stat()
    copies = patch(Preset(ENV), [other, real]).write()
    kept = ("st_mode", "st_uid", "st_gid", "st_nlink")
    assert [getattr(real.stat(), name) for name in kept] == [getattr(before, name) for name in kept]
    assert real.samefile(other) and real.read_text() == "export A=2\npython t.py\n"
    assert [copy.stat().st_mode & 0o777 for copy in copies.values()] == [0o600]


def test_a_write_that_fails_puts_the_earlier_files_back(tmp_path, monkeypatch):
    paths, write = [tmp_path / "a.sh", tmp_path / "b.sh"], users_files._write

    def fill_the_disk(path, data):
        if path.name == "b.sh":
            raise OSError(28, "No space left on device")
        write(path, data)

    for path in paths:
        path.write_text("python t.py\n")
    monkeypatch.setattr(users_files, "_write", fill_the_disk)
    with pytest.raises(InputError, match=r"No space left on device\. No file was changed"):
        patch(Preset(ENV), paths).write()
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(paths, "python t.py\n")


def test_an_export_keeps_a_files_mode_and_leaves_a_read_only_one(tmp_path):
    (path := tmp_path / "x.sh").write_text("mine")
    path.chmod(0o600)
    assert save_export(path, "new").read_text() == "mine" and path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o400)
    with pytest.raises(InputError, match="read-only"):
        save_export(path, "newer")
    assert path.read_text() == "new"


@pytest.mark.slow
def test_the_command_prints_a_diff_that_applies_and_writes_the_same(cli, tmp_path, require):
    (tmp_path / "p.yaml").write_text("format: 2\nenv: {A: 2}\nfiles: {ds.json: {zero: {stage: 3}}}\n")
    before = {"t.sh": "#!/bin/sh\npython t.py prod.json", "prod.json": '{"zero": {"stage": 1, "b": 5e8}}\r\n'}
    for name, text in before.items():
        (tmp_path / name).write_bytes(text.encode())
    diff = subprocess.check_output(["autotune", "patch", "p.yaml", *before], cwd=tmp_path)
    assert "Cannot read gone.sh" in cli("patch", "p.yaml", *before, "gone.sh", "--write", code=2).stderr
    cli("patch", "p.yaml", *before, "--write")
    assert json.loads((tmp_path / "prod.json").read_text()) == {"zero": {"stage": 3, "b": 5e8}}
    subprocess.run([require("git"), "apply", "-R", "-p0"], input=diff, cwd=tmp_path, check=True)
    assert {name: Path(tmp_path, name).read_bytes().decode() for name in before} == before
