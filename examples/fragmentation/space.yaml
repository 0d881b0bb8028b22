flags:
  # Two cures for the same thrashing. The second is dropped from torch 2.8 on, where it is built in.
  PYTORCH_CUDA_ALLOC_CONF.expandable_segments:
  TORCH_NCCL_AVOID_RECORD_STREAMS:
  # The older remedies, for comparison.
  PYTORCH_CUDA_ALLOC_CONF.max_split_size_mb:
  PYTORCH_CUDA_ALLOC_CONF.roundup_power2_divisions:
  # On CPU, tensors come from glibc's malloc.
  MALLOC_MMAP_THRESHOLD_: {when: {device: cpu}}
  MALLOC_TRIM_THRESHOLD_: {when: {device: cpu}}

priors:
  - name: expandable segments
    set: {PYTORCH_CUDA_ALLOC_CONF.expandable_segments: "True"}
  - name: no recordStream
    set: {TORCH_NCCL_AVOID_RECORD_STREAMS: 1}
