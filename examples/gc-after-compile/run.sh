#!/bin/sh
# Start-up under torch.compile, against a full collection after each compilation. Arguments go to `autotune search`.
exec autotune search --model llama2-7b --trainer compile=true --trainer gc_after_compile=2 \
    --objective startup --space "$(dirname "$0")/space.yaml" "$@"
