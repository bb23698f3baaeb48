"""Runs a layer in a type of 16 bits."""

import copy
from typing import Any

import torch


def _in_16_bits(layer: Any, dtype: torch.dtype) -> torch.nn.Module:
    """Return a copy that takes and gives float32, so that all else stays exact."""
    layer = copy.deepcopy(layer).to(dtype)
    layer.register_forward_pre_hook(_narrowed)
    layer.register_forward_hook(_widened)
    return layer


def _narrowed(layer: Any, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return tuple(tensor.to(layer.weight.dtype) for tensor in args)


def _widened(layer: Any, args: Any, output: torch.Tensor) -> torch.Tensor:
    return output.float()
