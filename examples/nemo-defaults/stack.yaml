gpu: B200
gpus_per_node: 8
torch: 2.8.0
te: 2.8.0
