title: The data loader
shared: {acts_on: [data], needs: [loader], numerics: none, type: integer, affects: [step-time], source: torch/utils/data/dataloader.py}
flags:
  python.loader_workers: &workers
    description: Processes that prepare batches, at most one for each of the rank's CPUs.
    screened: false
    values: [2, 4, 8]
    ordered: true
    min: 1
    fact: loader_workers
    needs: [map-style, no-workers-option]
    numerics: sampling
    promise: 3
  megatron.num_workers:
    <<: *workers
    description: Megatron-LM's own form of python.loader_workers.
    arg: --num-workers {value}
    min: 0
    needs: [megatron, script-args, map-style]
    source: Megatron-LM megatron/training/config/dataset_config.py
  hf.dataloader_num_workers:
    <<: *workers
    description: The Hugging Face Trainer's own form of python.loader_workers.
    arg: --dataloader_num_workers {value}
    min: 0
    needs: [hf-trainer, taken, script-args, map-style]
    source: transformers training_args.py
  python.loader_prefetch:
    description: Batches that each worker prepares ahead. More of them even out a slow batch, and take host memory.
    screened: false
    values: [4, 8]
    ordered: true
    min: 1
    fact: loader_prefetch
    when: {any: [{python.loader_workers: "> 0"}, {megatron.num_workers: "> 0"}, {hf.dataloader_num_workers: "> 0"}]}
    promise: 0.5
  python.loader_pin_memory:
    description: Puts batches in page-locked memory, from which the GPU copies them faster.
    values: ["true"]
    default: "false"
    type: boolean
    acts_on: [copies, data, host]
    needs: [gpu, pageable-batches]
