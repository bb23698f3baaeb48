"""Ways to make a module slower that leave its answer as it was."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Plant = Callable[[nn.Module, int], None]
"""Changes a module. The number says how much."""
NEGLIGIBLE = 1e-30


def _then(module: nn.Module, function: Callable[[Tensor], Tensor]) -> None:
    usual = module.forward

    def forward(self: nn.Module, *arguments: Any, **keywords: Any) -> Tensor:
        return function(usual(*arguments, **keywords))

    _replace_forward(module, forward)


def _replace_forward(module: nn.Module, forward: Callable[..., Tensor]) -> None:
    module.__class__ = type(type(module).__name__, (type(module),), {"forward": forward})


def extra_operator(module: nn.Module, columns: int) -> None:
    def with_a_sort(x: Tensor) -> Tensor:
        return x + NEGLIGIBLE * x[..., :columns].sort().values[..., :1]

    _then(module, with_a_sort)


def wider_shape(module: Any, times: int) -> None:
    module.register_buffer("spare", module.weight.detach().repeat(times, 1))

    def forward(self: Any, x: Tensor) -> Tensor:
        wide = F.linear(x, self.spare)
        return F.linear(x, self.weight, self.bias) + NEGLIGIBLE * wide[..., :1]

    _replace_forward(module, forward)


@torch.library.custom_op("planted::opaque", mutates_args=())
def _opaque(x: Tensor) -> Tensor:
    return x.clone()


_opaque.register_fake(torch.empty_like)
_opaque.register_autograd(lambda _, gradient: gradient)


def lost_fusion(module: nn.Module, times: int) -> None:
    def in_pieces(x: Tensor) -> Tensor:
        for _ in range(times):
            x = _opaque(x * 2) / 2
        return x

    _then(module, in_pieces)


def layout_copy(module: nn.Module, times: int) -> None:
    def there_and_back(x: Tensor) -> Tensor:
        for _ in range(times):
            x = x.mT.contiguous().mT.contiguous()
        return x

    _then(module, there_and_back)


def change_of_dtype(module: nn.Module, _: int) -> None:
    def forward(self: Any, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.double()
        return F.linear(x.double(), self.weight.double(), bias).float()

    _replace_forward(module, forward)


def python_loop(module: nn.Module, count: int) -> None:
    def after_counting(x: Tensor) -> Tensor:
        total = 0
        for number in range(count):
            total += number * number
        return x

    _then(module, after_counting)


def graph_break(module: nn.Module, _: int) -> None:
    def broken(x: Tensor) -> Tensor:
        torch._dynamo.graph_break()
        return x

    _then(module, broken)
