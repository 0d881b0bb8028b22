# The last torch that reads TORCH_NCCL_AVOID_RECORD_STREAMS.
gpu: H100
gpus_per_node: 8
torch: 2.7.1
