# What a job must have for a flag to do anything. Flags name these under `needs`.
# A `rare` one must be known to hold; the others only must not be known to fail.
# One with `unless_listed` does not hold back a flag that the user's space lists. One that `selects` chooses among the
# forms of one of Megatron Core's options.
# {option} stands for the option in the flag's `arg`.
gpu: {what: a CUDA GPU, when: {device: cuda}}
nvidia: {what: an NVIDIA GPU, when: {gpu_vendor: nvidia}}
amd: {what: an AMD GPU, when: {gpu_vendor: amd}}
growing-segments: {what: CUDA or ROCm 7, when: {any: [{gpu_vendor: nvidia}, {rocm: ">= 7"}]}}
unbound: {what: ranks that may run on CPUs far from their GPU, when: {numa_bound: false}}
nccl:
  what: NCCL, with more than one rank
  when: {ranks: "> 1", backend: nccl}
torch: {what: a job that runs torch, when: {framework: {not: nccl-tests}}}
nodes: {what: more than one node, when: {nodes: "> 1"}}
hopper: {what: a Hopper GPU or later, when: {capability: ">= 9.0"}}
hopper-only: {what: a Hopper GPU, when: {capability: "9"}}
blackwell-only: {what: a Blackwell GPU for data centres, when: {capability: "10"}}
nvlink: {what: NVLink, when: {nvlink: true}}
grace: {what: a Grace CPU, when: {gpu: {matches: 'G[HB]\d00'}}}
ib: {what: InfiniBand or RoCE, when: {network: ib}}
efa: {what: AWS's EFA, when: {network: efa}, rare: true}
rdma: {what: an RDMA network, when: {network: [ib, efa]}}
sockets: {what: NCCL on plain sockets, when: {network: socket}, rare: true}
collnet: {what: a CollNet plugin outside Megatron Core, when: {network: ib, framework: {not: [megatron, megatron-bridge, nemo, swift-megatron]}}, rare: true}
send-recv:
  what: point-to-point traffic (pipeline, context or expert parallelism)
  when:
    any:
      - {pp: "> 1"}
      - {cp: "> 1"}
      - {ep: "> 1"}
      - {framework: nccl-tests}
      - {framework: [nemo, megatron-bridge], lora: true, tp: "> 1"}  # LoRA's all-to-all
own-streams:
  what: collectives on the process group's own stream, which torch's FSDP does not use from 2.8 on
  when:
    not:
      fsdp: true
      torch: ">= 2.8"
      any: [{framework: [hf-trainer, litgpt, lightning, none]}, {framework: [builtin, torchtitan], tp: 1, cp: 1, pp: 1, ep: 1}]
torch-gemms:
  what: matrix products that torch runs, since Transformer Engine's have a workspace of their own
  when: {any: [{uses_te: false}, {lora: true}]}
user-buffers: {what: registered NCCL user buffers, when: {nccl_ub: true}, rare: true}
cuda-graphs:
  what: CUDA graphs
  when: {any: [{cuda_graphs: true}, {framework: [megatron, megatron-bridge, nemo]}]}  # where a search may turn them on
  rare: true
pinned-memory: {what: pinned host memory, when: {pinned_memory: true}, rare: true}
compile: {what: torch.compile, when: {compile: true}, rare: true}
te: {what: Transformer Engine layers, when: {uses_te: true}}
nvidias-te:  # ROCm's fork reads some of its variables, so a space may still list them there
  what: NVIDIA's build of Transformer Engine
  when: {any: [{gpu_vendor: nvidia}, {cuda: "> 0"}]}
  rare: true
te-chooses-attention:
  what: a framework that leaves attention to Transformer Engine; Megatron Core has its own option
  when: {framework: {not: [megatron, megatron-bridge, nemo, swift-megatron]}}
fp8-attention: {what: FP8 attention, when: {fp8_attention: true}, rare: true}
atomic-gemm: {what: tensor-parallel overlap with atomic GEMMs, when: {atomic_gemm: true}, rare: true}
before-cuda-13: {what: "CUDA 12, as atomic GEMMs raise an error from 13 on", when: {cuda: ">= 12.2, < 13"}}
context-parallel: {what: context parallelism, when: {cp: "> 1"}, rare: true}
tensor-parallel: {what: tensor parallelism, when: {tp: "> 1"}}
expert-parallel: {what: expert parallelism, when: {ep: "> 1"}}
many-gradients: {what: "more weights to train than LoRA has", when: {lora: {not: true}}, unless_listed: true}
several-ranks: {what: more than one rank, when: {ranks: "> 1"}}
moe: {what: a mixture of experts, when: {moe: true}, rare: true}
block-scaling: {what: MXFP8 or NVFP4, when: {fp8: [mxfp8, nvfp4]}}
nvfp4: {what: NVFP4, when: {fp8: nvfp4}, rare: true}
mxfp8: {what: MXFP8, when: {fp8: mxfp8}, rare: true}
fp8: {what: FP8, when: {fp8: {not: none}}, rare: true}
distributed-optimizer: {what: a distributed optimizer, when: {any: [{distributed_optimizer: true}, {fsdp: true}]}}
preloads: {what: jemalloc or tcmalloc to be installed, when: {preloads: {matches: .}}, rare: true}
no-gc-option:
  what: a framework without a gc option of its own
  when: {framework: {not: [megatron, megatron-bridge, torchtitan, nccl-tests]}}
python: {what: a Python job, when: {framework: {not: nccl-tests}}}
megatron: {what: Megatron-LM, when: {framework: megatron}, rare: true, selects: true}
bridge: {what: Megatron-Bridge, when: {framework: megatron-bridge}, rare: true, selects: true}
nemo: {what: NeMo, when: {framework: nemo}, rare: true, selects: true}
comm-overlap: {what: a recipe with a comm_overlap section, when: {comm_overlap: true}, rare: true, selects: true}
no-comm-overlap: {what: a recipe without a comm_overlap section, when: {comm_overlap: false}, selects: true}
precision-section:
  what: a command that overrides a field of mixed_precision, which most recipes hold as a mere name
  when: &precision-section {command: {matches: 'mixed_precision\.'}}
  selects: true
precision-name:
  what: a command that overrides no field of mixed_precision
  when: {not: *precision-section}
  selects: true
torchtitan: {what: torchtitan, when: {framework: torchtitan}, rare: true}
dotted-options:
  what: torchtitan's dotted options, which 0.4 no longer has
  when: {any: [{options: {matches: 'training\.'}}, {command: {matches: '--(job|training|model|metrics|parallelism)\.\w'}}]}
  rare: true
script-args: {what: "{args} to stand after the script", when: {command: {not: {matches: '(torchrun|distributed\.run) +\{args\}'}}}}
launcher-args:
  what: "`torchrun {args}` in a command that has no NUMA binding yet"
  when: {command: {matches: '^(?!.*--numa.binding).*(torchrun|distributed\.run) +\{args\}'}}
hf-trainer: {what: the Hugging Face Trainer, when: {framework: hf-trainer}, rare: true}
taken:
  what: a trainer that takes --{option} from the command or from a config file
  when: {options: {matches: '(^| ){option}( |$)'}}
new-checkpointing-name:
  what: a job that sets activation_checkpointing
  when: {options: {matches: activation_checkpointing}}
  rare: true
liger: {what: "liger-kernel, in a release that knows the model", when: {kernels: {matches: liger}}}
inductor:
  what: a compiler for Inductor and, in FP32 on a GPU, a job that gives --tf32
  when: {kernels: {matches: inductor}}
worth-compiling:
  what: a GPU, or a space that lists it, since on a CPU compiling takes minutes in each launch
  when: {device: cuda}
  unless_listed: true
unfused-adamw: {what: torch's AdamW in its unfused form, when: {optimizer: adamw_torch}}
unfused-optimizer: {what: an optimizer that is not fused yet, when: {optimizer: [for-loop, foreach]}}
resharding: {what: FSDP that frees weights after the forward pass, when: {fsdp: true, reshard: {not: never}}}
builtin: {what: the built-in trainer, when: {framework: builtin}, rare: true}
loader: {what: a torch DataLoader, when: {loader: {not: none}}, rare: true}
map-style: {what: "a map-style data set, since more workers can repeat an iterable one's data", when: {loader: map}}
no-workers-option:
  what: a job whose framework has no option for it
  when: {not: {any: [{framework: megatron}, {framework: hf-trainer, options: {matches: dataloader_num_workers}}]}}
  unless_listed: true
no-compile-option:
  what: a job that calls torch.compile itself, and whose framework has no option for it
  when: {not: {any: [{framework: [megatron, megatron-bridge, nemo, torchtitan]}, {framework: hf-trainer, options: {matches: torch_compile_mode}}]}}
pageable-batches: {what: a loader that does not pin its batches yet, when: {loader_pins: false}}
torch-chooses-attention:
  what: a model that leaves attention to torch
  when: {uses_te: {not: true}, framework: {not: [megatron, megatron-bridge, nemo, torchtitan]}}
ddp: {what: torch's DistributedDataParallel, when: {ddp_bucket_mb: "> 0"}, rare: true}
zero: {what: DeepSpeed's ZeRO, when: {zero_stage: "> 0"}, rare: true}
fixed-batch: {what: a known global batch, when: {rank_batch: "> 0"}, rare: true}
new-batch:
  what: a run that does not resume, since transformers 4 would keep the checkpoint's micro-batch and so change the global batch
  when: {not: {restores_batch: true, checkpoint: state}}
recomputed-layers: {what: recomputation of whole layers, when: {recompute_layers: "> 0"}, rare: true}
recomputation: {what: activation recomputation, when: {recompute: true}}
recompute-mode: {what: activation checkpointing under torchtitan 0.2, when: {recompute_mode: {not: none}}, rare: true}
