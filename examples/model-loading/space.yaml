flags:
  gc_between_shards:
    description: Calls gc.collect() after each shard of the checkpoint.
    arg: --gc-between-shards {value}
    values: [true, false]
    default: false
    numerics: none
    affects: [startup, memory]
  warmup_factor:
    description: Reserves this many times the weights' size with one cudaMalloc, before they are allocated.
    arg: --warmup-factor {value}
    values: [0, 0.5, 1, 2]
    default: 0
    ordered: true
    numerics: none
    affects: [startup, memory]
    when: {device: cuda}
