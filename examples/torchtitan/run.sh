#!/bin/sh
# torchtitan's Llama-3-8B. Run it from a checkout of torchtitan 0.3 that has the tokenizer, on a node with eight
# 80 GB GPUs. Arguments go to `autotune search`.
#
# It calls torchrun itself, because run_train.sh overwrites PYTORCH_ALLOC_CONF. The baseline starts from that
# script's value. For 0.2, put --job.config_file FILE.toml in place of --module and --config.
export PYTORCH_ALLOC_CONF=expandable_segments:True
exec autotune search "$@" -- \
    torchrun --standalone --nproc-per-node 8 --local-ranks-filter 0 --tee 3 -m torchtitan.train \
    --module llama3 --config llama3_8b --parallelism.data_parallel_shard_degree 8
