flags:
  TORCH_NCCL_HIGH_PRIORITY:
  NCCL_NVLS_ENABLE:
  PYTORCH_CUDA_ALLOC_CONF.expandable_segments:
  NVTE_FWD_LAYERNORM_SM_MARGIN:
  NVTE_BWD_LAYERNORM_SM_MARGIN:
  python.gc_interval: [100]
  attention:
    description: The attention backend, of Transformer Engine where that is used, and otherwise of torch.
    arg: --attention {value}
    values: [flash, fused, unfused]
    default: auto

constraints:
  - never: {attention: fused, device: cpu}
    reason: Fused attention is cuDNN's, and needs a GPU.
  - never: {attention: unfused, device: cuda}
    reason: At 8,192 tokens, unfused attention stores gigabytes of scores and cannot win.
