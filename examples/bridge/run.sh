#!/bin/sh
# Megatron-Bridge's Llama-3-8B recipe. Run it from a checkout of Megatron-Bridge, on a node with eight 80 GB
# GPUs and access to the model's Hugging Face config. Arguments go to `autotune search`.
#
# The recipe saves to and resumes from one folder; probes do neither. They explore with a smaller batch, and
# the confirmation runs the whole one.
exec autotune search --probe-args "train.global_batch_size=16" "$@" -- \
    torchrun --standalone --nproc-per-node 8 scripts/training/run_recipe.py \
    --recipe llama3_8b_pretrain_config \
    model.tensor_model_parallel_size=1 model.context_parallel_size=2 train.global_batch_size=128
