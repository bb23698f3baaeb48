"""Replaces layers by others of a lower precision."""

from collections.abc import Callable
from typing import Any

import torch


def _replace(model: torch.nn.Module, names: list[str], convert: Callable[[Any], Any]) -> None:
    """Replace whole layers, so that a weight which is tied to one stays exact elsewhere."""
    for name in names:
        model.set_submodule(name, convert(model.get_submodule(name)))


def _as_linear(layer: Any) -> torch.nn.Linear:
    """Return a new Linear on the same weights. Hugging Face's Conv1D holds them transposed."""
    weight = layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.T
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.weight = torch.nn.Parameter(weight.detach().contiguous(), requires_grad=False)
    linear.bias = layer.bias
    return linear.eval()
