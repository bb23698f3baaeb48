"""A problem in KernelBench's format, with a candidate in the same file.

bench run examples/swiglu_problem.py
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TOKENS = 128
WIDTH = 256
HIDDEN = 1024


class Model(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.gate(x)) * self.up(x)


class ModelNew(nn.Module):
    """One product in place of two."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        # Layers that are made in the same order as the model's get the same weights.
        gate = nn.Linear(width, hidden, bias=False)
        up = nn.Linear(width, hidden, bias=False)
        self.both = nn.Parameter(torch.cat([gate.weight, up.weight]))

    def forward(self, x: Tensor) -> Tensor:
        gate, up = F.linear(x, self.both).chunk(2, dim=-1)
        return F.silu(gate).mul_(up)


def get_inputs() -> list[Tensor]:
    return [torch.randn(TOKENS, WIDTH)]


def get_init_inputs() -> list[int]:
    return [WIDTH, HIDDEN]
