"""The built-in torch workload. To the tuner it is one more command."""
