#!/bin/sh
# Start-up from a sharded checkpoint, against a gc.collect() after each shard. Arguments go to `autotune search`.
# MODEL names a folder with your own checkpoint. Without it, a seeded one is written under ./studies.
set -e
here=$(dirname "$0")
if [ -z "$MODEL" ]; then
    name=$(python -c 'import torch; print("llama2-7b" if torch.cuda.is_available() else "llama-134m")')
    MODEL=studies/$name-checkpoint
    [ -d "$MODEL" ] || python -m autotune.trainer.checkpoint "$here/$name.json" "$MODEL"
fi
exec autotune search --model "$MODEL" --trainer load=true --trainer lora=16 --trainer gc_between_shards=true \
    --objective startup --space "$here/space.yaml" "$@"
