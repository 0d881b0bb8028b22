"""The torch.profiler traces that a user already has."""
