"""A classifier with its own loss and optimizer.

bench run --model examples/classifier_steps.py:build \
    --loss examples/classifier_steps.py:loss --optimizer examples/classifier_steps.py:optimizer
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 128
CLASSES = 10


def build() -> tuple[nn.Module, list[Any]]:
    blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(3)]
    model = nn.Sequential(*blocks, nn.Linear(WIDTH, CLASSES))
    # The last item of each input is its target, which goes to the loss and not to the model.
    inputs = [(torch.randn(64, WIDTH), torch.randint(CLASSES, (64,))) for _ in range(2)]
    return model, inputs


def loss(output: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(output, target, label_smoothing=0.1)


def optimizer(model: nn.Module) -> torch.optim.Optimizer:
    matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    biases = [parameter for parameter in model.parameters() if parameter.dim() == 1]
    groups = [{"params": matrices, "weight_decay": 1e-4}, {"params": biases}]
    return torch.optim.SGD(groups, lr=0.01, momentum=0.9)
