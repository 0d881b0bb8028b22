flags:
  CUDA_DEVICE_MAX_CONNECTIONS:
  CUBLAS_FORCE_XMMA_KERNEL_INIT:
  NCCL_MIN_CTAS:
  NCCL_NVLS_ENABLE:
  NCCL_MIN_P2P_NCHANNELS:
  NCCL_NCHANNELS_PER_NET_PEER:
  TORCH_NCCL_AVOID_RECORD_STREAMS:
  NVTE_FLASH_ATTN:
  NVTE_RS_STRIDED_ATOMIC:
    when: {any: [{proj_fprop.atomic_gemm: true}, {fc2_fprop.atomic_gemm: true}]}
  python.gc_interval: [1000]

  # The two GEMMs whose outputs are reduce-scattered. Each default is Transformer Engine's.
  proj_fprop.method: &method
    description: How the reduce-scatter overlaps this GEMM.
    arg: --overlap proj_fprop.method={value}
    values: [ring_exchange]
    default: pipeline
    when: {tp_overlap: true}
  proj_fprop.num_sm: &num_sm
    description: SMs that the communication beside this GEMM takes.
    arg: --overlap proj_fprop.num_sm={value}
    values: [4, 8, 16, 32]
    default: 16
    ordered: true
    when: {tp_overlap: true}
  proj_fprop.num_splits: &num_splits
    description: Chunks in which this GEMM is pipelined with its reduce-scatter.
    arg: --overlap proj_fprop.num_splits={value}
    values: [2, 4, 8]
    default: 4
    ordered: true
    when: {tp_overlap: true, proj_fprop.method: pipeline}
  proj_fprop.atomic_gemm: &atomic_gemm
    description: One GEMM signals each finished chunk, in place of one GEMM for each chunk.
    arg: --overlap proj_fprop.atomic_gemm={value}
    values: [true]
    default: false
    when: {tp_overlap: true, proj_fprop.method: pipeline, fp8: delayed, cuda: ">= 12.2, < 13"}
  fc2_fprop.method: {<<: *method, arg: "--overlap fc2_fprop.method={value}"}
  fc2_fprop.num_sm: {<<: *num_sm, arg: "--overlap fc2_fprop.num_sm={value}"}
  fc2_fprop.num_splits:
    <<: *num_splits
    arg: --overlap fc2_fprop.num_splits={value}
    when: {tp_overlap: true, fc2_fprop.method: pipeline}
  fc2_fprop.atomic_gemm:
    <<: *atomic_gemm
    arg: --overlap fc2_fprop.atomic_gemm={value}
    when: {tp_overlap: true, fc2_fprop.method: pipeline, fp8: delayed, cuda: ">= 12.2, < 13"}

  # The two whose input gradients are reduce-scattered.
  qkv_dgrad.method: &dgrad_method
    description: How the reduce-scatter overlaps this GEMM. With frozen weights, bulk means that it does not.
    arg: --overlap qkv_dgrad.method={value}
    values: [ring_exchange, pipeline]
    default: bulk
    when: {tp_overlap: true}
  fc1_dgrad.method: {<<: *dgrad_method, arg: "--overlap fc1_dgrad.method={value}"}
  fc1_dgrad.cga_size:
    description: Thread blocks in a cluster of the communication kernel.
    arg: --overlap fc1_dgrad.cga_size={value}
    values: [2]
    default: 1
    when: {tp_overlap: true, fc1_dgrad.method: ring_exchange}
  fc1_dgrad.set_sm_margin:
    description: Keeps the GEMM off the SMs that its communication takes.
    arg: --overlap fc1_dgrad.set_sm_margin={value}
    values: [true]
    default: false
    when: {tp_overlap: true, fc1_dgrad.method: ring_exchange}

priors:
  - name: MLPerf LoRA with its overlap
    source: NeMo scripts/performance/llm/mlperf_lora_llama2_70b.py
    set:
      CUDA_DEVICE_MAX_CONNECTIONS: 1
      CUBLAS_FORCE_XMMA_KERNEL_INIT: DEVICE
      NCCL_MIN_CTAS: 32
      NCCL_NVLS_ENABLE: 0
      NCCL_MIN_P2P_NCHANNELS: 32
      NCCL_NCHANNELS_PER_NET_PEER: 32
      TORCH_NCCL_AVOID_RECORD_STREAMS: 1
      NVTE_RS_STRIDED_ATOMIC: 2
      python.gc_interval: 1000
      proj_fprop.num_sm: 32
      proj_fprop.atomic_gemm: true
      fc2_fprop.atomic_gemm: true
      fc1_dgrad.method: ring_exchange
      fc1_dgrad.cga_size: 2
      fc1_dgrad.set_sm_margin: true
    also:
      - when: {capability: ">= 10"}
        set: {CUDA_DEVICE_MAX_CONNECTIONS: 32}
