import json
import re

import pytest

from autotune.probe.frameworks import logging_hint

pytestmark = pytest.mark.frameworks

JOB = "$JOBS/deepspeed_zero.py --deepspeed_config ds.json"
# Stands in for ssh to another node: the job gets nothing of this environment but what DeepSpeed passes on.
PDSH = """#!/bin/bash
shift 5
exec env -i HOME="$PWD" PATH="$PATH" DS_ACCELERATOR=cpu GLOO_SOCKET_IFNAME=lo bash -c "${*//%n/0}"
"""


def test_a_zero_job_that_saves_by_itself(deepspeed_user):
    user = deepspeed_user
    as_hinted = json.loads("{" + ", ".join(re.findall(r'"\w+": \S+', logging_hint("deepspeed"))) + "}")
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000},
    }
    (user.folder / "ds.json").write_text(json.dumps(config | as_hinted))
    (user.folder / "hosts").write_text("localhost slots=1\n")
    (user.folder / "pdsh").write_text(PDSH)
    user.export("", "deepspeed", ".deepspeed_env", env="{MALLOC_ARENA_MAX: 3}")
    launcher = "$PYTHON -m deepspeed.launcher.runner -H hosts --force_multi --no_ssh_check"
    address = "--master_addr 127.0.0.1 --master_port $PORT"
    log = user.run(f"chmod +x pdsh; PATH=$PWD:$PATH {launcher} {address} {JOB} --steps 6 | tee train.log")
    assert "from step 0 with MALLOC_ARENA_MAX=3" in log
    assert json.loads(user.run("autotune read-log train.log --json"))["format"] == "deepspeed"
    before = user.contents("saved")

    assert "sees 1 rank" in user.check(f"$PYTHON {JOB}")
    bucket = "bucket: {file: ds.json, key: zero_optimization.reduce_bucket_size, values: [2000]}"
    both = "priors: [{name: both, set: {MALLOC_ARENA_MAX: 2, bucket: 2000}}]"
    study = user.search(f"{{MALLOC_ARENA_MAX: [2], {bucket}}}\n{both}", f"$PYTHON {JOB}")
    assert [re.search(r"bucket of (\d+)", user.log(probe))[1] for probe in study.probes] == ["1000", "2000"]
    assert json.loads((user.folder / "ds.json").read_text()) == config | as_hinted
    starts = {re.search("from step .*", user.log(probe))[0] for probe in study.probes}
    assert starts == {f"from step 3 with MALLOC_ARENA_MAX={value}" for value in (None, 2)}
    assert "Saving model checkpoint: saved/last" in user.log(study.probes[0])
    assert user.contents("saved") == before
