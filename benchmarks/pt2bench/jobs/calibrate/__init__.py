"""`bench calibrate`: how far to trust this machine's intervals and alerts."""
