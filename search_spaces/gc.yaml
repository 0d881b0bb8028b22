title: Python's garbage collector
shared: {acts_on: [gc], numerics: none, type: integer, affects: [step-time], source: CPython's gc module}
flags:
  python.gc_interval:
    description: Turns automatic collection off and collects every so many steps, so that all ranks pause together.
    values: [50, 100, 1000]
    ordered: true
    collects: 2
    needs: [no-gc-option]
    promising: {ranks: "> 8"}
  python.gc_threshold:
    description: New objects that start a collection. Python's own figure is 700, or 2000 from 3.13.
    values: [10000, 100000]
    ordered: true
    min: 1
    max: 10000000
    needs: [python]
    affects: [step-time, startup]
    promise: 0.7
  python.gc_freeze:
    description: Hides the objects that exist after set-up from the collector, so that each full collection is short.
    values: ["true"]
    default: "false"
    type: boolean
    needs: [python]
    promise: 0.7
  megatron.manual_gc_interval:
    description: Megatron-LM's own form of python.gc_interval, with a full collection every so many steps.
    arg: --manual-gc --manual-gc-interval {value}
    values: [50, 100, 1000]
    ordered: true
    collects: 2
    needs: [megatron, script-args]
    promising: {ranks: "> 8"}
    source: Megatron-LM megatron/training/training.py
  bridge.manual_gc_interval:
    description: Megatron-Bridge's own form of python.gc_interval. Many of its recipes already use 100.
    arg: train.manual_gc=true train.manual_gc_interval={value}
    values: [50, 100, 1000]
    ordered: true
    collects: 2
    needs: [bridge, script-args]
    source: Megatron-Bridge training/config.py
  torchtitan.gc_freq:
    description: Steps between torchtitan's collections of generation 1. It never collects automatically.
    arg: --training.gc_freq {value}
    values: [200, 1000]
    default: 50
    ordered: true
    collects: 1
    needs: [torchtitan, dotted-options, script-args]
    promise: 0.5
    source: torchtitan tools/utils.py
