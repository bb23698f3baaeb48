"""The arguments of one jagged attention, as each back end gets them."""

from typing import NamedTuple

from torch import Tensor


class Attention(NamedTuple):
    """Checked arguments. The last dim of `q`, `k` and `v` is contiguous."""

    q: Tensor
    k: Tensor
    v: Tensor
    offsets: Tensor
    num_targets: Tensor | None
    is_softmax: bool
    causal: bool
    scale: float
    divisor: Tensor
    """One float32, on the device."""
    window: int
    """At most the number of rows, which is as good as none."""


class Gradients(NamedTuple):
    """The gradient that a back end is given, and the three contiguous ones that it fills."""

    out: Tensor
    q: Tensor
    k: Tensor
    v: Tensor
