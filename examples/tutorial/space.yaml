flags:
  workers: {arg: "--dataloader_num_workers {value}", values: [4], acts_on: [data]}
  python.gc_freeze: [true]
