"""Checked microbenchmarks for PyTorch 2. Importing this package does not import torch."""

from pt2bench.ab_api import ab
from pt2bench.api import compare, load_results, run, tune
from pt2bench.errors import InputError, Unsupported
from pt2bench.metrics import Metric
from pt2bench.registry import built_in
from pt2bench.scenario import Observed, Scenario, Step, current_device, param

__all__ = [
    "InputError",
    "Metric",
    "Observed",
    "Scenario",
    "Step",
    "Unsupported",
    "ab",
    "built_in",
    "compare",
    "current_device",
    "load_results",
    "param",
    "run",
    "tune",
]
