flags:
  workers: {arg: "--dataloader_num_workers {value}", values: [2, 4], acts_on: [data]}
