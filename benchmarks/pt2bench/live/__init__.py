"""Sends objects from the caller's memory to the workers, so that they run the very same code."""
