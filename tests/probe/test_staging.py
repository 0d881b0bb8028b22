import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune.masking import mask, mask_command
from autotune.probe.srun import into_container
from autotune.probe.staging import ProbePaths, stage
from autotune.records.config import Settings
from autotune.records.launch import ProbeSpec
from autotune.shell.placeholders import with_args

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12) | st.sampled_from(
    ["$(touch x)", "'", '"', "a b", "{shim}", "\\", "\n"]
)


@settings(max_examples=25)
@given(value=TEXT, argument=TEXT)
def test_any_text_passes_the_shim_and_a_shell_unchanged(tmp_path_factory, value, argument):
    folder = tmp_path_factory.mktemp("it's a folder")
    show = "import json, os, sys; print(json.dumps([os.environ['V'], os.environ.get('GONE'), sys.argv[1:]]))"
    script = f'GONE=1 V=image {{shim}} {{python}} -IS -X utf8 -c "{show}" {{args}} {{probe_dir}}'
    spec = ProbeSpec(0, ("sh", "-c", script), Settings({"V": value}, ("GONE",), (argument,)), str(folder))
    command, _ = stage(spec, ProbePaths(folder), {})
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    assert json.loads(printed) == [value, None, [argument, str(folder / "work")]]


def test_the_users_python_path_is_kept_behind_the_hook(tmp_path):
    _, env = stage(
        ProbeSpec(7, (sys.executable,), Settings(), ""), ProbePaths(tmp_path), {"PYTHONPATH": "mine"}
    )
    assert (env["PYTHONPATH"], env["AUTOTUNE_PROBE"]) == (f"{tmp_path}/hook:mine", "7")
    assert not list(Path(env["AUTOTUNE_PROBE_DIR"]).iterdir())


def test_arguments_are_appended_unless_they_have_a_place():
    assert with_args(["a"], ["-x", "1"]) == ["a", "-x", "1"]
    assert with_args(["a", "{args}", "b"], []) == ["a", "b"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("srun -N 2 python t.py", "srun -N 2 python t.py"),
        (
            "srun -l -N 2 --container-image=i python t.py",
            "srun --container-mounts=/p:/p -l -N 2 --container-image=i {shim} python t.py",
        ),
        (
            "srun --container-image i --container-mounts /a:/a --exclusive bash t.sh",
            "srun --container-image i --container-mounts /a:/a,/p:/p --exclusive {shim} bash t.sh",
        ),
        (
            "srun -n8 --container-name=c --container-mounts=/a:/a x {shim} y",
            "srun -n8 --container-name=c --container-mounts=/a:/a,/p:/p x {shim} y",
        ),
        ("srun python t.py --container-image=i", "srun python t.py --container-image=i"),
    ],
)
def test_pyxis_gets_the_shim_and_its_mount(before, after):
    assert into_container(before.split(), Path("/p")) == after.split()


@pytest.mark.parametrize(
    "command",
    [
        "train --hf-token SECRET",
        "train --wandb_api_key=SECRET",
        "env HF_TOKEN=SECRET train",
        "train logger.api_key=SECRET",
        "postgresql://me:SECRET@db/x",
        "postgresql://db/x?password=SECRET&a=b",
    ],
)
def test_secrets_are_masked(command):
    assert mask(command) == " ".join(mask_command(command.split())) == command.replace("SECRET", "***")


def test_training_options_are_no_secrets():
    command = (
        "t --max-tokens 5 --tokenizer-model m --eos_token x --pad-token=y --use_auth_token --hf-token $T"
    )
    assert mask(command) == command
