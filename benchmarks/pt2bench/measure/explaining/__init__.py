"""Says why one step takes longer, or holds more memory, than another."""
