#!/bin/sh
export OMP_NUM_THREADS=1

python train.py --use_cpu --output_dir checkpoints --max_steps 200 \
    --per_device_train_batch_size 8 --dataloader_num_workers 0 "$@"
