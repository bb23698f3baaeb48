"""What runs inside a worker: the check, the clock, compile counts and memory."""
