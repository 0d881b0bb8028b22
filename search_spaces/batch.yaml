title: Micro-batches at a fixed global batch, and activation recomputation
shared:
  acts_on: [gemm, attention, norm, other_compute, communication, host]
  needs: [script-args]
  type: integer
  ordered: true
  numerics: rounding
  affects: [step-time, memory]
  promise: 3
flags:
  megatron.micro_batch_size: &micro
    description: >-
      Sequences in one forward pass. Larger ones use the GPU better and take more memory. A search tries the
      nearest sizes that keep the global batch.
    arg: --micro-batch-size {value}
    values: [1, 2, 4, 8]
    min: 1
    fact: micro_batch
    needs: [megatron, fixed-batch]
    numerics: sampling
    source: Megatron-LM megatron/core/num_microbatches_calculator.py
  torchtitan.local_batch_size:
    <<: *micro
    description: torchtitan's form of megatron.micro_batch_size, for a job that sets its global_batch_size.
    arg: --training.local_batch_size {value}
    needs: [torchtitan, dotted-options, fixed-batch]
    source: torchtitan trainer.py
  hf.per_device_train_batch_size:
    <<: *micro
    description: The Hugging Face Trainer's form of megatron.micro_batch_size. Accumulation changes with it.
    arg: --per_device_train_batch_size {value}
    needs: [hf-options, fixed-batch]
    source: transformers training_args.py
  hf.gradient_accumulation_steps:
    <<: *micro
    description: Forward passes in a step. It changes only together with hf.per_device_train_batch_size.
    arg: --gradient_accumulation_steps {value}
    fact: accumulation
    needs: [hf-options, fixed-batch]
    source: transformers training_args.py
  trainer.micro_batch:
    <<: *micro
    description: The built-in trainer's form of megatron.micro_batch_size.
    arg: --micro-batch {value}
    needs: [builtin, fixed-batch]
    numerics: rounding
    source: autotune/trainer/recipe.py

  megatron.recompute_num_layers: &layers
    description: >-
      Layers of each pipeline stage whose activations are computed again in the backward pass. Fewer take less
      time and more memory. A search spares an eighth, a quarter, half and all of the job's.
    arg: --recompute-method block --recompute-num-layers {value}
    values: [0]
    min: 0
    fact: recompute_layers
    needs: [megatron, recomputed-layers]
    affects: [step-time]
    source: Megatron-LM megatron/core/transformer/transformer_config.py
  trainer.recompute_layers:
    <<: *layers
    description: The built-in trainer's form of megatron.recompute_num_layers, as far as its memory estimate allows.
    arg: --recompute-layers {value}
    needs: [builtin, recomputed-layers]
    source: autotune/trainer/recipe.py
  hf.gradient_checkpointing:
    description: Computes each layer's activations again in the backward pass. Without it a step takes less time and more memory.
    arg: --gradient_checkpointing {value}
    values: ["false"]
    type: boolean
    ordered: false
    fact: recompute
    needs: [hf-options, recomputation]
    affects: [step-time]
    source: transformers training_args.py
  torchtitan.activation_checkpoint:
    description: Which activations are computed again in the backward pass. Keeping more takes less time and more memory.
    arg: --activation_checkpoint.mode {value}
    values: [selective, none]
    legal: [full, selective, memory_budget, none]
    type: text
    fact: recompute_mode
    needs: [torchtitan, dotted-options, recompute-mode]
    affects: [step-time]
    source: torchtitan config/job_config.py
