"""Quantises a layer with torchao, whose int8 is quick only when it is compiled."""

from typing import Any

import torch

from pt2bench.models.plan_parts.layers import _as_linear


def _in_torchao_int8(layer: Any) -> torch.nn.Module:
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    linear = _as_linear(layer)
    # Otherwise it changes inductor's settings for the whole process.
    quantize_(linear, Int8DynamicActivationInt8WeightConfig(set_inductor_config=False))
    return linear
