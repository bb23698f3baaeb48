"""asv's `benchmark_dir`. asv imports it from the working tree, and pt2bench from the commit."""
