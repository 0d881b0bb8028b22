#!/bin/sh
# Tunes Python's gc for a tiny GPT under the real Megatron Core, on CPUs. It needs ./install and g++, and
# installs Megatron under .venv-frameworks/ on first use. Arguments go to `autotune search`.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
"$root/.ci/frameworks" megatron

# on_cpu/ patches torch so that Megatron, which is unchanged, gets the CPU when it asks for a GPU.
jobs=$root/tests/frameworks/jobs
export PYTHONPATH="$jobs/on_cpu:$root/.venv-frameworks/megatron:$root/.venv-frameworks/common"
export PATH="$root/.venv/bin:$PATH" CUDA_VISIBLE_DEVICES= TORCHDYNAMO_DISABLE=1 OMP_NUM_THREADS=1
export PYTHONDONTWRITEBYTECODE= # Megatron is installed uncompiled
export RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=0 GLOO_SOCKET_IFNAME=lo

# The command is the one you would train with. Probes leave out --save, and do not evaluate.
exec autotune search --space gc --probes 12 --steps 30 "$@" -- \
    python "$jobs/megatron/pretrain_gpt.py" \
    --num-layers 2 --hidden-size 32 --num-attention-heads 4 --seq-length 64 --max-position-embeddings 64 \
    --micro-batch-size 2 --global-batch-size 4 --lr 1e-3 --train-iters 10000 \
    --mock-data --tokenizer-type NullTokenizer --vocab-size 256 --split 90,5,5 --num-workers 0 \
    --transformer-impl local --distributed-backend gloo --use-cpu-initialization --no-one-logger \
    --no-masked-softmax-fusion --no-bias-gelu-fusion --no-bias-dropout-fusion --no-rope-fusion \
    --no-gradient-accumulation-fusion --no-persist-layer-norm \
    --eval-iters 2 --eval-interval 100 --save checkpoints --save-interval 100
