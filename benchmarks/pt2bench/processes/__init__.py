"""Starts, reaches and ends the processes that run steps."""
