title: Arguments of Megatron-LM and Megatron-Bridge
shared: {acts_on: [communication], needs: [gpu, script-args], numerics: none, affects: [step-time], source: Megatron-LM megatron/training/arguments.py}
flags:
  megatron.attention_backend:
    acts_on: [attention]
    description: Which attention kernels Transformer Engine may use. Megatron sets the NVTE variables from it.
    arg: --attention-backend {value}
    values: [flash, fused]
    default: auto
    legal: [auto, flash, fused, unfused, local]
    needs: [megatron, te]
    numerics: rounding
    affects: [step-time, memory]
    promise: 1.5
  megatron.overlap_grad_reduce:
    description: Reduces gradients bucket by bucket during the backward pass.
    arg: --overlap-grad-reduce
    needs: [megatron, several-ranks]
    numerics: rounding
    promise: 4
  megatron.overlap_param_gather:
    description: Gathers the updated parameters during the next forward pass.
    arg: --overlap-param-gather
    needs: [megatron, several-ranks, distributed-optimizer]
    promise: 4
  megatron.overlap_param_gather_with_optimizer_step:
    description: Starts the first of those gathers during the optimizer's step. It needs an interleaved pipeline.
    arg: --overlap-param-gather-with-optimizer-step
    status: fixed
    needs: [megatron]
  megatron.tp_comm_overlap:
    acts_on: [communication, copies]
    description: Overlaps tensor-parallel collectives with the GEMMs beside them.
    arg: --tp-comm-overlap
    needs: [megatron, te, tensor-parallel]
    numerics: rounding
    promise: 4
  megatron.ddp_bucket_size:
    description: Parameters in each gradient bucket. Unset, it is 40 million, or 1 million for each data-parallel rank.
    arg: --ddp-bucket-size {value}
    values: [20000000, 80000000, 160000000]
    ordered: true
    type: integer
    min: 1
    needs: [megatron, several-ranks]
    when: {megatron.overlap_grad_reduce: {not: null}}
    numerics: rounding
  megatron.nccl_ub:
    description: Registers gradient buffers with NCCL, so that their collectives need fewer SMs.
    arg: --use-nccl-ub
    needs: [megatron, several-ranks, hopper]
    numerics: rounding
    promise: 0.7
  megatron.fp8_param_gather:
    acts_on: [communication, other_compute]
    description: Keeps and gathers parameters in FP8, which halves that traffic.
    arg: --fp8-param-gather
    needs: [megatron, fp8, distributed-optimizer]
    numerics: precision
    affects: [step-time, memory]
  megatron.reuse_grad_buf_for_mxfp8_param_ag:
    acts_on: [communication, other_compute]
    description: >-
      Gathers MXFP8 parameters through the gradient buffer, which saves a buffer of its own. Megatron Core 0.21
      ignores it, and does so whenever parameters are gathered in MXFP8.
    arg: --reuse-grad-buf-for-mxfp8-param-ag
    needs: [megatron, mxfp8]
    affects: [step-time, memory]
  megatron.grad_reduce_in_bf16:
    acts_on: [communication, other_compute]
    description: Reduces gradients in bf16 rather than FP32, which halves that traffic.
    arg: --grad-reduce-in-bf16
    needs: [megatron, several-ranks]
    numerics: precision
    affects: [step-time, memory]
    promise: 2

  bridge.attention_backend:
    acts_on: [attention]
    description: Which attention kernels Transformer Engine may use. Megatron Core sets the NVTE variables from it.
    arg: model.attention_backend={value}
    values: [flash, fused]
    legal: [auto, flash, fused, unfused, local]
    needs: [bridge, te]
    numerics: rounding
    affects: [step-time, memory]
    source: Megatron-Bridge models/gpt_provider.py
  # A recipe either has a `comm_overlap` section, which overwrites `ddp`, or refuses overrides of it.
  bridge.overlap_grad_reduce: &overlap
    description: Reduces gradients bucket by bucket during the backward pass.
    arg: comm_overlap.overlap_grad_reduce={value}
    values: ["true", "false"]
    type: boolean
    needs: [bridge, comm-overlap, several-ranks]
    numerics: rounding
    source: Megatron-Bridge training/comm_overlap.py
  bridge.overlap_param_gather: &gather
    <<: *overlap
    description: Gathers the updated parameters during the next forward pass.
    arg: comm_overlap.overlap_param_gather={value}
    needs: [bridge, comm-overlap, several-ranks, distributed-optimizer]
    numerics: none
  bridge.tp_comm_overlap:
    acts_on: [communication, copies]
    <<: *overlap
    description: Overlaps tensor-parallel collectives with the GEMMs beside them.
    arg: comm_overlap.tp_comm_overlap={value}
    needs: [bridge, comm-overlap, te, tensor-parallel]
    promise: 2
  bridge.bucket_size: &bucket
    <<: *overlap
    description: Parameters in each gradient bucket.
    arg: comm_overlap.bucket_size={value}
    values: [33554432, 67108864, 268435456]
    ordered: true
    type: integer
    min: 1
    when: {bridge.overlap_grad_reduce: {not: "false"}}
  bridge.ddp.overlap_grad_reduce:
    <<: *overlap
    description: The form of bridge.overlap_grad_reduce for a recipe that has no `comm_overlap` section.
    arg: ddp.overlap_grad_reduce={value}
    needs: [bridge, no-comm-overlap, several-ranks]
    source: Megatron-Bridge training/config.py
  bridge.ddp.overlap_param_gather:
    <<: *gather
    description: The form of bridge.overlap_param_gather for a recipe that has no `comm_overlap` section.
    arg: ddp.overlap_param_gather={value}
    needs: [bridge, no-comm-overlap, several-ranks, distributed-optimizer]
    source: Megatron-Bridge training/config.py
  bridge.ddp.bucket_size:
    <<: *bucket
    description: The form of bridge.bucket_size for a recipe that has no `comm_overlap` section.
    arg: ddp.bucket_size={value}
    needs: [bridge, no-comm-overlap, several-ranks]
    when: {bridge.ddp.overlap_grad_reduce: {not: "false"}}
    source: Megatron-Bridge training/config.py
  bridge.grad_reduce_in_fp32:
    acts_on: [communication, other_compute]
    <<: *overlap
    description: Reduces gradients in FP32. Without it they travel at half the size.
    arg: mixed_precision.grad_reduce_in_fp32={value}
    values: ["false"]
    needs: [bridge, precision-section, several-ranks]
    numerics: precision
    source: Megatron-Bridge training/mixed_precision.py
