title: CUDA and its libraries
shared: {acts_on: [gemm], needs: [gpu], numerics: none, affects: [step-time], source: CUDA Programming Guide}
flags:
  CUDA_DEVICE_MAX_CONNECTIONS:
    needs: [nvidia]
    acts_on: [communication, gemm, attention, copies, host]
    description: >-
      Work queues from the host to the GPU. With 1, kernels start in the order issued, which tensor-parallel
      overlap relies on before Blackwell; with more, streams do not wait for each other.
    values: [1, 32]
    default: 8
    type: integer
    min: 1
    max: 32
    promise: 1.5
  CUDA_SCALE_LAUNCH_QUEUES:
    needs: [nvidia]
    acts_on: [host]
    description: Scales the queue of pending launches, so that the host can run further ahead of the GPU.
    values: [4x]
    default: 1x
    legal: [0.25x, 0.5x, 1x, 2x, 4x]
    promise: 0.4
  CUDA_MODULE_LOADING:
    needs: [nvidia]
    acts_on: [host]
    description: Whether kernels are loaded at first use (LAZY, the default from CUDA 12.2) or at start-up (EAGER).
    status: fixed
    values: [LAZY, EAGER]
    affects: [startup, memory]
  CUDA_LAUNCH_BLOCKING:
    acts_on: [host]
    description: Makes the host wait for every kernel, which ends all overlap.
    status: debug
    default: 0
  CUDA_CACHE_DISABLE:
    description: Without the driver's cache, each launch compiles its kernels again.
    status: debug
    default: 0
    affects: [startup]
  CUBLAS_WORKSPACE_CONFIG:
    description: cuBLAS's scratch memory for each stream, as :KiB:count. More of it admits more GEMM kernels.
    values: [":4096:8", ":4096:16"]
    type: workspace
    needs: [nvidia, torch, torch-gemms]
    numerics: rounding
    promise: 0.3
    source: torch aten/src/ATen/cuda/CublasHandlePool.cpp
  CUBLASLT_WORKSPACE_SIZE:
    description: cuBLASLt's scratch memory, in KiB; 1024 in most releases of torch. Recent ones cap it at cuBLAS's.
    values: [32768]
    type: integer
    min: 0
    needs: [nvidia, torch, torch-gemms]
    numerics: rounding
    promise: 0.4
    source: torch aten/src/ATen/cuda/CublasHandlePool.cpp
  TORCH_BLAS_PREFER_CUBLASLT:
    description: Sends torch's matrix products to cuBLASLt with 1, or to cuBLAS with 0. Unset, torch chooses.
    values: [1]
    legal: [0, 1]
    needs: [nvidia, torch, torch-gemms]
    numerics: rounding
    promise: 0.5
    source: torch aten/src/ATen/Context.h
  TORCH_BLAS_PREFER_HIPBLASLT:
    description: Sends torch's matrix products to hipBLASLt with 1, or to hipBLAS with 0. Unset, torch chooses.
    values: [0, 1]
    legal: [0, 1]
    needs: [amd, torch, torch-gemms]
    numerics: rounding
    source: torch aten/src/ATen/Context.h
  CUBLAS_FORCE_XMMA_KERNEL_INIT:
    acts_on: [gemm, copies, host]
    description: Undocumented. NeMo sets DEVICE so that a kernel, not a memset, prepares each GEMM, saving host time.
    values: [DEVICE]
    needs: [nvidia, torch]
    numerics: rounding
    promise: 0.4
    source: NeMo scripts/performance/llm/mlperf_lora_llama2_70b.py
  CUDNN_FRONTEND_ATTN_DP_WORKSPACE_LIMIT:
    acts_on: [attention]
    description: >-
      Capped the workspace of attention's backward pass before cuDNN 9. Its one later use is to make deterministic
      attention on Hopper leaner and slower, from cuDNN 9.25.
    status: dead
    numerics: rounding
    source: cudnn-frontend scaled_dot_product_flash_attention.h
  CUDNNFE_CLUSTER_OVERLAP_MARGIN:
    acts_on: [gemm, communication]
    description: Clusters of SMs that cuDNN's grouped GEMMs leave free for overlapped expert-parallel traffic.
    values: [8]
    default: 0
    type: integer
    min: 0
    needs: [te, moe, blackwell-only]
    when: {NVTE_CUTEDSL_FUSED_GROUPED_MLP: 1, ep: "> 1"}
    promise: 0.7
    source: cudnn-frontend cudnn/gemm/cutedsl/grouped
  NUM_OF_TOKENS_PER_CHUNK_COMBINE_API:
    acts_on: [communication]
    description: Tokens in each piece of HybridEP's combine.
    values: [128]
    default: 64
    type: integer
    min: 1
    needs: [nvidia, moe]
    when: {any: [{core.moe_dispatcher: hybridep}, {command: {matches: hybridep}}]}
    promise: 0.7
    source: &hybrid-ep DeepEP csrc/hybrid_ep/config.cuh, on the branch hybrid-ep
  NUM_OF_TOKENS_PER_CHUNK_DISPATCH_API: &chunk
    acts_on: [communication]
    description: Tokens in each piece of HybridEP's dispatch.
    status: fixed
    default: 64
    type: integer
    min: 1
    source: *hybrid-ep
  NUM_OF_TOKENS_PER_CHUNK_PREPROCESSING_API:
    <<: *chunk
    description: Tokens in each piece of HybridEP's routing map.
  TORCH_ALLOW_TF32_CUBLAS_OVERRIDE:
    description: Runs FP32 matrix products in TF32, which keeps 10 bits of the mantissa.
    values: [1]
    default: 0
    needs: [nvidia, torch]
    numerics: precision
    source: torch aten/src/ATen/Context.h
