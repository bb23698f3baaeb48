"""Checked microbenchmarks for PyTorch 2. Importing this package does not import torch."""

from pt2bench.api import run
from pt2bench.errors import InputError, Unsupported
from pt2bench.results.frames import load_results
from pt2bench.scenario import Observed, Scenario, Step, current_device, param

__all__ = [
    "InputError",
    "Observed",
    "Scenario",
    "Step",
    "Unsupported",
    "current_device",
    "load_results",
    "param",
    "run",
]
