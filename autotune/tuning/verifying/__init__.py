"""Measuring a preset again, in a job that may have it already."""
