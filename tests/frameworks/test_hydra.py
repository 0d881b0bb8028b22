import pytest

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]

CONFIG = "defaults: [{model: small}, _self_]\n\ndata:\n    workers: 0  # of the loader\n"
JOB = "python $JOBS/hydra_job.py --config-path $PWD/conf --config-name train +fused=false"


def test_a_key_of_the_file_and_an_override_are_tuned_and_patched_in(user_of):
    user = user_of()
    (user.folder / "conf/model").mkdir(parents=True)
    (user.folder / "conf/model/small.yaml").write_text("width: 8\n")
    (user.folder / "conf/train.yaml").write_text(CONFIG)
    (user.folder / "train.sh").write_text(f"{JOB}\n")
    before = user.contents("conf")
    flags = "w: {file: conf/train.yaml, key: data.workers, values: [4]}, "
    flags += 'f: {arg: "+fused={value}", values: ["true"]}'
    study = user.search(f"{{{flags}}}", JOB, "--step-regex", r"took (?P<ms>\d+) ms", probes=12)
    assert user.contents("conf") == before

    tuned = "width=8 workers=4 fused=True"
    assert tuned in user.run(f"autotune run {study.folder} -- {JOB}")
    assert tuned in user.run(f"autotune patch {study.folder} train.sh conf/train.yaml --write; sh train.sh")
    assert (user.folder / "conf/train.yaml").read_text() == CONFIG.replace("0", "4")
