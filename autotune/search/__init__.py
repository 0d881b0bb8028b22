"""The planner, its Optuna sampler and the statistics. Pure: no I/O."""
