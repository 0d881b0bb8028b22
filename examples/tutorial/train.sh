#!/bin/sh
export OMP_NUM_THREADS=1

python train.py --batch-size 8 --workers 0 "$@"
