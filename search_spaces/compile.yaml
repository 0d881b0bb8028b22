title: torch.compile
shared: {acts_on: [gemm, attention, norm, other_compute], needs: [compile], numerics: none, affects: [step-time, startup], source: torch/_inductor/config.py}
flags:
  TORCH_DYNAMO_RUN_GC_AFTER_COMPILE:
    acts_on: [gc]
    description: Collects generation 1 after each compile. Any text but 0 leaves it on, `false` included.
    values: [0]
    default: 1
    legal: [0, 1]
    versions: {torch: ">=2.7"}
    affects: [startup, memory]
    promise: 2
    source: torch/_dynamo/config.py
  TORCHINDUCTOR_MAX_AUTOTUNE: &tuning
    description: Times several kernels for each operation and keeps the fastest. Compiling takes much longer.
    values: [1]
    default: 0
    legal: [0, 1]
    numerics: rounding
    affects: [step-time]
  TORCHINDUCTOR_MAX_AUTOTUNE_GEMM:
    acts_on: [gemm]
    <<: *tuning
    description: Times several kernels for matrix products only. Compiling takes longer.
    when: {TORCHINDUCTOR_MAX_AUTOTUNE: 0}
  TORCHINDUCTOR_COORDINATE_DESCENT_TUNING:
    acts_on: [norm, other_compute]
    <<: *tuning
    description: Tunes the block sizes of each Triton kernel one at a time. Compiling takes longer.
    needs: [gpu]
  TORCHINDUCTOR_CUDAGRAPHS:
    acts_on: [host]
    <<: *tuning
    description: Replays compiled regions as CUDA graphs, which saves launch time and needs fixed shapes.
    needs: [gpu]
    numerics: none
  TORCHINDUCTOR_COMPILE_THREADS:
    acts_on: [host]
    description: Processes that compile kernels. The default is one for each core, up to 32.
    status: fixed
    type: integer
    min: 1
    affects: [startup, memory]
  TORCHINDUCTOR_CACHE_DIR:
    acts_on: [host]
    description: Where compiled kernels are kept between runs.
    status: site
