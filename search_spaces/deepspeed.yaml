title: Keys of DeepSpeed's config file
shared:
  file: --deepspeed_config --deepspeed
  acts_on: [communication]
  needs: [zero, several-ranks]
  type: integer
  numerics: rounding
  affects: [step-time, memory]
  source: deepspeed/runtime/zero/config.py
flags:
  deepspeed.reduce_bucket_size:
    description: Gradients that are reduced in one call. Smaller buckets overlap sooner and take less memory.
    screened: false
    acts_on: [communication, gemm, attention]
    key: +zero_optimization.reduce_bucket_size
    values: [50000000, 200000000, 500000000]
    default: 500000000
    ordered: true
    promise: 2
  deepspeed.allgather_bucket_size:
    description: Parameters that ZeRO 1 and 2 gather in one call after the optimizer's step.
    screened: false
    key: +zero_optimization.allgather_bucket_size
    values: [200000000, 500000000]
    default: 500000000
    ordered: true
    when: {zero_stage: "< 3"}
    numerics: none
    promise: 0.5
  deepspeed.stage3_prefetch_bucket_size:
    description: Parameters that ZeRO 3 gathers ahead of their use.
    screened: false
    acts_on: [communication, gemm, attention]
    key: +zero_optimization.stage3_prefetch_bucket_size
    values: [50000000, 200000000, 500000000]
    default: 50000000
    ordered: true
    when: {zero_stage: 3}
    numerics: none
    promise: 2
  deepspeed.overlap_comm:
    description: Reduces gradients during the backward pass, with a second bucket. Unset, it is on for ZeRO 3 only.
    screened: false
    acts_on: [communication, gemm, attention]
    key: +zero_optimization.overlap_comm
    values: ["true", "false"]
    type: boolean
    fact: zero_overlap
    promise: 3
