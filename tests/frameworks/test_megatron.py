import re

import pytest
from support import scripted_launches

from autotune.study.store import Study

pytestmark = pytest.mark.frameworks

MODEL = (
    "--num-layers 1 --hidden-size 16 --num-attention-heads 4 --seq-length 16 --max-position-embeddings 16 "
    "--micro-batch-size 2 --global-batch-size 8 --lr 1e-3 --train-iters 1000 --split 90,5,5 --num-workers 0 "
    "--tokenizer-type NullTokenizer --vocab-size 256 --transformer-impl local --distributed-backend gloo "
    "--use-cpu-initialization --no-one-logger --no-masked-softmax-fusion --no-bias-gelu-fusion "
    "--no-bias-dropout-fusion --no-rope-fusion --no-gradient-accumulation-fusion --no-persist-layer-norm "
    "--eval-iters 2 --eval-interval 2 --ckpt-format torch"
)
SAVING = "--save saved --load saved --save-interval 2 --tensorboard-dir curves"
TRAIN = f"python $JOBS/megatron/pretrain_gpt.py {MODEL}"
BLEND = "--data-path 0.7 data/books 0.3 data/code"


def argument(name, log):
    return re.search(rf"^ +{name} \.+ (.*)", log, re.MULTILINE)[1]


def test_a_blended_job_is_exported_to_and_then_resumed_and_tuned(user_of):
    user = user_of("megatron")
    user.run("python $JOBS/megatron/make_data.py")
    user.export("args: [--ddp-bucket-size, '4000']\npython: {gc_interval: 3}", "megatron", "preset.sh")
    log = user.run(f". ./preset.sh; {TRAIN} {BLEND} {SAVING} --exit-interval 4 $AUTOTUNE_ARGS")
    names = ("ddp_bucket_size", "manual_gc", "manual_gc_interval")
    assert [argument(name, log) for name in names] == ["4000", "True", "3"]
    before = user.contents("saved", "curves")

    study = user.search(
        "{megatron.manual_gc_interval: [50]}",
        f"{TRAIN} {BLEND} {SAVING} --enable-ft-package",
        "--probe-args=--global-batch-size 4",
        probes=3,
    )
    logs = [user.log(probe) for probe in study.probes]
    assert all("successfully loaded checkpoint from saved" in log for log in logs)
    assert {argument("global_batch_size", log) for log in logs} == {"4", "8"}
    assert {argument("manual_gc_interval", log) for log in logs} == {"0", "50"}
    assert not any("validation loss" in log for log in logs)

    # By now the checkpoint has used more samples than one data set's validation split holds.
    user.env["OPTIONS"] = f"{MODEL} {SAVING} --data-path data/books --save-retain-interval 6"
    torchrun = "torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port $PORT"
    said = user.check(f"bash -c '{torchrun} $JOBS/megatron/pretrain_gpt.py $OPTIONS'")
    assert "sees 2 ranks" in said
    assert "from the log" in said
    assert user.contents("saved", "curves") == before


def test_the_hook_shrinks_a_job_whose_script_takes_no_arguments(user_of):
    user = user_of("megatron")
    deep = "--num-layers 8 --global-batch-size 12 --position-embedding-type rope --no-rope-freq '[0,1]*4'"
    (user.folder / "train.sh").write_text(f"{TRAIN} {deep} --mock-data --load saved\n")
    search = "search --study s --space gc --probes 9 --steps 4 -- sh train.sh"
    said = user.run(f"""python {scripted_launches.__file__} '[["screen", {{}}]]' {search}""")
    study = Study.open(user.folder / "s")
    job, copy = study.probes
    assert (copy.phase, copy.outcome, 3 * copy.work.amount) == ("screen", "ok", 2 * job.work.amount), said
    log = (study.folder / copy.log).read_text()
    assert [argument(name, log) for name in ("num_layers", "no_rope_freq", "load")] == ["2", "[0, 1]", "None"]
