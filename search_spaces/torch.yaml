title: torch's attention backend and DDP's buckets
shared: {needs: [torch], numerics: rounding, affects: [step-time]}
flags:
  python.sdpa_backend:
    description: The kernel of scaled_dot_product_attention. What it cannot serve goes to the efficient kernel, or else runs unfused.
    values: [flash, cudnn]  # both fall back on `efficient`, which alone would run shared key heads unfused
    legal: [flash, cudnn, efficient, math]
    acts_on: [attention, gemm, other_compute]  # unfused attention counts as the last two
    versions: {torch: ">=2.6"}
    needs: [gpu, torch-chooses-attention]
    numerics: sampling
    affects: [step-time, memory]
    promise: 1.5
    source: torch/nn/attention/__init__.py
  python.ddp_bucket_mb:
    description: MiB of gradients in each of DDP's all-reduces. Larger buckets mean fewer calls, and less overlap.
    screened: false
    values: [5, 25, 100, 400]
    ordered: true
    type: integer
    min: 1
    fact: ddp_bucket_mb
    acts_on: [communication]
    needs: [ddp, several-ranks]
    promise: 2
    source: torch/nn/parallel/distributed.py
