#!/bin/sh
# Llama-3-8B in MXFP8 under Megatron-LM, on mock data. Run it from a checkout of Megatron-LM, on Blackwell GPUs.
# Arguments go to `autotune search`.
exec autotune search --space "$(dirname "$0")/megatron-space.yaml" "$@" -- \
    torchrun --standalone --nproc-per-node gpu pretrain_gpt.py \
    --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32 \
    --group-query-attention --num-query-groups 8 --seq-length 8192 --max-position-embeddings 8192 \
    --position-embedding-type rope --swiglu --normalization RMSNorm --disable-bias-linear \
    --untie-embeddings-and-output-weights --attention-dropout 0 --hidden-dropout 0 \
    --micro-batch-size 1 --global-batch-size 32 --train-iters 1000 --lr 1e-4 \
    --bf16 --fp8-format e4m3 --fp8-recipe mxfp8 --fp8-param-gather \
    --use-distributed-optimizer --overlap-grad-reduce \
    --mock-data --tokenizer-type NullTokenizer --vocab-size 128256 --split 99,1,0 \
    --no-create-attention-mask-in-dataloader --log-interval 1 --eval-iters 0 --eval-interval 1000
