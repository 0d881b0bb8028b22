# A search tries these first, each cut down to the flags that it searches.
- name: NeMo
  source: NeMo scripts/performance/executors.py and nemo/lightning/run/plugins.py, September 2025
  when: {device: cuda}
  set:
    TORCH_NCCL_AVOID_RECORD_STREAMS: 1
    TORCH_NCCL_HIGH_PRIORITY: 1
    NCCL_NVLS_ENABLE: 0
    NVTE_FLASH_ATTN: 1
    NVTE_FUSED_ATTN: 1
    NVTE_FWD_LAYERNORM_SM_MARGIN: 16
    NVTE_BWD_LAYERNORM_SM_MARGIN: 16
    PYTORCH_CUDA_ALLOC_CONF.expandable_segments: "True"
    python.gc_interval: 100
    megatron.manual_gc_interval: 100
  also:
    - when: {any: [{gpu: {matches: '\bB200'}}, {cuda_graphs: true}, {nccl_ub: true}]}
      set: {PYTORCH_CUDA_ALLOC_CONF.expandable_segments: "False"}
    - when: {any: &model-parallel [{tp: "> 1"}, {cp: "> 1"}], capability: "< 10"}
      set: {CUDA_DEVICE_MAX_CONNECTIONS: 1}
    - when: {any: *model-parallel, capability: ">= 10"}
      set: {CUDA_DEVICE_MAX_CONNECTIONS: 32}
    - when: {pp: "> 1"}
      set: {NCCL_P2P_NET_CHUNKSIZE: 524288}  # published as 2 MiB, which NCCL cuts to this
    - when: {nccl_ub: true}
      set: {NCCL_NVLS_ENABLE: 2, NCCL_CTA_POLICY: 1}  # published as 1, which only skips a check
    - when: {gpu: {matches: GB200}}
      set: {NCCL_NET_GDR_LEVEL: PHB, NCCL_NET_GDR_C2C: 1}

- name: Megatron-Bridge
  source: Megatron-Bridge src/megatron/bridge/perf_recipes, Llama 3 in bf16, August 2026
  when: {device: cuda}
  set:
    TORCH_NCCL_AVOID_RECORD_STREAMS: 1
    TORCH_NCCL_HIGH_PRIORITY: 1
    NCCL_NVLS_ENABLE: 0
    NCCL_GRAPH_REGISTER: 0
    NCCL_P2P_NET_CHUNKSIZE: 524288  # published as 2 MiB, which NCCL cuts to this
    NVTE_FWD_LAYERNORM_SM_MARGIN: 20
    NVTE_BWD_LAYERNORM_SM_MARGIN: 20
    PYTORCH_CUDA_ALLOC_CONF.expandable_segments: "True"
    CUDA_DEVICE_MAX_CONNECTIONS: 32
    python.gc_interval: 100
    megatron.manual_gc_interval: 100
    bridge.manual_gc_interval: 100
  also:
    - when: {any: *model-parallel, capability: "< 10"}
      set: {CUDA_DEVICE_MAX_CONNECTIONS: 1}
    - when: {lora: true, capability: 9}
      set: {NVTE_NORM_FWD_USE_CUDNN: 1, NVTE_NORM_BWD_USE_CUDNN: 1}
    - when: {capability: ">= 10"}
      set: {PYTORCH_CUDA_ALLOC_CONF.graph_capture_record_stream_reuse: "True", TORCH_NCCL_AVOID_RECORD_STREAMS: 0}

- name: MLPerf LoRA
  source: MLPerf Training 4.0, NVIDIA's llama2_70b_lora on 8 H100s at TP4
  when: {device: cuda, any: [{tp: "> 1"}, {lora: true}]}
  set:
    CUDA_DEVICE_MAX_CONNECTIONS: 1
    CUBLAS_FORCE_XMMA_KERNEL_INIT: DEVICE
    NVTE_RS_STRIDED_ATOMIC: 2
    NVTE_FLASH_ATTN: 0
    NVTE_FUSED_ATTN: 1
    NCCL_MIN_CTAS: 32
    NCCL_MIN_P2P_NCHANNELS: 32
    NCCL_NCHANNELS_PER_NET_PEER: 32
    NCCL_NVLS_ENABLE: 0
    TORCH_NCCL_AVOID_RECORD_STREAMS: 1
    megatron.attention_backend: fused
    megatron.tp_comm_overlap: true
    bridge.tp_comm_overlap: true
  also:
    - when: {capability: ">= 10"}
      set: {CUDA_DEVICE_MAX_CONNECTIONS: 32}

- name: torchtitan
  source: torchtitan run_train.sh and multinode_trainer.slurm, August 2026
  when: {device: cuda}
  set: {PYTORCH_CUDA_ALLOC_CONF.expandable_segments: "True", python.gc_interval: 50}
  also:
    - when: {network: efa}
      set: {NCCL_BUFFSIZE: 2097152}

- name: Megatron's overlap
  source: Megatron-LM megatron/training/arguments.py
  when: {framework: megatron}
  set: {megatron.overlap_grad_reduce: true, megatron.overlap_param_gather: true}

- name: a heap that keeps its pages
  source: mallopt(3)
  when: {device: cpu}
  set: {MALLOC_MMAP_THRESHOLD_: 33554432, MALLOC_TRIM_THRESHOLD_: 268435456}
