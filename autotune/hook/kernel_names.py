"""Which part of a step a GPU kernel or a CPU operator belongs to. The first pattern that matches decides."""

KERNELS = (
    # NCCL and RCCL; Transformer Engine's overlap of tensor parallelism; NVSHMEM, DeepEP and HybridEP; torch.
    (
        "communication",
        r"nccl\w*Kernel|msccl|userbuffers_|nvshmem|deep_ep|hybrid_ep|multimem_all|_shot_all_reduce"
        # The experts' exchange in DeepEP's forks, pplx, MoRI and TensorRT-LLM, and vLLM's all-reduce.
        r"|\b(?:int(?:er|ra)node\w*|ep)::(?:\w+::)*\w*(?:dispatch|combine|notify|barrier)"
        r"|(?:^|^void |::)(?:dispatch|combine)Kernel\b|Ep(?:Dispatch|Combine)|(?i:a2a_?(?:dispatch|combine))"
        r"|^(?!triton_).*(?i:all_?to_?all)|cross_device_reduce",
    ),
    # Inductor names a kernel after every operator that it was fused from, the neighbours of a GEMM included.
    ("attention", r"^triton_tem_.*(?:attention|sdpa)|^triton_\w*flex_attention"),
    ("gemm", r"^triton_(?:tem_|b?mm)"),
    ("norm", r"^triton_(?:per|red)_.*(?:(?:layer|rms|group|batch)_norm|rsqrt)"),
    ("other_compute", r"^triton_"),
    # FlashAttention 2 to 4, cuDNN, CUTLASS and xFormers, and Megatron's unfused softmax. They come before
    # the GEMMs, whose types they have in their templates.
    (
        "attention",
        r"(?i)flash|fmha|sdpa|attn|attention|compute_dot_do_o|convert_dq_to|scaled_\w*softmax_warp",
    ),
    # torch, Transformer Engine, Apex and cuDNN.
    (
        "norm",
        r"(?i)(?:layer|rms|group|batch)_?norm|\bln_(?:fwd|bwd|tma)|\bbn_[fb]w|GammaBeta"
        r"|cuComputeGradInput|RowwiseMoments",
    ),
    # cuBLAS, CUTLASS, hipBLASLt, and convolutions, which cuDNN and MIOpen compute as GEMMs.
    # FBGEMM's embedding and casting kernels only have the word in their namespace.
    (
        "gemm",
        r"(?i)(?<!fb)gemm|gemv|nvjet|xmma|matmul|cublas|splitKreduce|Cijk_|cutlass.*tensorop|[sh]\d*cudnn_"
        r"|(?:^|^void |::)_?b?mm_|[dw]grad|fprop|winograd|conv(?:olve|olution|[123]d|_[fb]wd)",
    ),
    ("other_compute", r""),
)

OPERATORS = (
    ("communication", r"^(?:gloo|mpi|ccl):|^_?c10d\w*::"),
    ("data", r"^enumerate\(DataLoader\)"),
    ("attention", r"^\w+::\w*attention"),
    ("norm", r"^\w+::\w*(?:layer|rms|group|batch)_norm"),
    ("gemm", r"^\w+::_?(?:(?:add|badd|scaled_|grouped_)?b?m[mv]|matmul|linear\w*|\w*convolution\w*)_?$"),
    # The autograd engine's own events also hold the time in which it waits for other ranks.
    ("other_compute", r"^(?!autograd::|torch::)\w+::|^CompiledFunction|^Torch-Compiled Region"),
)

LAUNCH_CALLS = r"Launch\w*Kernel|GraphLaunch"
ALLOCATOR_CALLS = (
    r"^(?:cuda|hip)(?:Malloc|Free|HostAlloc|HostMalloc|Host(?:Unr|R)egister)"
    r"|^cuMem(?:Create|Release|Map|Unmap|SetAccess)"
)
