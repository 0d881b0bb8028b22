"""Batch scripts and manifests that run a search on a cluster."""
