#!/bin/sh
# Llama-2-70B LoRA at TP4, as in MLPerf Training. Arguments go to `autotune search`.
exec autotune search --model llama2-70b --trainer tp=4 --trainer lora=16 --trainer seq=8192 \
    --trainer fp8=auto --trainer fp8_attention=auto --trainer tp_overlap=auto \
    --space "$(dirname "$0")/space.yaml" "$@"
