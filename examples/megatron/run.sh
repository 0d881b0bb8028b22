#!/bin/sh
# Llama-3-8B under Megatron-LM with TP 2, on mock data. Run it from a checkout of Megatron-LM, on a node with
# eight 80 GB GPUs. Arguments go to `autotune search`.
#
# The command is the one you would train with: probes leave out --save, and end long before --train-iters.
# They explore with an eighth of the batch, and the confirmation runs all of it.
export CUDA_DEVICE_MAX_CONNECTIONS=1
exec autotune search --probe-args "--global-batch-size 16" "$@" -- \
    torchrun --standalone --nproc-per-node 8 pretrain_gpt.py \
    --tensor-model-parallel-size 2 --sequence-parallel --use-distributed-optimizer --bf16 \
    --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --swiglu --normalization RMSNorm \
    --num-attention-heads 32 --group-query-attention --num-query-groups 8 \
    --position-embedding-type rope --seq-length 8192 --max-position-embeddings 8192 \
    --untie-embeddings-and-output-weights --disable-bias-linear \
    --micro-batch-size 1 --global-batch-size 128 --train-iters 10000 --lr 3e-4 \
    --mock-data --no-create-attention-mask-in-dataloader --split 99,1,0 \
    --tokenizer-type NullTokenizer --vocab-size 128256 \
    --eval-interval 1000 --save checkpoints --save-interval 1000
