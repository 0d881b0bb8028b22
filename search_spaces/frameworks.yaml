# Each option is stated once, and becomes a flag of each framework that spells it: megatron.NAME, bridge.NAME and
# nemo.NAME. docs/flags.md describes the keys. NeMo's spellings follow NeMo 2.5, with Megatron Core 0.14.
title: Options of Megatron-LM, Megatron-Bridge and NeMo
shared:
  acts_on: [communication, gemm]
  needs: [script-args]
  numerics: rounding
  affects: [step-time]
  source: Megatron Core transformer/transformer_config.py
options:
  # Batches and recomputation
  micro_batch_size:
    description: >-
      Sequences in one forward pass. Larger ones use the GPU better and take more memory. A search tries the
      nearest sizes that keep the global batch.
    part: batch
    acts_on: &compute [gemm, attention, norm, other_compute, communication, host]
    values: [1, 2, 4, 8]
    type: integer
    ordered: true
    min: 1
    fact: micro_batch
    needs:
      - what: a known global batch
        when:
          any:
            - {rank_batch: "> 0"}
            - {launched: false, any: [{framework: [megatron-bridge, nemo]}, {command: {matches: --global-batch-size}}]}
        rare: true
      - what: samples that are not packed ahead of time
        when:
          config.enable_offline_packing: {not: true}
          config.packed_sequence_size: [none, "0", "-1"]
          config.dataset: {not: energondatasetconfig}
    numerics: sampling
    affects: [step-time, memory]
    takes_memory: true
    promise: 4
    source: Megatron Core num_microbatches_calculator.py
    megatron: --micro-batch-size {value}
    bridge: train.micro_batch_size={value}
    nemo: data.micro_batch_size={value}
  recompute_num_layers:
    description: >-
      Layers of each pipeline stage whose activations are computed again in the backward pass. Fewer take less
      time and more memory. A search spares an eighth, a quarter, half and all of the job's.
    part: batch
    acts_on: *compute
    values: [0]
    type: integer
    ordered: true
    min: 0
    fact: recompute_layers
    means: {else: {config.recompute_method: block}}
    needs: [recomputed-layers]
    takes_memory: fewer
    promise: 3
    megatron: --recompute-method block --recompute-num-layers {value}
    bridge: model.recompute_method=block model.recompute_num_layers={value}
    nemo: model.config.recompute_method=block model.config.recompute_num_layers={value}
  recompute_modules:
    description: >-
      The modules whose activations are computed again in the backward pass, in place of whole layers or of the
      job's own choice. Fewer and cheaper ones take less time and more memory.
    part: batch
    acts_on: *compute
    values: [none, core_attn, mlp, moe_act, "layernorm,moe_act", mla_up_proj, "mla_up_proj,mlp", "layernorm,mla_up_proj,moe_act"]
    type: names
    means:
      full: {config.recompute_granularity: full}
      core_attn: {config.recompute_modules: none, any: [{config.recompute_granularity: selective}, {config.recompute_activations: true}]}
      else: {config.recompute_granularity: selective}
      none: {}
    versions: {megatron: ">= 0.14"}
    needs:
      - {what: activation recomputation, when: {not: {config.recompute_granularity: none, config.recompute_activations: {not: true}}}, unless_listed: true}
      - {what: activations that stay on the GPU, when: &no-offload {config.cpu_offloading: {not: true}, config.fine_grained_activation_offloading: {not: true}}}
    affects: [step-time, memory]
    takes_memory: true
    promise: 4
    megatron:
      default: none
      needs:
        - what: recomputation options that the command shows
          when: {any: [{command: {matches: --recompute-}}, {config.recompute_granularity: none}]}
      args:
        none: ~--recompute-granularity ~--recompute-activations ~--recompute-modules ~--recompute-method ~--recompute-num-layers
        else: --recompute-granularity selective --recompute-modules {words} ~--recompute-method ~--recompute-num-layers
    bridge:
      args:
        none: model.recompute_granularity=null model.recompute_method=null model.recompute_num_layers=null
        else: >-
          model.recompute_granularity=selective model.recompute_modules=[{value}] model.recompute_method=null
          model.recompute_num_layers=null
    nemo:
      args:
        none: model.config.recompute_granularity=None model.config.recompute_method=None model.config.recompute_num_layers=None
        else: >-
          model.config.recompute_granularity=selective "model.config.recompute_modules={list}"
          model.config.recompute_method=None model.config.recompute_num_layers=None

  # CUDA graphs
  cuda_graphs:
    description: >-
      Replays recorded kernels, so that the host need not launch each one. Transformer Engine records `layers`, or
      the modules that a value lists. Megatron Core records layers with `local`, or all the passes of a step with
      `full_iteration`, which also turns off the job's checks for NaN.
    acts_on: [host, allocator]
    values:
      - none
      - layers
      - mlp
      - moe_preprocess,moe_router
      - attn,moe_preprocess,moe_router
      - attn,mamba
      - attn,mamba,moe_preprocess,moe_router
      - local
      - full_iteration
    type: names
    field: cuda_graph_scope
    means:
      full_iteration: {any: [{config.cuda_graph_impl: full_iteration}, {config.cuda_graph_scope: full_iteration}, {config.full_cuda_graph: &on [true, 1]}]}
      local: {config.cuda_graph_scope: &whole [none, full], any: [{config.cuda_graph_impl: local}, {config.enable_cuda_graph: *on}]}
      layers: {config.cuda_graph_scope: *whole, any: &by-te [{config.cuda_graph_impl: transformer_engine}, {config.external_cuda_graph: *on}]}
      else: {any: *by-te}
      none: {config.cuda_graph_impl: none, config.enable_cuda_graph: {not: *on}}
    versions: {megatron: ">= 0.16"}
    needs:
      - gpu
      - te
      - {what: activations that stay on the GPU, when: *no-offload}
      - {what: micro-batches of one shape, when: &one-shape {config.variable_seq_lengths: {not: true}, config.enable_in_batch_packing: {not: true}}}
    takes_memory: true
    promise: 6
    megatron:
      default: none
      args:
        none: ~--cuda-graph-impl ~--cuda-graph-scope ~--cuda-graph-modules ~--enable-cuda-graph ~--external-cuda-graph
        layers: >-
          --cuda-graph-impl transformer_engine
          ~--cuda-graph-scope ~--cuda-graph-modules ~--enable-cuda-graph ~--external-cuda-graph
        local: --cuda-graph-impl local ~--cuda-graph-scope ~--cuda-graph-modules ~--enable-cuda-graph ~--external-cuda-graph
        full_iteration: >-
          --cuda-graph-impl local --cuda-graph-scope full_iteration --no-check-for-nan-in-loss-and-grad
          ~--cuda-graph-modules ~--enable-cuda-graph ~--external-cuda-graph
        else: >-
          --cuda-graph-impl transformer_engine --cuda-graph-scope {words}
          ~--cuda-graph-modules ~--enable-cuda-graph ~--external-cuda-graph
    bridge:
      # cuda_graph_modules is the scope's name from Megatron Core 0.18 on. Bridge skips a forced key that it lacks.
      args:
        none: model.cuda_graph_impl=none model.cuda_graph_scope=[] ++model.cuda_graph_modules=[]
        layers: model.cuda_graph_impl=transformer_engine model.cuda_graph_scope=[] ++model.cuda_graph_modules=[] rng.te_rng_tracker=true
        local: model.cuda_graph_impl=local model.cuda_graph_scope=[] ++model.cuda_graph_modules=[] rng.te_rng_tracker=true
        full_iteration: >-
          model.cuda_graph_impl=local model.cuda_graph_scope=[full_iteration] ++model.cuda_graph_modules=[]
          rng.te_rng_tracker=true rerun_state_machine.check_for_nan_in_loss=false ddp.check_for_nan_in_grad=false
        else: >-
          model.cuda_graph_impl=transformer_engine model.cuda_graph_scope=[{value}] ++model.cuda_graph_modules=[]
          rng.te_rng_tracker=true
    nemo:
      values: [none, local]
      versions: {megatron: ">= 0.14"}
      args:
        none: model.config.enable_cuda_graph=False
        local: model.config.enable_cuda_graph=True model.config.use_te_rng_tracker=True trainer.strategy.use_te_rng_tracker=True
  pad_to_max_length:
    description: Pads packed sequences to one length, which CUDA graphs and tensor-parallel overlap need.
    acts_on: *compute
    values: ["true"]
    type: boolean
    needs: [gpu, {what: sequences that are packed ahead of time, when: {config.enable_offline_packing: true}, rare: true}]
    when: {any: [{core.cuda_graphs: {matches: '^(?!none$).'}}, {core.tp_comm_overlap: true}]}
    promise: 0.1
    source: Megatron-Bridge training/config.py
    bridge: ++dataset.dataset_kwargs.pad_to_max_length={value}

  # Kernels and fusions
  attention_backend:
    description: Which attention kernels Transformer Engine may use. Megatron Core sets the NVTE variables from it.
    acts_on: [attention]
    values: [flash, fused]
    legal: [auto, flash, fused, unfused, local]
    needs: [gpu, te]
    affects: [step-time, memory]
    promise: 1.5
    megatron: {arg: "--attention-backend {value}", default: auto}
    bridge: model.attention_backend={value}
  apply_rope_fusion:
    <<: &fusion {acts_on: [other_compute, host], values: ["true"], type: boolean}
    description: Applies rotary embeddings in one kernel.
    needs:
      - gpu
      - te
      - what: rotary embeddings, and YaRN's under multi-latent attention
        when:
          config.position_embedding_type: [rope, yarn]
          any: [{config.multi_latent_attention: {not: true}}, {config.rope_type: yarn}]
    promise: 3
    megatron: {default: "true", args: {"true": ~--no-rope-fusion}}
    bridge: model.apply_rope_fusion={value}
    nemo: model.config.apply_rope_fusion={value}
  fused_single_qkv_rope:
    <<: *fusion
    description: Splits queries, keys and values in the kernel that applies rotary embeddings.
    versions: {megatron: ">= 0.15", te: ">= 2.8"}
    needs:
      - gpu
      - te
      - what: plain attention with rotary embeddings, on sequences that are not packed
        when:
          config.position_embedding_type: rope
          not:
            any:
              - {config.multi_latent_attention: true}
              - {config.qk_layernorm: true}
              - {config.attention_output_gate: true}
              - {config.enable_offline_packing: true}
              - {config.enable_in_batch_packing: true}
              - {config.packed_sequence_size: {not: [none, "0", "-1"]}}
    source: Megatron Core transformer/attention.py
    bridge: model.fused_single_qkv_rope={value}
    nemo: model.config.fused_single_qkv_rope={value}
  bias_activation_fusion:
    <<: *fusion
    description: Adds the MLP's bias and applies its activation in one kernel.
    needs:
      - gpu
      - what: SwiGLU, or GELU with a gate or a bias
        when:
          config.use_te_activation_func: {not: true}
          any:
            - {config.activation_func: [silu, gelu, quick_gelu], config.gated_linear_unit: true}
            - {config.activation_func: gelu, config.add_bias_linear: true}
    promise: 3
    megatron: {default: "true", args: {"true": ~--no-bias-swiglu-fusion ~--no-bias-gelu-fusion}}
    bridge: model.bias_activation_fusion={value}
    nemo: model.config.bias_activation_fusion={value}
  bias_dropout_fusion:
    <<: *fusion
    description: Adds a bias, applies dropout and adds the residual in one kernel.
    needs: [gpu]
    numerics: sampling
    megatron: {default: "true", args: {"true": ~--no-bias-dropout-fusion}}
    bridge: model.bias_dropout_fusion={value}
    nemo: model.config.bias_dropout_fusion={value}
  gradient_accumulation_fusion:
    <<: *fusion
    description: Adds each weight gradient to its buffer inside the GEMM that computes it.
    acts_on: [other_compute, gemm]
    needs:
      - gpu
      - many-gradients
      - {what: Apex's kernel for it, when: {extensions: {matches: fused_weight_gradient}}}
      - {what: a job without FSDP, when: {fsdp: {not: true}}}
    promise: 2
    source: Megatron Core model_parallel_config.py
    megatron: {default: "true", args: {"true": ~--no-gradient-accumulation-fusion}}
    bridge: model.gradient_accumulation_fusion={value}
    nemo: model.config.gradient_accumulation_fusion={value}
  cross_entropy_fusion:
    description: Computes the loss in fused kernels, Megatron Core's own or Transformer Engine's.
    acts_on: [other_compute]
    values: [native, te]
    legal: [none, native, te]
    field: cross_entropy_fusion_impl
    means:
      none: {any: [{config.cross_entropy_loss_fusion: false}, {config.cross_entropy_loss_fusion: none, config.cross_entropy_fusion_impl: none}]}
      te: {config.cross_entropy_fusion_impl: te}
      native: {config.cross_entropy_fusion_impl: [native, none]}
    versions: {megatron: ">= 0.14"}
    needs: [gpu, te]
    affects: [step-time, memory]
    promise: 2.5
    source: Megatron Core model_parallel_config.py
    megatron:
      args: {none: ~--cross-entropy-loss-fusion, else: "--cross-entropy-loss-fusion --cross-entropy-fusion-impl {value}"}
    bridge:
      args:
        none: model.cross_entropy_loss_fusion=false
        else: model.cross_entropy_loss_fusion=true model.cross_entropy_fusion_impl={value}
    nemo:
      args:
        none: model.config.cross_entropy_loss_fusion=False
        else: model.config.cross_entropy_loss_fusion=True model.config.cross_entropy_fusion_impl={value}
  use_transformer_engine_op_fuser:
    <<: *fusion
    description: Builds MLPs and LoRA adapters from Transformer Engine's fusible operations.
    acts_on: [other_compute, gemm, host]
    needs:
      - gpu
      - te
      - what: a dense model, or gated experts with Transformer Engine 2.14 and no tensor parallelism
        when:
          any:
            - {moe: false}
            - te: ">= 2.14"
              tp: 1
              config.gated_linear_unit: true
              config.activation_func: [silu, quick_gelu]
              config.moe_apply_probs_on_input: {not: true}
    promise: 1.5
    source: Megatron Core transformer/moe/experts.py
    megatron: {arg: --use-transformer-engine-op-fuser, versions: {megatron: ">= 0.18"}}
    bridge: model.use_transformer_engine_op_fuser={value}
    nemo:
      arg: model.config.use_transformer_engine_op_fuser={value}
      needs: [{what: a Llama recipe, when: {model: {matches: llama}}, rare: true}]

  # Tensor parallelism
  tp_comm_overlap:
    description: Overlaps tensor-parallel collectives with the GEMMs beside them. It turns sequence parallelism on.
    acts_on: [communication, copies, gemm]
    values: ["true", "false"]
    type: boolean
    needs: [gpu, te, tensor-parallel, {what: micro-batches of one shape, when: *one-shape}]
    takes_memory: true
    promise: 6
    source: Megatron Core model_parallel_config.py
    megatron: {default: "false", args: {"true": --sequence-parallel --tp-comm-overlap, "false": ~--tp-comm-overlap}}
    bridge:
      comm_overlap_or: model
      args: {"true": "model.sequence_parallel=true {section}.tp_comm_overlap=true", "false": "{section}.tp_comm_overlap=false"}
    nemo:
      values: ["true"]
      means: {"true": {any: [{config.tp_comm_overlap: *on}, {config.callbacks: {matches: tp_comm_overlap=true}}]}, "false": {}}
      args:
        "true": >-
          trainer.strategy.sequence_parallel=True
          trainer.callbacks+=[nemo.lightning.pytorch.callbacks.megatron_comm_overlap.MegatronCommOverlapCallback(tp_comm_overlap=True)]
  tp_comm_overlap_ag:
    <<: &tp-detail
      acts_on: [communication, copies, gemm]
      values: ["true"]
      type: boolean
      needs: [gpu, te, tensor-parallel]
      when: {core.tp_comm_overlap: true}
      promise: 0.7
      source: Megatron Core model_parallel_config.py
    description: Includes all-gathers in tensor-parallel overlap, as is the default.
    megatron: {default: "true", args: {"true": ~--disable-tp-comm-overlap-ag ~--no-tp-comm-overlap-ag}}
    bridge: model.tp_comm_overlap_ag={value}
    nemo: model.config.tp_comm_overlap_ag={value}
  tp_comm_overlap_rs:
    <<: *tp-detail
    description: Includes reduce-scatters in tensor-parallel overlap, as is the default.
    megatron: {default: "true", args: {"true": ~--disable-tp-comm-overlap-rs ~--no-tp-comm-overlap-rs}}
    bridge: model.tp_comm_overlap_rs={value}
    nemo: model.config.tp_comm_overlap_rs={value}
  tp_comm_overlap_rs_dgrad:
    <<: *tp-detail
    description: >-
      Overlaps the backward pass's reduce-scatter with the input gradient's GEMM. That suits frozen weights, which
      have no weight gradient to hide it behind.
    promising: {lora: true}
    megatron: --tp-comm-overlap-rs-dgrad
    bridge: model.tp_comm_overlap_rs_dgrad={value}
    nemo: model.config.tp_comm_overlap_rs_dgrad={value}
  tp_comm_overlap_cfg:
    <<: *tp-detail
    description: One of Megatron-Bridge's presets for the method and the SMs of each overlapped collective.
    values:
      - userbuffers_bf16_h100_h8192_tp4_mbs1_seqlen8192
      - userbuffers_bf16_h100_h16384_tp8_cp2_mbs1_seqlen8192
      - userbuffers_fp8_h100_h8192_tp4_mbs1_seqlen8192
      - userbuffers_fp8_h100_h16384_tp8_cp2_mbs1_seqlen8192
      - userbuffers_bf16_b200_h8192_tp2_mbs1_seqlen8192
      - userbuffers_bf16_b200_h16384_tp4_cp2_mbs1_seqlen8192
      - userbuffers_fp8_b200_h8192_tp2_mbs1_seqlen8192
      - userbuffers_fp8_b200_h16384_tp4_cp2_mbs1_seqlen8192
    type: text
    promise: 1
    source: Megatron-Bridge training/comm_overlap.py
    bridge:
      needs: [comm-overlap, {what: a recipe that has no such preset yet, when: {config.tp_comm_overlap_cfg: none}}]
      args: {else: "comm_overlap.tp_comm_overlap_cfg={_target_:megatron.bridge.training.comm_overlap.{value},_call_:false}"}
  a2a_experimental:
    description: Exchanges the output of LoRA's row-parallel adapters by all-to-all, which moves less than a gather.
    acts_on: [communication]
    values: ["true"]
    type: boolean
    needs:
      - gpu
      - tensor-parallel
      - {what: LoRA, when: {lora: true}, rare: true}
      - {what: "LoRA, and not DoRA", when: {config.a2a_experimental: {not: none}}}
    when: {any: [{sequence_parallel: true}, {core.tp_comm_overlap: true}]}
    promise: 2
    source: Megatron-Bridge peft/utils.py
    bridge: ++peft.a2a_experimental={value}  # forced, as Bridge leaves `peft` out of the config that Hydra sees
    nemo: peft.a2a_experimental={value}

  # Mixtures of experts
  moe_dispatcher:
    description: How tokens reach their experts, by NCCL's all-to-all or by the kernels of DeepEP or HybridEP.
    acts_on: [communication, other_compute, host]
    values: [alltoall, deepep, hybridep]
    field: moe_flex_dispatcher_backend
    means:
      alltoall: {config.moe_token_dispatcher_type: alltoall}
      allgather: {config.moe_token_dispatcher_type: allgather}
      deepep: {config.moe_token_dispatcher_type: flex, config.moe_flex_dispatcher_backend: none}
      else: {config.moe_flex_dispatcher_backend: {not: none}}
    versions: {megatron: ">= 0.16"}
    needs: [gpu, moe, expert-parallel, {what: experts without a capacity for each rank, when: {config.moe_expert_rank_capacity_factor: none}}]
    takes_memory: true
    promise: 6
    megatron:
      args:
        alltoall: --moe-token-dispatcher-type alltoall ~--moe-flex-dispatcher-backend ~--moe-enable-deepep
        else: --moe-token-dispatcher-type flex --moe-flex-dispatcher-backend {value} ~--moe-enable-deepep
    bridge:
      needs: [{what: a recipe without the deprecated moe_enable_deepep, when: {config.moe_enable_deepep: {not: true}}}]
      args:
        alltoall: model.moe_token_dispatcher_type=alltoall model.moe_flex_dispatcher_backend=null
        else: model.moe_token_dispatcher_type=flex model.moe_flex_dispatcher_backend={value}
    nemo:
      values: [alltoall, deepep]
      versions: {megatron: ">= 0.14"}
      args:
        alltoall: model.config.moe_token_dispatcher_type=alltoall model.config.moe_enable_deepep=False
        deepep: model.config.moe_token_dispatcher_type=flex model.config.moe_enable_deepep=True model.config.moe_shared_expert_overlap=False
  moe_flex_dispatcher_num_sms:
    description: The SMs that DeepEP's or HybridEP's kernels take from the experts' GEMMs.
    values: [16, 32, 64, 128]
    type: integer
    ordered: true
    min: 1
    versions: {megatron: ">= 0.19"}
    needs: [gpu, moe, expert-parallel]
    when: {core.moe_dispatcher: [deepep, hybridep]}
    promise: 1.5
    megatron: --moe-flex-dispatcher-num-sms {value}
    bridge: model.moe_flex_dispatcher_num_sms={value}
  moe_hybridep_num_sms_preprocessing:
    description: The SMs of the kernel that prepares HybridEP's routing.
    values: [32, 108]
    default: 108
    type: integer
    ordered: true
    min: 1
    versions: {megatron: ">= 0.18"}
    needs: [gpu, moe, expert-parallel]
    when: {core.moe_dispatcher: hybridep}
    promise: 0.4
    megatron: --moe-hybridep-num-sms-preprocessing {value}
    bridge: model.moe_hybridep_num_sms_preprocessing={value}
  overlap_moe_expert_parallel_comm:
    description: >-
      Runs one micro-batch's forward pass beside another's backward pass, so that each hides the other's exchange of
      tokens. With `delayed`, weight gradients are put off to hide more. It ends the overlap of shared experts.
    values: ["false", "true", delayed]
    legal: ["false", "true", delayed]
    means:
      delayed: {config.overlap_moe_expert_parallel_comm: true, config.delay_wgrad_compute: true}
      "true": {config.overlap_moe_expert_parallel_comm: true}
      "false": {}
    versions: {megatron: ">= 0.14", torch: ">= 2.6"}
    needs:
      - gpu
      - te
      - moe
      - expert-parallel
      - what: no pipeline, or an interleaved one without FSDP
        when: {any: [{pp: 1}, {config.virtual_pipeline_model_parallel_size: {not: none}, fsdp: {not: true}}]}
      - what: a 16-bit transformer that predicts at most one more token
        when: {any: [{config.bf16: true}, {config.fp16: true}], config.mtp_num_layers: [none, 0, 1], config.is_hybrid_model: {not: true}}
    takes_memory: true
    promise: 6
    megatron:
      default: "false"
      args:
        "false": ~--overlap-moe-expert-parallel-comm ~--delay-wgrad-compute
        "true": --overlap-moe-expert-parallel-comm ~--delay-wgrad-compute ~--moe-shared-expert-overlap
        delayed: --overlap-moe-expert-parallel-comm --delay-wgrad-compute ~--moe-shared-expert-overlap
    bridge:
      comm_overlap_or: model
      args:
        "false": "{section}.overlap_moe_expert_parallel_comm=false {section}.delay_wgrad_compute=false"
        "true": "{section}.overlap_moe_expert_parallel_comm=true {section}.delay_wgrad_compute=false model.moe_shared_expert_overlap=false"
        delayed: "{section}.overlap_moe_expert_parallel_comm=true {section}.delay_wgrad_compute=true model.moe_shared_expert_overlap=false"
  moe_grouped_gemm:
    <<: *fusion
    description: Runs the GEMMs of a rank's experts together. From Megatron Core 0.21 on it is the default.
    acts_on: [gemm, host]
    needs: [gpu, te, moe, {what: checkpoints that do not depend on how experts are stored, when: {config.ckpt_format: {not: torch}}}]
    promise: 4
    megatron: {args: {"true": --moe-grouped-gemm ~--no-moe-grouped-gemm ~--disable-moe-grouped-gemm}}
    bridge: model.moe_grouped_gemm={value}
    nemo: model.config.moe_grouped_gemm={value}
  moe_permute_fusion:
    <<: *fusion
    description: Sorts tokens by expert, and back, in fused kernels.
    versions: {te: ">= 2.1"}
    needs: [gpu, te, moe]
    promise: 4
    megatron: --moe-permute-fusion
    bridge: model.moe_permute_fusion={value}
    nemo: model.config.moe_permute_fusion={value}
  moe_router_fusion:
    <<: *fusion
    description: Chooses each token's experts and computes the balancing loss in fused kernels.
    versions: {megatron: ">= 0.14", te: ">= 2.7"}
    needs: [gpu, te, moe]
    promise: 3
    megatron: --moe-router-fusion
    bridge: model.moe_router_fusion={value}
    nemo: model.config.moe_router_fusion={value}

  # Data and pipeline parallelism
  overlap_grad_reduce:
    description: Reduces gradients bucket by bucket during the backward pass.
    screened: false
    needs: [gpu, several-ranks, many-gradients]
    type: boolean
    promise: 4
    source: &ddp Megatron Core distributed/distributed_data_parallel_config.py
    megatron: --overlap-grad-reduce
    bridge: {comm_overlap_or: ddp, arg: "{section}.overlap_grad_reduce={value}", values: ["true", "false"], promise: 2}
  overlap_param_gather:
    description: Gathers the updated parameters during the next forward pass.
    screened: false
    needs: [gpu, several-ranks, many-gradients, distributed-optimizer]
    type: boolean
    numerics: none
    promise: 4
    source: *ddp
    megatron: --overlap-param-gather
    bridge:
      comm_overlap_or: ddp
      args: {else: "{section}.overlap_param_gather={value} optimizer.overlap_param_gather={value}"}
      values: ["true", "false"]
      promise: 2
  overlap_param_gather_with_optimizer_step:
    description: Starts the first of those gathers during the optimizer's step.
    screened: false
    needs:
      - gpu
      - many-gradients
      - &interleaved {what: an interleaved pipeline, when: {pp: "> 1", config.virtual_pipeline_model_parallel_size: {not: none}}, rare: true}
      - {what: a distributed optimizer with checkpoints in the `torch` format, when: {distributed_optimizer: true, config.ckpt_format: torch}, rare: true}
    numerics: none
    source: Megatron Core optimizer/optimizer_config.py
    megatron: --overlap-param-gather-with-optimizer-step
  align_param_gather:
    description: Makes all pipeline stages start those gathers at the same time.
    screened: false
    values: ["true"]
    type: boolean
    needs:
      - gpu
      - many-gradients
      - *interleaved
    when: {core.overlap_param_gather: true}
    numerics: none
    promise: 0.7
    source: *ddp
    megatron: {default: "true", args: {"true": ~--no-align-param-gather}}
    bridge: {comm_overlap_or: ddp, arg: "{section}.align_param_gather={value}"}
  bucket_size:
    description: Parameters in each gradient bucket. Unset, it is 40 million, or 1 million for each data-parallel rank.
    screened: false
    ordered: true
    type: integer
    min: 1
    needs: [gpu, several-ranks, many-gradients]
    source: *ddp
    megatron:
      name: ddp_bucket_size
      arg: --ddp-bucket-size {value}
      values: [20000000, 80000000, 160000000, 768000000]
      when: {core.overlap_grad_reduce: true}
    bridge:
      comm_overlap_or: ddp
      arg: "{section}.bucket_size={value}"
      values: [33554432, 67108864, 268435456, 768000000]
      when: {not: {core.overlap_grad_reduce: false}}
  pad_buckets_for_high_nccl_busbw:
    description: Pads gradient buckets to sizes at which NCCL is fastest among many ranks.
    screened: false
    values: ["true"]
    type: boolean
    needs: [gpu, nodes, many-gradients, distributed-optimizer]
    numerics: none
    promise: 0.5
    promising: {ranks: ">= 256"}
    source: *ddp
    megatron: --ddp-pad-buckets-for-high-nccl-busbw
    bridge: ddp.pad_buckets_for_high_nccl_busbw={value}
  nccl_ub:
    description: Registers gradient buffers with NCCL, so that their collectives need fewer SMs.
    acts_on: [communication, gemm, attention]
    values: ["true"]
    type: boolean
    needs: [gpu, several-ranks, hopper, many-gradients]
    takes_memory: true
    promise: 0.7
    source: *ddp
    megatron: --use-nccl-ub
    bridge: ddp.nccl_ub={value}
  fsdp_double_buffer:
    description: Keeps two lasting buffers for Megatron-FSDP's gathers, in place of one allocation for each.
    acts_on: [communication, allocator]
    values: ["true"]
    type: boolean
    needs: [gpu, {what: Megatron-FSDP, when: {config.use_megatron_fsdp: true}, rare: true}]
    numerics: none
    takes_memory: true
    source: *ddp
    megatron: --fsdp-double-buffer
    bridge: ddp.fsdp_double_buffer={value}
  defer_embedding_wgrad_compute:
    description: >-
      Puts off the output layer's weight gradients for so many micro-batches, until the pipeline drains and the last
      stage would wait.
    values: ["false", 22, 50]
    field: wgrad_deferral_limit
    means: {else: {config.defer_embedding_wgrad_compute: true}, "false": {}}
    needs: [gpu, many-gradients, {what: a pipeline, when: {pp: "> 1"}, rare: true}]
    takes_memory: true
    source: Megatron Core model_parallel_config.py
    megatron:
      default: "false"
      args: {"false": ~--defer-embedding-wgrad-compute, else: "--defer-embedding-wgrad-compute --wgrad-deferral-limit {value}"}
    bridge:
      comm_overlap_or: model
      args:
        "false": "{section}.defer_embedding_wgrad_compute=false"
        else: "{section}.defer_embedding_wgrad_compute=true {section}.wgrad_deferral_limit={value}"

  # Communicators
  high_priority_stream_groups:
    description: The communicator whose kernels are scheduled ahead of compute.
    values: [dp_cp, ep, pp]
    type: names
    versions: {megatron: ">= 0.14"}
    needs: [gpu, several-ranks]
    numerics: none
    promise: 1
    source: &groups Megatron Core parallel_state.py
    megatron: {args: {else: "--high-priority-stream-groups {words}"}}
    bridge: {args: {else: "dist.high_priority_stream_groups=[{value}]"}}
  use_sharp:
    description: Lets InfiniBand switches that have SHARP reduce the gradients.
    values: ["true"]
    type: boolean
    needs: [gpu, nodes, ib]
    promise: 0.5
    promising: {nodes: ">= 16"}
    source: *groups
    megatron: --use-sharp
    bridge: dist.use_sharp={value}
    nemo: trainer.strategy.use_sharp={value}
  use_tp_pp_dp_mapping:
    description: Puts the stages of a pipeline on neighbouring ranks, and its data-parallel copies further apart.
    acts_on: [communication]
    values: ["true"]
    type: boolean
    needs: [gpu, nodes, {what: a pipeline without experts or FSDP, when: {pp: "> 1", ep: 1, fsdp: {not: true}}, rare: true}]
    source: *groups
    megatron: --use-tp-pp-dp-mapping
    bridge: dist.use_tp_pp_dp_mapping={value}
    nemo: trainer.strategy.use_tp_pp_dp_mapping={value}

  # Precision
  fp8:
    description: >-
      Runs the layers' GEMMs in FP8, with a scale for each tensor from its own values (`tensorwise`) or from earlier
      steps (`delayed`), or with one for each block (`blockwise`, `mxfp8`).
    acts_on: [gemm, other_compute, communication]
    values: [tensorwise, delayed, blockwise, mxfp8]
    field: fp8_recipe
    means:
      tensorwise: {config.mixed_precision: {matches: fp8_current}}
      blockwise: {config.mixed_precision: {matches: fp8_subchannel}}
      mxfp8: {config.mixed_precision: {matches: mxfp8}}
      delayed: {any: [{config.mixed_precision: {matches: fp8_delayed}}, {config.fp8: {not: none}, config.fp8_recipe: none}]}
      else: {config.fp8: {not: none}}
      none: {}
    versions: {megatron: ">= 0.14", te: ">= 2.3", capability: ">= 8.9"}
    needs: [gpu, te, {what: bf16 without FP4, when: {config.bf16: true, config.fp4: none}}]
    numerics: precision
    affects: [step-time, memory]
    takes_memory: true
    promise: 8
    megatron: {args: {mxfp8: --fp8-format e4m3 --fp8-recipe mxfp8, else: "--fp8-format hybrid --fp8-recipe {value}"}}
    bridge:
      - needs: [precision-name]
        args:
          tensorwise: mixed_precision=bf16_with_fp8_current_scaling_mixed
          delayed: mixed_precision=bf16_with_fp8_delayed_scaling_mixed
          blockwise: mixed_precision=bf16_with_fp8_subchannel_scaling_mixed
          mxfp8: mixed_precision=bf16_with_mxfp8_mixed
      - name: mixed_precision.fp8
        needs: [precision-section]
        args:
          mxfp8: >-
            mixed_precision.fp8=e4m3 mixed_precision.fp8_recipe=mxfp8 mixed_precision.fp8_param_gather=false
            mixed_precision.fp8_param=false
          else: mixed_precision.fp8=hybrid mixed_precision.fp8_recipe={value} mixed_precision.reuse_grad_buf_for_mxfp8_param_ag=false
    nemo:
      args:
        mxfp8: trainer.plugins.fp8=e4m3 trainer.plugins.fp8_recipe=mxfp8
        else: trainer.plugins.fp8=hybrid trainer.plugins.fp8_recipe={value}
  fp8_param_gather:
    description: Keeps and gathers parameters in FP8, which halves that traffic.
    acts_on: [communication, other_compute]
    values: ["true"]
    type: boolean
    needs: [gpu, fp8, distributed-optimizer]
    numerics: precision
    affects: [step-time, memory]
    source: *ddp
    megatron: --fp8-param-gather
    nemo: {arg: "trainer.plugins.fp8_param_gather={value}", needs: [{what: a recipe other than MXFP8, when: {fp8: {not: mxfp8}}}]}
  reuse_grad_buf_for_mxfp8_param_ag:
    description: >-
      Gathers MXFP8 parameters through the gradient buffer, which saves a buffer of its own. Megatron Core 0.21
      ignores it, and does so whenever parameters are gathered in MXFP8.
    screened: false
    acts_on: [communication, other_compute]
    needs: [gpu, mxfp8]
    numerics: none
    affects: [step-time, memory]
    source: *ddp
    megatron: --reuse-grad-buf-for-mxfp8-param-ag
  disable_parameter_transpose_cache:
    description: Casts the weights to FP8 for each micro-batch, and saves the memory of their cached copies.
    acts_on: [other_compute]
    values: ["true", "false"]
    type: boolean
    needs: [gpu, fp8]
    numerics: none
    affects: [step-time, memory]
    takes_memory: true
    promise: 0.7
    bridge: model.disable_parameter_transpose_cache={value}
    nemo: model.config.disable_parameter_transpose_cache={value}
  grad_reduce_in_fp32:
    description: Whether gradients are reduced in FP32 or in bf16, which halves that traffic.
    acts_on: [communication, other_compute]
    type: boolean
    needs: [gpu, several-ranks, many-gradients]
    numerics: precision
    affects: [step-time, memory]
    promise: 2
    source: *ddp
    megatron:
      name: grad_reduce_in_bf16
      arg: --grad-reduce-in-bf16
      field: grad_reduce_in_bf16
      means: {"true": {any: [{config.grad_reduce_in_bf16: true}, {config.grad_reduce_in_fp32: false}]}, "false": {}}
    bridge: {arg: "mixed_precision.grad_reduce_in_fp32={value}", values: ["false"], needs: [precision-section]}
    nemo: {arg: "trainer.plugins.grad_reduce_in_fp32={value}", values: ["false"]}

  # Python's garbage collector
  manual_gc_interval:
    description: The framework's own form of python.gc_interval, with a full collection every so many steps.
    part: gc
    acts_on: [gc]
    values: [50, 100, 1000]
    type: integer
    ordered: true
    collects: 2
    means: {else: {config.manual_gc: true}, none: {}}
    numerics: none
    promising: {ranks: "> 8"}
    source: Megatron-LM megatron/training/training.py
    megatron: --manual-gc --manual-gc-interval {value}
    bridge: train.manual_gc=true train.manual_gc_interval={value}

flags:
  communicator.dp_cp.max_ctas: &communicator
    description: The most SMs that NCCL takes for the gradients and parameters of data parallelism.
    file: --nccl-communicator-config-path dist.nccl_communicator_config_path trainer.strategy.nccl_communicator_config_path
    key: +dp_cp.max_ctas
    acts_on: [communication, gemm, attention]
    values: [4, 8, 16]
    type: integer
    ordered: true
    min: 1
    needs: [nccl, many-gradients]
    promise: 2
    source: Megatron Core parallel_state.py
  communicator.pp.max_ctas:
    <<: *communicator
    description: The most SMs that NCCL takes to pass activations along the pipeline.
    key: +pp.max_ctas
    values: [2, 4, 8]
    needs: [nccl, {what: a pipeline, when: {pp: "> 1"}}]
    promise: 1
  communicator.cp.max_ctas:
    <<: *communicator
    description: The most SMs that NCCL takes beside the attention of context parallelism.
    key: +cp.max_ctas
    needs: [nccl, context-parallel]
    promise: 1
  communicator.tp.min_ctas:
    <<: *communicator
    description: The fewest SMs that NCCL takes for tensor parallelism, whose collectives nothing hides.
    key: +tp.min_ctas
    values: [32]
    needs: [nccl, tensor-parallel]
    promise: 1
  communicator.ep.min_ctas:
    <<: *communicator
    description: The fewest SMs that NCCL takes for the all-to-all of expert parallelism.
    key: +ep.min_ctas
    values: [32]
    needs: [nccl, moe, expert-parallel]
    promise: 1
