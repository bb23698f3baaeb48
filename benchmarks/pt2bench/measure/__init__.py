"""Worker processes and the instruments inside them."""
