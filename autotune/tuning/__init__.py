"""The search loop, and the shorter `check` and `verify` built on it."""
