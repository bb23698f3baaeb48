"""Statistics and comparisons."""
