"""Flags, spaces and constraints, and what applies on a stack."""
