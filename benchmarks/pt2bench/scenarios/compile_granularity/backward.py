"""The backward pass of a step for which the user has given no loss."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pt2bench import answers
from pt2bench.errors import InputError
from pt2bench.scenarios.compile_granularity.case import Case


class Backward:
    """Runs backward from a loss, or else from a fixed gradient. `source` says which."""

    def __init__(self, case: Case, scale: Callable[[Tensor], Tensor]) -> None:
        self.case = case
        self.scale = scale
        self.prefers_own_loss = bool(case.optimizer or case.autocast)
        self.source = "cross-entropy"
        self.directions: dict[tuple[Any, ...], Tensor] = {}

    def __call__(self, output: Any, batch: Any) -> None:
        if not self.case.model:
            logits = output.flatten(0, 1).to(torch.promote_types(output.dtype, torch.float32))
            # Otherwise a sum, because the gradients of a mean would underflow in float16.
            reduction = "mean" if self.case.optimizer else "sum"
            self.scale(F.cross_entropy(logits, batch[1].flatten(), reduction=reduction)).backward()
            return

        loss = _own_loss(output) if self.prefers_own_loss else None
        if loss is not None:
            self.source = "the model's own"
            self.scale(loss).backward()
            return

        roots = _roots(output)
        if not roots:
            raise InputError(f"no output of {self.case.model} needs a gradient; use --mode infer")
        self.source = "a fixed random gradient"
        torch.autograd.backward(roots, [self.scale(self._direction(root)) for root in roots])

    def _direction(self, output: Tensor) -> Tensor:
        """Return a fixed random gradient. That of a sum would be zero behind a normalisation."""
        key = (output.shape, output.dtype)
        if key not in self.directions:
            drawn = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
            if self.case.optimizer:
                drawn /= drawn.norm()  # Or the weights would soon overflow.
            self.directions[key] = drawn.to(output) if output.dim() else torch.ones_like(output)
        return self.directions[key]


def _roots(output: Any) -> list[Tensor]:
    """Return the dense tensors that backward starts from. A jagged one gives its values."""
    roots: dict[int, Tensor] = {}
    jagged: list[answers.Place] = []
    for place, part, _ in answers.walk(output):
        if not (isinstance(part, Tensor) and part.requires_grad):
            continue
        if part.layout == torch.jagged:
            jagged.append(place)
            roots[id(part)] = part.values()
            continue
        belongs_to_a_jagged_tensor = bool(place) and place[:-1] in jagged
        if not part.is_nested and not belongs_to_a_jagged_tensor:
            roots[id(part)] = part
    return list(roots.values())


def _own_loss(output: Any) -> Tensor | None:
    """Find an item or attribute `loss`, or a scalar that is the output or comes first in it."""
    if isinstance(output, Mapping):
        loss = output.get("loss")
    elif getattr(output, "loss", None) is not None:
        loss = output.loss
    elif isinstance(output, tuple | list) and output:
        loss = output[0]
    else:
        loss = output
    if isinstance(loss, Tensor) and loss.requires_grad and loss.numel() == 1:
        return loss
    return None
