"""Runs of objects from the caller's memory: `compare`, and `run` or `tune` of a live model."""
