"""`bench bisect`: the first commit, or interpreter, at which something got worse."""
