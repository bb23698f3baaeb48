"""Finds the layers that lose the most in a lower precision, by rounding one at a time.

It imitates the rounding in eager code, because building a plan for each layer would take hours.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench import answers, protocol
from pt2bench.scenarios.compile_granularity import work
from pt2bench.scenarios.compile_granularity.case import Case
from pt2bench.scenarios.compile_granularity.examples import examples_in
from pt2bench.scenarios.compile_granularity.qualities import CACHES
from pt2bench.scenarios.compile_granularity.state import State

INT8_STEPS = 127
"""Seven bits, which is all that some int8 operators use."""


def blame_layers(case: Case, request: protocol.BlameLayers, folder: Path) -> protocol.LayersBlamed:
    model = work.model_of(case)
    step = work.step_of(case, model, State(model, case))
    example = next(examples_in(folder))
    errors = {}
    multiplications = {}
    for path in request.layers:
        layer = model.get_submodule(path)
        with _rounding(layer, request.precision) as counts:
            result = step(work.on_device(example.batch))
        errors[path] = _squared_error(step.answer(result)["output"], example.expected)
        multiplications[path] = float(sum(counts))
    return protocol.LayersBlamed(errors, multiplications)


@contextlib.contextmanager
def _rounding(layer: Any, precision: str) -> Iterator[list[int]]:
    """Round the layer's weight and input meanwhile. Yield the multiplications of each call."""
    exact = layer.weight
    # Hugging Face's Conv1D has its outputs in the second dim.
    output_dim = 0 if isinstance(layer, nn.Linear | nn.Conv2d) else 1
    counts: list[int] = []

    def round_input(_: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(_rounded_input(tensor, precision) for tensor in args)

    def count(_: Any, args: Any, output: Tensor) -> None:
        counts.append(output.numel() * exact.numel() // exact.shape[output_dim])

    layer.weight = nn.Parameter(_rounded_weight(exact.detach(), precision, output_dim))
    try:
        with layer.register_forward_pre_hook(round_input), layer.register_forward_hook(count):
            yield counts
    finally:
        layer.weight = exact


def _rounded_weight(weight: Tensor, precision: str, output_dim: int) -> Tensor:
    if precision != "int8":
        return weight.to(getattr(torch, precision)).float()
    others = [dim for dim in range(weight.dim()) if dim != output_dim]
    unit = weight.abs().amax(others, keepdim=True).clamp(min=1e-30) / INT8_STEPS
    return (weight / unit).round() * unit


def _rounded_input(tensor: Tensor, precision: str) -> Tensor:
    if precision != "int8":
        return tensor.to(getattr(torch, precision)).float()
    span = tensor.max().clamp(min=0) - tensor.min().clamp(max=0)
    unit = span.clamp(min=1e-30) / INT8_STEPS
    return (tensor / unit).round() * unit


def _squared_error(output: Any, expected: Any) -> float:
    """Add up the relative errors of the output's parts."""
    got = answers.flatten(output)
    total = 0.0
    for place, want in answers.flatten(expected).items():
        if isinstance(want, Tensor) and want.numel() and not set(place) & set(CACHES):
            exact = want.double().nan_to_num(0, 0, 0)
            error = got[place].double().nan_to_num(0, 0, 0) - exact
            total += float(error.square().sum() / exact.square().sum().clamp(min=1e-30))
    return total
