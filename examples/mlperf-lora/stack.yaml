# torch 2.8 comes with CUDA 12.8. Atomic GEMMs do not work from CUDA 13 on.
gpu: H100
gpus_per_node: 8
nvlink: true
torch: 2.8.0
te: 2.8.0
