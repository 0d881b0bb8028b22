#!/bin/sh
# Llama-2-13B under FSDP, with little memory to spare. Arguments go to `autotune search`.
exec autotune search --model llama2-13b --trainer reshard=false --trainer batch=3 \
    --space "$(dirname "$0")/space.yaml" "$@"
