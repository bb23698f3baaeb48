"""The name under which a driver of any release preloads the workers' code."""

import pt2bench.processes.serving  # noqa: F401
