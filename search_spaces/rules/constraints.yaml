# An `error` makes the job fail or go wrong. A `warning` only loses speed or wastes a probe.
- id: C1
  if: {framework: &megatron-core [megatron, megatron-bridge, nemo], capability: "< 10", any: [{tp: "> 1"}, {cp: "> 1"}], fsdp: {not: true}}
  then: {CUDA_DEVICE_MAX_CONNECTIONS: 1}
  reason: Before Blackwell, Megatron's tensor and context parallelism need CUDA_DEVICE_MAX_CONNECTIONS=1.
- id: C1
  if: {capability: "< 10", any: [{tp: "> 1"}, {cp: "> 1"}], fsdp: {not: true}}
  then: {CUDA_DEVICE_MAX_CONNECTIONS: 1}
  severity: warning
  reason: Before Blackwell, tensor and context parallelism lose their overlap unless CUDA_DEVICE_MAX_CONNECTIONS=1.
- id: C2
  if: {framework: *megatron-core, fsdp: true}
  then: {CUDA_DEVICE_MAX_CONNECTIONS: {not: 1}}
  reason: Megatron's FSDP modes refuse CUDA_DEVICE_MAX_CONNECTIONS=1.
- id: C2
  never: {fsdp: true, tp: 1, cp: 1, CUDA_DEVICE_MAX_CONNECTIONS: 1}
  severity: warning
  reason: With CUDA_DEVICE_MAX_CONNECTIONS=1, FSDP's collectives queue behind the compute that they should overlap.
- id: C3
  never: {capability: ">= 10", CUDA_DEVICE_MAX_CONNECTIONS: 1}
  severity: warning
  reason: From Blackwell on, CUDA_DEVICE_MAX_CONNECTIONS=1 is not needed and only makes streams wait.
- id: C4
  never:
    PYTORCH_CUDA_ALLOC_CONF.expandable_segments: "True"
    torch: "< 2.11"
    any: [{nccl_ub: true}, {core.nccl_ub: true}]
  reason: Before torch 2.11, expandable segments cannot be registered as NCCL user buffers.
- id: C4
  never: {PYTORCH_CUDA_ALLOC_CONF.expandable_segments: "True", TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK: 1}
  severity: warning
  reason: Expandable segments switch TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK off.
- id: C5
  if:
    PYTORCH_CUDA_ALLOC_CONF.expandable_segments: "True"
    any: [{cuda_graphs: true}, {core.cuda_graphs: {matches: '^(?!none$).'}}, {TORCHINDUCTOR_CUDAGRAPHS: 1}, {python.compile_mode: [reduce-overhead, max-autotune]}]
    ranks: "> 1"
  then: {NCCL_GRAPH_REGISTER: 0}
  reason: CUDA graphs with expandable segments need NCCL_GRAPH_REGISTER=0, or they touch memory that has moved.
- id: C6
  if: {framework: *megatron-core, NVTE_FLASH_ATTN: 0}
  then: {core.attention_backend: &no-flash [fused, unfused, local]}
  strict: true
  reason: Megatron Core asserts that NVTE_FLASH_ATTN agrees with its attention backend. Unset it and choose the backend.
- id: C6
  if: {framework: *megatron-core, NVTE_FUSED_ATTN: 0}
  then: {core.attention_backend: &no-fused [flash, unfused, local]}
  strict: true
  reason: Megatron Core asserts that NVTE_FUSED_ATTN agrees with its attention backend. Unset it and choose the backend.
- id: C6
  if: {framework: *megatron-core, NVTE_UNFUSED_ATTN: 0}
  then: {core.attention_backend: &no-unfused [flash, fused, local]}
  strict: true
  reason: Megatron Core asserts that NVTE_UNFUSED_ATTN agrees with its attention backend. Unset it and choose the backend.
- id: C6
  never:
    any:
      - {NVTE_FLASH_ATTN: {given: 1}, core.attention_backend: *no-flash}
      - {NVTE_FUSED_ATTN: {given: 1}, core.attention_backend: *no-fused}
      - {NVTE_UNFUSED_ATTN: {given: 1}, core.attention_backend: *no-unfused}
  reason: Megatron Core asserts that no NVTE variable allows an attention backend other than the chosen one.
- id: C7
  if: {PYTORCH_CUDA_ALLOC_CONF.backend: cudaMallocAsync}
  inert:
    - PYTORCH_CUDA_ALLOC_CONF.expandable_segments
    - PYTORCH_CUDA_ALLOC_CONF.max_split_size_mb
    - PYTORCH_CUDA_ALLOC_CONF.max_non_split_rounding_mb
    - PYTORCH_CUDA_ALLOC_CONF.roundup_power2_divisions
    - PYTORCH_CUDA_ALLOC_CONF.garbage_collection_threshold
    - PYTORCH_CUDA_ALLOC_CONF.large_segment_size_mb
    - PYTORCH_CUDA_ALLOC_CONF.graph_capture_record_stream_reuse
    - TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK
  reason: The cudaMallocAsync backend ignores the native allocator's options.
- id: C8
  if: {PYTORCH_CUDA_ALLOC_CONF.expandable_segments: "True"}
  inert: [PYTORCH_CUDA_ALLOC_CONF.max_split_size_mb, PYTORCH_CUDA_ALLOC_CONF.max_non_split_rounding_mb]
  reason: With expandable segments, blocks are split whatever max_split_size_mb says.
- id: C9
  if: {any: [{cuda: ">= 13"}, {cuda: "< 12.2"}, {fp8: {not: delayed}}]}
  inert: [NVTE_RS_STRIDED_ATOMIC, NVTE_AG_P2P_MULTI_ATOMIC]
  reason: Atomic GEMMs work only with delayed-scaling FP8, on CUDA 12.2 to 12.9.
- id: C10
  if: {core.tp_comm_overlap: true}
  then: {tp: "> 1"}
  reason: Tensor-parallel overlap needs tensor parallelism.
- id: C10
  if: {core.tp_comm_overlap: true, capability: "< 9"}
  then: {UB_SKIPMC: 1}
  reason: Before Hopper there is no CUDA multicast, so tensor-parallel overlap needs UB_SKIPMC=1.
- id: C11
  if: {megatron.reuse_grad_buf_for_mxfp8_param_ag: true}
  then:
    any: [{megatron.fp8_param_gather: true}, {fp8_param_gather: true}]
    megatron.overlap_param_gather_with_optimizer_step: null
  reason: Reusing the gradient buffer needs FP8 parameter gathers, and excludes overlapping them with the optimizer.
- id: C12
  if: {megatron.overlap_param_gather: true}
  then: {megatron.overlap_grad_reduce: true, any: [{distributed_optimizer: true}, {fsdp: true}]}
  reason: Overlapping parameter gathers needs overlapped gradient reduction and a distributed optimizer.
- id: C12
  # A recipe may have the gather on already, so it must be turned off in so many words.
  never:
    any:
      - {bridge.overlap_grad_reduce: false, bridge.overlap_param_gather: {not: false}}
      - {bridge.ddp.overlap_grad_reduce: false, bridge.ddp.overlap_param_gather: {not: false}}
  reason: Overlapping parameter gathers needs overlapped gradient reduction.
- id: C13
  never: {NCCL_MAX_CTAS: "> 0", NCCL_MIN_CTAS: "> NCCL_MAX_CTAS"}
  severity: warning
  reason: NCCL lowers an NCCL_MIN_CTAS that is above NCCL_MAX_CTAS.
- id: C14
  # A list that names LL128, or an inverted list that does not.
  never: {NCCL_PROTO: {matches: '(^|[;:])(?![^;]*:)((?!\^)[^;]*LL128|\^(?![^;]*LL128))'}}
  reason: This NCCL_PROTO forces LL128 on and skips NCCL's check of the hardware, which can silently corrupt data.
- id: C15
  never: {NCCL_SOCKET_NTHREADS * NCCL_NSOCKS_PERTHREAD: "> 64"}
  severity: warning
  reason: NCCL cuts NCCL_SOCKET_NTHREADS times NCCL_NSOCKS_PERTHREAD down to 64.
- id: C16
  # A list for all functions that leaves Ring out, with no entry to give it back to broadcast.
  never:
    NCCL_ALGO: {matches: '^(?![^;]*:)(?!.*broadcast:)(\^[^;]*ring|(?!\^)(?![^;]*ring)\w)'}
    nccl: ">= 2.24"
  reason: From NCCL 2.24 on, an NCCL_ALGO without Ring fails at the first broadcast.
- id: C16
  never: {NCCL_ALGO: {matches: ":"}, nccl: "< 2.24"}
  reason: NCCL_ALGO takes entries for single functions only from NCCL 2.24 on.
- id: C16
  # No list for all functions, and no entry for broadcast. See vllm-project/vllm, pull request 58179.
  never: {NCCL_ALGO: &some-functions {matches: '^(?!.*broadcast:)[^;]*:'}, NCCL_PROTO: {matches: '^[^;:]+(;|$)'}, nccl: ">= 2.31"}
  reason: >-
    From NCCL 2.31 on, this NCCL_ALGO with NCCL_PROTO leaves the functions that it does not name without an
    algorithm. Start it with a list for all of them, as in ring,tree;allreduce:tree.
- id: C16
  never: {NCCL_ALGO: *some-functions, nccl: ">= 2.31"}
  severity: warning
  reason: >-
    From NCCL 2.31 on, an NCCL_ALGO that names only some functions fails wherever NCCL_PROTO is set too. Start it
    with a list for all of them, as in ring,tree;allreduce:tree.
- id: C16
  never:
    NCCL_ALGO: {matches: '(^|:)nvls(tree)?(,nvls(tree)?)?(;|$)'}
    any: [{NCCL_NVLS_ENABLE: 0}, {NCCL_PROTO: {matches: '^(ll(128)?(,ll(128)?)?|\^.*simple.*)$'}}]
  reason: The NVLS algorithms need NVLS enabled and the Simple protocol.
- id: C16
  if: {NCCL_ALGO: ^NVLS}
  then: {NCCL_NVLS_ENABLE: {not: 0}, capability: ">= 9"}
  severity: warning
  reason: NCCL_ALGO=^NVLS changes nothing where NVLS is off anyway.
- id: C17
  if: {any: [{nccl_ub: true}, {core.nccl_ub: true}]}
  inert: [NCCL_NVLS_ENABLE, TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK]
  reason: With NCCL user buffers, Megatron Core overwrites NCCL_NVLS_ENABLE and the allocator hook's variable.
- id: C18
  if: {deterministic: true}
  then:
    NCCL_ALGO: [null, Ring, CollnetDirect, CollnetChain, ^NVLS]
    CUBLAS_WORKSPACE_CONFIG: [null, ":4096:8", ":16:8"]
  reason: Deterministic mode allows only some values of NCCL_ALGO and CUBLAS_WORKSPACE_CONFIG.
- id: C18
  never: {deterministic: true, core.tp_comm_overlap: true}
  reason: Megatron's deterministic mode excludes tensor-parallel overlap.
- id: C19
  if: {command: {matches: nccl.communicator.config.path}}
  inert: [NCCL_MIN_CTAS, NCCL_MAX_CTAS, NCCL_CGA_CLUSTER_SIZE]
  reason: These variables override the job's own settings for each communicator.
- id: C20
  never: {NCCL_CUMEM_ENABLE: 0, any: [{NCCL_MNNVL_ENABLE: 1}, {gpu: {matches: 'GB\d00'}, nodes: "> 1"}]}
  reason: NVLink between nodes needs NCCL_CUMEM_ENABLE on.
- id: C21
  never: {NVTE_FLASH_ATTN: 0, NVTE_FUSED_ATTN: 0, NVTE_UNFUSED_ATTN: 0}
  reason: With all three attention backends off, Transformer Engine raises an error at the first attention.
- id: C21
  never: {NVTE_FLASH_ATTN: 0, NVTE_FUSED_ATTN: 0}
  severity: warning
  reason: With flash and fused attention both off, Transformer Engine silently takes its slow unfused path.
- id: C22
  if: {LD_PRELOAD: {matches: malloc}}
  inert: [MALLOC_ARENA_MAX, MALLOC_MMAP_THRESHOLD_, MALLOC_TRIM_THRESHOLD_]
  reason: A preloaded allocator does not read glibc's settings.
- id: C23
  never: {MALLOC_TRIM_THRESHOLD_: "> 131072", MALLOC_MMAP_THRESHOLD_: [null, "<= 131072"]}
  severity: warning
  reason: MALLOC_TRIM_THRESHOLD_ pins the mmap threshold at 128 KiB unless MALLOC_MMAP_THRESHOLD_ raises it.
- id: C23
  never: {MALLOC_MMAP_THRESHOLD_: "> 131072", MALLOC_TRIM_THRESHOLD_: [null, "<= 131072"]}
  severity: warning
  reason: MALLOC_MMAP_THRESHOLD_ pins the trim threshold at 128 KiB unless MALLOC_TRIM_THRESHOLD_ raises it.
- id: C24
  if: {any: [{python.gc_interval: "> 0"}, {core.manual_gc_interval: "> 0"}]}
  inert: [python.gc_threshold]
  reason: The threshold has no effect once automatic collection is off.
- id: C25
  never: {NCCL_P2P_NET_CHUNKSIZE: {given: "> 0"}, NCCL_P2P_NET_CHUNKSIZE * 8: "> NCCL_BUFFSIZE"}
  severity: warning
  reason: NCCL cuts NCCL_P2P_NET_CHUNKSIZE down to an eighth of NCCL_BUFFSIZE.
- id: C25
  never: {NCCL_P2P_NVL_CHUNKSIZE: {given: "> 0"}, NCCL_P2P_NVL_CHUNKSIZE * 8: "> NCCL_BUFFSIZE"}
  severity: warning
  reason: NCCL cuts NCCL_P2P_NVL_CHUNKSIZE down to an eighth of NCCL_BUFFSIZE.
- id: C26
  never: {NCCL_NVLS_NCHANNELS: 16, capability: 9}
  severity: warning
  reason: NCCL_NVLS_NCHANNELS=16 is the default on Hopper.
- id: C26
  never: {CUBLAS_WORKSPACE_CONFIG: ":4096:8", capability: 9, deterministic: {not: true}}
  severity: warning
  reason: CUBLAS_WORKSPACE_CONFIG=:4096:8 is the default size on Hopper.
- id: C26
  never: {CUBLASLT_WORKSPACE_SIZE: 32768, capability: 9, torch: ">= 2.13"}
  severity: warning
  reason: CUBLASLT_WORKSPACE_SIZE=32768 is the default on Hopper, where torch gives cuBLASLt the workspace of cuBLAS.
- id: V1
  never: {NCCL_CTA_POLICY: 2, nccl: "< 2.28"}
  severity: warning
  reason: NCCL_CTA_POLICY=2 needs NCCL 2.28.
- id: V2
  if: {any: [{config.moe_permute_fusion_into_hybridep: true}, {command: {matches: permute.fusion.into.hybridep}}]}
  then:
    NUM_OF_TOKENS_PER_CHUNK_COMBINE_API: ">= NUM_OF_TOKENS_PER_CHUNK_DISPATCH_API, <= NUM_OF_TOKENS_PER_CHUNK_DISPATCH_API"
  reason: With its permutation fused in, HybridEP refuses chunks of different sizes.
- id: V3
  never: {gpu_vendor: amd, python.sdpa_backend: cudnn}
  severity: warning
  reason: AMD GPUs have no cuDNN.
- id: C27
  if: {framework: hf-trainer}
  then: {hf.per_device_train_batch_size * hf.gradient_accumulation_steps: "== rank_batch"}
  reason: Another global batch would change training.
- if: {nvlink: true}
  then: {NCCL_P2P_DISABLE: {not: 1}, NCCL_P2P_LEVEL: {not: [LOC, 0]}}
  severity: warning
  reason: With NCCL_P2P_DISABLE=1 or NCCL_P2P_LEVEL=LOC, NCCL leaves NVLink idle and copies through the host's memory.
- if: {network: ib, nodes: "> 1"}
  then: {NCCL_IB_DISABLE: {not: 1}, NCCL_NET: {not: Socket}}
  severity: warning
  reason: With NCCL_IB_DISABLE=1 or NCCL_NET=Socket, NCCL leaves InfiniBand idle and sends through slow sockets.
- id: H1
  if: {hf.attn_implementation: sdpa}
  then: {kernels: {matches: sdpa}}
  reason: The model must support torch's attention, and neither cap its logits nor train on packed samples.
- id: H2
  if: {hf.attn_implementation: flash_attention_2}
  then: {kernels: {matches: flash_attention_2}}
  reason: It needs the package flash-attn, an Ampere GPU or later, 16 bits and a text model that supports it.
- id: H3
  if: {hf.attn_implementation: flash_attention_3}
  then: {kernels: {matches: flash_attention_3}}
  reason: It needs the package flash-attn-3, a Hopper GPU, 16 bits and a text model that supports it.
- id: H4
  if: {hf.torch_compile_mode: reduce-overhead}
  then: {device: cuda}
  severity: warning
  reason: The mode reduce-overhead only adds CUDA graphs.
- id: H5
  if: {hf.attn_implementation: [eager, flash_attention_2, flash_attention_3]}
  inert: [python.sdpa_backend]
  reason: Only the attention implementation sdpa calls torch's kernels.
- if: {device: cpu}
  then: {python.compile_mode: [default, max-autotune-no-cudagraphs]}
  severity: warning
  reason: The other modes of torch.compile add only CUDA graphs.
