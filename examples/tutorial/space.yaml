flags:
  workers: {arg: "--workers {value}", values: [2, 4], acts_on: [data]}
