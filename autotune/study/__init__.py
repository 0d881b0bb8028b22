"""Optuna storage and the study folder."""
