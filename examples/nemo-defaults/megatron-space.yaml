flags:
  TORCH_NCCL_HIGH_PRIORITY:
  megatron.attention_backend:
  megatron.reuse_grad_buf_for_mxfp8_param_ag:
  megatron.overlap_param_gather:

priors:
  - name: buffer reuse alone, as in NeMo
    set: {TORCH_NCCL_HIGH_PRIORITY: 1, megatron.reuse_grad_buf_for_mxfp8_param_ag: true}
  - name: buffer reuse with overlap
    set:
      TORCH_NCCL_HIGH_PRIORITY: 1
      megatron.reuse_grad_buf_for_mxfp8_param_ag: true
      megatron.overlap_param_gather: true
