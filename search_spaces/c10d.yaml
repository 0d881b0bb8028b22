title: torch's process group
shared:
  acts_on: [communication]
  needs: [gpu, nccl, torch]
  type: torch-boolean
  numerics: none
  affects: [step-time]
  source: torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp
flags:
  TORCH_NCCL_AVOID_RECORD_STREAMS:
    acts_on: [allocator, communication]
    description: >-
      Frees a collective's tensors as soon as it is waited on, which stops the allocator from thrashing.
      From torch 2.8 on this is built in, and neither value changes anything.
    screened: false
    values: [1]
    default: 0
    versions: {torch: "<2.8"}
    affects: [step-time, memory]
    promise: 2
    promising: {fsdp: true}
  TORCH_NCCL_HIGH_PRIORITY:
    acts_on: [communication, gemm, attention]
    needs: [own-streams]
    description: Runs overlapped collectives on a high-priority stream, so that they start ahead of queued compute.
    values: [1]
    default: 0
    promise: 2
  TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK:
    description: Registers every allocator segment with NCCL, so that collectives can skip a copy.
    values: [1]
    default: 0
    numerics: rounding
    promise: 0.5
  TORCH_NCCL_CUDA_EVENT_CACHE:
    acts_on: [communication, host]
    description: Reuses CUDA events between collectives.
    status: fixed
    values: [0]
    default: 1
  TORCH_NCCL_TRACE_BUFFER_SIZE:
    acts_on: [communication, host]
    description: How many collectives the flight recorder remembers.
    status: fixed
    type: integer
  TORCH_NCCL_ASYNC_ERROR_HANDLING:
    description: What the watchdog does about a failed collective. torchrun and torchtitan set it themselves.
    status: site
    type: integer
    min: 0
    max: 3
  TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC:
    description: Seconds for which the watchdog may be stuck before the process is ended.
    status: site
    type: integer
    default: 480
  TORCH_NCCL_BLOCKING_WAIT:
    acts_on: [communication, host]
    description: Makes the host wait for each collective, and removes the watchdog.
    status: debug
    default: 0
  TORCH_NCCL_NAN_CHECK:
    acts_on: [communication, other_compute]
    description: Scans the input of each collective for NaN.
    status: debug
    default: 0
  TORCH_NCCL_ENABLE_TIMING:
    acts_on: [communication, host]
    description: Records CUDA events to time each collective.
    status: debug
    default: 0
  TORCH_NCCL_DESYNC_DEBUG:
    acts_on: [communication, host]
    description: Tracks each collective so that a rank which falls out of step can be named.
    status: debug
    default: 0
  NCCL_BLOCKING_WAIT: &old-name
    acts_on: [communication, host]
    description: The old name of TORCH_NCCL_BLOCKING_WAIT, which makes the host wait for each collective.
    status: debug
    default: 0
  NCCL_ENABLE_TIMING:
    acts_on: [communication, host]
    <<: *old-name
    description: The old name of TORCH_NCCL_ENABLE_TIMING, which times each collective.
  NCCL_DESYNC_DEBUG:
    acts_on: [communication, host]
    <<: *old-name
    description: The old name of TORCH_NCCL_DESYNC_DEBUG, which tracks each collective.
  TORCH_DISTRIBUTED_DEBUG:
    acts_on: [communication, host]
    description: With DETAIL, ranks compare their arguments before each collective, which synchronises them.
    status: debug
    type: text
    default: "OFF"
    harmful: DETAIL
    source: torch/csrc/distributed/c10d/debug.cpp
