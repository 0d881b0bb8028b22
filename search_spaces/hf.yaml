title: Options of the Hugging Face Trainer and TRL
shared:
  acts_on: [gemm, attention, norm, other_compute, communication, host]
  needs: [hf-trainer, taken, script-args]
  numerics: rounding
  affects: [step-time]
  promise: 3
  source: transformers training_args.py
flags:
  hf.per_device_train_batch_size: &micro
    description: >-
      Sequences in one forward pass. Larger ones use the GPU better and take more memory. Accumulation changes
      with it, so that the global batch stays. Transformers 4 resumes with its checkpoint's size, so there set it
      only for a new run.
    arg: --per_device_train_batch_size {value}
    values: [1, 2, 4, 8]
    type: integer
    ordered: true
    min: 1
    fact: micro_batch
    needs: [fixed-batch, new-batch]
    numerics: sampling
    affects: [step-time, memory]
    takes_memory: true
  hf.gradient_accumulation_steps:
    <<: *micro
    description: Forward passes in a step. It changes only together with hf.per_device_train_batch_size.
    screened: false
    arg: --gradient_accumulation_steps {value}
    fact: accumulation
    takes_memory: false
  hf.gradient_checkpointing: &checkpointing
    description: Computes each layer's activations again in the backward pass. Without it a step takes less time and more memory.
    arg: --gradient_checkpointing {value}
    values: ["false"]
    type: boolean
    fact: recompute
    needs: [recomputation]
    takes_memory: true
    promise: 4
  hf.activation_checkpointing:
    <<: *checkpointing
    description: The later name of hf.gradient_checkpointing, for a job that uses that name.
    arg: --activation_checkpointing {value}
    needs: [recomputation, new-checkpointing-name]
  hf.attn_implementation:
    description: >-
      The attention kernels, for a script that gives this option to its model. A search tries those that are
      installed and suit the model.
    arg: --attn_implementation {value}
    values: [sdpa, flash_attention_2, flash_attention_3]
    fact: attention
    acts_on: [attention, gemm, other_compute, copies]  # eager attention is matrix products and a softmax
    numerics: sampling
    affects: [step-time, memory]
    source: TRL trainer/model_config.py
  hf.use_liger_kernel:
    description: Liger's Triton kernels for the norms, the rotary embedding, the MLP and the loss. They also save memory.
    arg: --use_liger_kernel {value}
    values: ["true"]
    type: boolean
    fact: liger
    acts_on: [gemm, norm, other_compute, copies, host]
    needs: [gpu, liger]
    affects: [step-time, memory]
    promise: 4
  hf.optim:
    description: AdamW as one fused kernel. The update rule is the same.
    arg: --optim {value}
    values: [adamw_torch_fused]
    fact: optimizer
    acts_on: [other_compute, host]
    needs: [unfused-adamw]
    promise: 1
    promising: {lora: {not: true}}
  hf.torch_compile:
    description: Compiles the model, which fuses its small kernels. Start-up takes longer.
    arg: --torch_compile {value}
    values: ["true"]
    type: boolean
    fact: compiled_model
    needs: [worth-compiling, inductor]
    numerics: sampling  # compiled dropout draws other numbers
  hf.torch_compile_mode:
    description: >-
      `max-autotune-no-cudagraphs` times several kernels for each matrix product, and `reduce-overhead` replays
      CUDA graphs, one for each shape. Both make start-up longer.
    arg: --torch_compile_mode {value}
    values: [max-autotune-no-cudagraphs, reduce-overhead]
    default: default
    legal: [default, max-autotune-no-cudagraphs, reduce-overhead, max-autotune]
    fact: compile_mode
    needs: [worth-compiling, inductor]
    when: {hf.torch_compile: "true"}
    takes_memory: true
    promise: 1.8
