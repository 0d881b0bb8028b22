"""Turns the events of a probe into figures and one outcome. Nothing here does I/O or reads a clock."""
