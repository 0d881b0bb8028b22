"""Checks that this machine can run probes, and that autotune's assumptions hold on it."""
