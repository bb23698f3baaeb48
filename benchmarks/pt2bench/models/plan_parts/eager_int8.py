"""Quantises a layer for torch's own int8 operator, which needs no compiling."""

from typing import Any

import torch

from pt2bench.models.plan_parts.layers import _as_linear


def _in_int8(layer: Any) -> torch.nn.Module:
    linear: Any = _as_linear(layer)
    linear.qconfig = torch.ao.quantization.per_channel_dynamic_qconfig
    return torch.ao.nn.quantized.dynamic.Linear.from_float(linear)
