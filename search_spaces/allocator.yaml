title: The CUDA allocator
shared:
  acts_on: [allocator]
  needs: [gpu, torch]
  numerics: none
  affects: [step-time, memory]
  source: torch c10/core/AllocatorConfig.cpp and c10/cuda/CUDAAllocatorConfig.cpp
flags:
  PYTORCH_CUDA_ALLOC_CONF:
    description: Holds the allocator's options. Each is a flag of its own, and those that a search leaves alone are kept.
    status: site
  PYTORCH_ALLOC_CONF:
    description: A newer name for PYTORCH_CUDA_ALLOC_CONF. It is ignored whenever that one is set, even to nothing.
    status: site
    versions: {torch: ">=2.10"}
  PYTORCH_CUDA_ALLOC_CONF.expandable_segments:
    needs: [growing-segments]
    description: Lets segments grow in place, so that memory does not fragment and the allocator stops retrying.
    screened: false
    values: ["True"]
    default: "False"
    legal: ["True", "False"]
    promise: 3
  PYTORCH_CUDA_ALLOC_CONF.backend:
    needs: [nvidia]
    acts_on: [allocator, host]
    description: Swaps torch's caching allocator for CUDA's own pool. Some memory statistics then lose their meaning.
    screened: false
    values: [cudaMallocAsync]
    default: native
    legal: [native, cudaMallocAsync]
    promise: 0.4
  PYTORCH_CUDA_ALLOC_CONF.max_split_size_mb:
    description: Keeps blocks above this size whole. A last resort against fragmentation.
    screened: false
    values: [128, 256, 512]
    ordered: true
    type: integer
    min: 20
    promise: 0.5
  PYTORCH_CUDA_ALLOC_CONF.max_non_split_rounding_mb:
    description: How much larger than a request a whole block may be and still be reused for it.
    screened: false
    values: [512, 1024]
    default: 20
    ordered: true
    type: integer
    min: 20
    when: {PYTORCH_CUDA_ALLOC_CONF.max_split_size_mb: {not: null}}
    promise: 0.2
  PYTORCH_CUDA_ALLOC_CONF.garbage_collection_threshold:
    description: Returns old cached blocks once this share of the process's memory cap is in use. It needs such a cap.
    screened: false
    values: [0.6, 0.8]
    type: fraction
    when: {PYTORCH_CUDA_ALLOC_CONF.per_process_memory_fraction: "< 1"}
    promise: 0.5
  PYTORCH_CUDA_ALLOC_CONF.roundup_power2_divisions:
    description: Rounds requests up to this many sizes between powers of 2, so that blocks are reused when shapes vary.
    screened: false
    values: [2, 4, 8]
    ordered: true
    type: divisions
    promise: 0.4
  PYTORCH_CUDA_ALLOC_CONF.large_segment_size_mb:
    description: The size of the segments that middling requests are cut from.
    screened: false
    values: [40, 64]
    default: 20
    ordered: true
    type: integer
    min: 11
    versions: {torch: ">=2.11"}
    promise: 0.3
  PYTORCH_CUDA_ALLOC_CONF.graph_capture_record_stream_reuse:
    description: Reuses blocks freed on other streams while a CUDA graph is captured, which shrinks its pool.
    screened: false
    values: ["True"]
    default: "False"
    legal: ["True", "False"]
    versions: {torch: ">=2.9"}
    needs: [cuda-graphs]
  PYTORCH_CUDA_ALLOC_CONF.pinned_use_cuda_host_register:
    acts_on: [copies, data, allocator]
    description: Pins host memory by registering ordinary pages, which holds CUDA's lock for less time.
    values: ["True"]
    default: "False"
    legal: ["True", "False"]
    needs: [nvidia, pinned-memory]
    affects: [step-time, startup]
    promise: 0.4
  PYTORCH_CUDA_ALLOC_CONF.pinned_num_register_threads:
    acts_on: [copies, data, allocator]
    description: Threads that touch those pages before they are registered.
    values: [8]
    default: 1
    type: integer
    power_of_two: true
    max: 128
    needs: [pinned-memory]
    when: {PYTORCH_CUDA_ALLOC_CONF.pinned_use_cuda_host_register: "True"}
    affects: [step-time, startup]
    promise: 0.3
  PYTORCH_CUDA_ALLOC_CONF.pinned_use_background_threads:
    acts_on: [copies, data, allocator]
    description: Moves the pinned allocator's polling of CUDA events to a thread of its own.
    values: ["True"]
    default: "False"
    legal: ["True", "False"]
    needs: [pinned-memory]
    affects: [step-time]
    promise: 0.3
  PYTORCH_CUDA_ALLOC_CONF.per_process_memory_fraction:
    description: Caps the share of the GPU's memory that the process may take.
    screened: false
    status: fixed
    default: "1.0"
    type: number
    min: 0
    max: 1
    versions: {torch: ">=2.10"}
  PYTORCH_CUDA_ALLOC_CONF.release_lock_on_cudamalloc:
    description: Lets other threads use the allocator while one waits for new memory.
    status: fixed
    values: ["True"]
    default: "False"
    legal: ["True", "False"]
  PYTORCH_CUDA_ALLOC_CONF.pinned_reserve_segment_size_mb:
    acts_on: [copies, data, allocator]
    description: Pins one segment in advance and serves small pinned requests from it.
    status: fixed
    type: integer
    versions: {torch: ">=2.10"}
  PYTORCH_CUDA_ALLOC_CONF.pinned_max_round_threshold_mb:
    acts_on: [copies, data, allocator]
    description: Pinned requests above this size are not rounded up to a power of 2.
    status: fixed
    type: integer
    versions: {torch: ">=2.13"}
  PYTORCH_CUDA_ALLOC_CONF.pinned_max_cached_size_mb:
    acts_on: [copies, data, allocator]
    description: Pinned blocks above this size are freed rather than cached.
    status: fixed
    type: integer
    versions: {torch: ">=2.13"}
  PYTORCH_CUDA_ALLOC_CONF.pinned_free_catch_all:
    acts_on: [copies, data, allocator]
    description: Turns an error while freeing pinned memory into a warning.
    status: fixed
    legal: ["True", "False"]
    versions: {torch: ">=2.12"}
  PYTORCH_CUDA_ALLOC_CONF.throw_on_cudamalloc_oom:
    description: Refuses an allocation that would pass the memory cap before the driver is asked.
    screened: false
    status: fixed
    legal: ["True", "False"]
    versions: {torch: ">=2.12"}
  PYTORCH_NO_CUDA_MEMORY_CACHING:
    description: Sends every allocation to the driver, for memory checkers.
    status: debug
    default: 0
    source: torch c10/cuda/CUDACachingAllocator.cpp
