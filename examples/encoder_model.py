"""A model of your own: `bench run --model examples/encoder_model.py:build --mode train`."""

from typing import Any

import torch
from torch import nn


def build() -> tuple[nn.Module, list[Any]]:
    layer = nn.TransformerEncoderLayer(d_model=128, nhead=4, dim_feedforward=256, batch_first=True)
    model = nn.TransformerEncoder(layer, num_layers=3, enable_nested_tensor=False)
    # Each input is a tuple of arguments, or a dict of keywords.
    return model, [{"src": torch.randn(8, 32, 128)} for _ in range(3)]
