#!/bin/sh
# NeMo's performance defaults on Llama-3-8B. Arguments go to `autotune search`.
exec autotune search --model llama3-8b --trainer data_parallel=fsdp --trainer fp8=auto \
    --space "$(dirname "$0")/space.yaml" "$@"
