"""The text of batch scripts and RayJobs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from autotune.cluster.job import Allocation, Search, seconds, shell_words
from autotune.cluster.kuberay import ray_job
from autotune.cluster.slurm import Container, batch_script
from autotune.errors import InputError
from autotune.records.study import Request

TOKEN = "hf_abcdefghijklmnopqrstuvwxyz0123456789"
JOB = Allocation("tune", 2, 8, 3600)
FRAGMENTS = ["'", '"', " ", "\n", "\\", "$(id)", "`id`", "${X}", "!", "#", "*", "***", "é", "a", "=", ")"]
WORDS = st.lists(st.sampled_from([*FRAGMENTS, "--token", "HF_TOKEN=", TOKEN]), max_size=4).map("".join)


def search_of(*command, executor=None, study=None, **options):
    return Search(("--", *command), Request(command=command, **options), executor, study)


def words_after_bash(text, env):
    done = subprocess.run(
        ["bash", "-c", text + 'printf "%s\\0" "${search[@]}"'], env=env, capture_output=True, check=True
    )
    return done.stdout.decode().split("\0")[:-1]


@given(st.lists(WORDS, min_size=1, max_size=5))
@settings(max_examples=150)
def test_any_words_come_through_bash_unchanged(words):
    script = shell_words(words, {})
    assert words_after_bash(script.text, script.secrets) == words


def test_a_secret_is_read_from_the_users_own_variable_where_there_is_one():
    words = ["--storage", "postgresql://me:hunter2@db/x", "--", "train", "--hf-token", TOKEN, f"X={TOKEN}"]
    script = shell_words(words, {"HF_TOKEN": TOKEN})
    assert script.secrets == {"AUTOTUNE_SECRET_1": "hunter2", "HF_TOKEN": TOKEN}
    assert TOKEN not in script.text
    assert "hunter2" not in script.text
    with pytest.raises(subprocess.CalledProcessError) as caught:
        words_after_bash(script.text, {"HF_TOKEN": TOKEN})
    assert b"AUTOTUNE_SECRET_1: must hold a secret" in caught.value.stderr


def test_time_limits_are_read_as_slurm_and_people_write_them():
    minutes = {"45": 45, "45:30": 45.5, "04:00:00": 240, "1-2": 1560, "1-2:03": 1563, "1-0:00:30": 1440.5}
    minutes |= {"90m": 90, "1.5h": 90, "1h 30m": 90, "2H": 120, "1d": 1440, "30min": 30}
    assert {text: seconds(text) / 60 for text in minutes} == minutes
    for text in ("", "0", "soon", "-5", "1:2:3:4"):
        with pytest.raises(InputError, match="is not a time limit"):
            seconds(text)


def test_the_container_holds_ray_and_the_search_and_sees_the_study(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    container = Container("nvcr.io#nvidia/nemo:25.09", ("/data:/data",))
    text = batch_script(search_of("train", study="../new/study"), JOB, [], container).text
    here = tmp_path / "here"
    assert "'--container-image=nvcr.io#nvidia/nemo:25.09'" in text
    assert f"--container-mounts=/data:/data,{here}:{here},{tmp_path}:{tmp_path} \\\n" in text
    assert "python3 -m autotune.executors.ray_slurm" in text
    assert sys.executable not in text
    assert "#SBATCH --gpus-per-node=8\n" in text
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)


@pytest.mark.parametrize(
    ("search", "allocation", "directives", "message"),
    [
        (search_of("train"), Allocation("tune", 1, 8, 60), [], "at least 2 minutes"),
        (search_of("train"), Allocation("a/b", 1, 8, 600), [], "output file"),
        (search_of("train"), JOB, ["--comment=a\nreboot"], "on one line"),
        (search_of("train"), JOB, ["constraint=h100"], "not an sbatch option"),
        (search_of("srun", "train", executor="ray"), JOB, [], "places itself"),
    ],
)
def test_a_script_that_could_not_work_is_refused(search, allocation, directives, message):
    with pytest.raises(InputError, match=message):
        batch_script(search, allocation, directives, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["slurm", "--", "--model", "llama2-7b", "--prboes", "3"], "--probes"),
        (["slurm", "--", "--model", "lama2-7b"], "Did you mean llama2-7b"),
        (["slurm", "--nodes", "1", "--", "--nodes", "2", "--", "train"], "One probe takes 2 nodes"),
        (["kuberay", "--image", "i", "--", "--model", "llama2-7b"], "Give --gpus-per-node"),
    ],
)
def test_a_mistake_in_the_search_shows_before_the_queue(cli, arguments, message):
    done = cli("cluster", *arguments, code=2)
    assert message in done.stderr
    assert not done.stdout


def test_the_ray_job_runs_the_search_as_typed_on_its_volume(cli, tmp_path):
    command = ["train", "--note", "a $(B) 'c'\n\td ", "--hf-token", TOKEN]
    options = ["--image", "org/job:1.0", "--nodes", 4, "--gpus-per-node", 8, "--name", "y", "--time", "2h"]
    done = cli("cluster", "kuberay", *options, "--", "--nodes", 2, "--", *command, env={"HF_TOKEN": TOKEN})
    assert TOKEN not in done.stdout + done.stderr
    assert 'kubectl create secret generic y --from-literal=HF_TOKEN="$HF_TOKEN"' in done.stderr
    assert 'name: "y"' in done.stdout  # a bare y is `true` to Kubernetes
    claim, config, job = yaml.safe_load_all(done.stdout)
    spec = job["spec"]
    head = spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    (workers,) = spec["rayClusterSpec"]["workerGroupSpecs"]
    assert (spec["shutdownAfterJobFinishes"], spec["activeDeadlineSeconds"]) == (True, 7200)
    assert workers["replicas"] == 4
    assert workers["template"]["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 8}
    assert head["volumes"][0]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    mounts = {mount["name"]: mount["mountPath"] for mount in head["containers"][0]["volumeMounts"]}
    ((file, script),) = config["data"].items()
    assert spec["entrypoint"] == f"bash {mounts['script']}/{file}"

    stubs = 'python() { printf "%s\\0" "$@"; }; cat() { :; }\n'
    run = subprocess.run(
        ["bash", "-c", stubs + script], env=os.environ | {"HF_TOKEN": TOKEN}, capture_output=True
    )
    added = ["--executor", "ray", "--study", f"{mounts['studies']}/y", "--gpus-per-node", "8"]
    expected = ["-m", "autotune", "search", *added, "--nodes", "2", "--", *command]
    assert run.stdout.decode().split("\0")[:-1] == expected


def test_the_ray_job_keeps_characters_that_yaml_takes_for_line_breaks():
    word = "a\x85b\u2028c\u2029"
    _, config, _ = yaml.safe_load_all(ray_job(search_of(word), JOB, "image", None).text)
    assert word in config["data"]["search.sh"]


def test_the_ray_job_fits_kuberays_schema():
    schema = json.loads(Path(__file__).with_name("rayjob_schema.json").read_text())
    *_, job = yaml.safe_load_all(ray_job(search_of("train"), JOB, "image", None).text)
    jsonschema.validate(job, schema)


def test_the_ray_job_has_a_token_and_promises_only_the_oldest_ray_that_autotune_allows():
    *_, job = yaml.safe_load_all(ray_job(search_of("train"), JOB, "image", None).text)
    cluster = job["spec"]["rayClusterSpec"]
    floor = re.search(r'"ray>=([\d.]+)', (Path(__file__).parents[2] / "pyproject.toml").read_text())[1]
    assert cluster["authOptions"] == {"mode": "token"}
    assert Version(cluster["rayVersion"]) == Version(floor) >= Version("2.53")


def test_a_ray_without_tokens_starts_no_cluster(tmp_path):
    (tmp_path / "ray-2.51.1.dist-info").mkdir()
    (tmp_path / "ray-2.51.1.dist-info" / "METADATA").write_text("Name: ray\nVersion: 2.51.1\n")
    command = [sys.executable, "-m", "autotune.executors.ray_slurm", "127.0.0.1", "1"]
    # Without Slurm's variables, a task that got past the check would fail before it started Ray.
    done = subprocess.run(command, env={"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Ray 2.51.1 ignores the cluster's token")


@pytest.mark.parametrize(
    ("cuda", "options", "code"),
    [
        (None, ["--gpus-per-node", 8, "--"], 2),
        (None, ["--"], 2),
        (None, ["--", "--gpus-per-node", 0], 0),
        (None, ["--container-image", "image", "--"], 0),
        ("12.8", ["--gpus-per-node", 8, "--"], 0),
    ],
)
def test_the_built_in_trainer_is_not_queued_with_a_cpu_torch(cli, tmp_path, cuda, options, code):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").touch()
    (tmp_path / "torch" / "version.py").write_text(f"cuda = {cuda!r}")
    env = {"PYTHONPATH": str(tmp_path)}
    done = cli("cluster", "slurm", *options, "--model", "llama2-7b", code=code, env=env)
    assert ("TORCH_BUILD=cu12 ./install" in done.stderr, "#SBATCH" in done.stdout) == (bool(code), not code)


def test_an_existing_claim_is_used_and_not_written():
    config, job = yaml.safe_load_all(ray_job(search_of("train"), JOB, "image", "shared").text)
    volumes = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["volumes"]
    assert (config["kind"], volumes[0]["persistentVolumeClaim"]) == ("ConfigMap", {"claimName": "shared"})


@pytest.mark.parametrize(
    ("search", "name", "message"),
    [
        (search_of("train"), "My_Job", "lower-case"),
        (search_of("train"), "a" * 48, "up to 47"),
        (search_of("train", study="/studies/../tmp/a"), "tune", "vanish with its pod"),
        (search_of("srun", "train"), "tune", "srun cannot work"),
    ],
)
def test_a_ray_job_that_could_not_work_is_refused(search, name, message):
    with pytest.raises(InputError, match=message):
        ray_job(search, Allocation(name, 1, 8, None), "image", None)
