"""How an update turns a row's gradient into new weights."""

from dataclasses import dataclass

from torch import Tensor

OVERFLOW = (
    "the update would put a value that is not finite into the tables, so that value was not "
    "written; the gradient or the learning rate is too large for their dtype, or is NaN"
)


@dataclass(frozen=True)
class Rule:
    """SGD, or row-wise Adagrad if there is a `momentum`. All tensors are on the tables' device."""

    rate: Tensor
    """One float32. At 0, the weights are not written."""
    momentum: Tensor | None = None
    """For each row of all tables, the float32 sum of its mean squared gradients."""
    eps: Tensor | None = None
    """One float32, for Adagrad."""
    seed: Tensor | None = None
    """One int64, to round 16-bit weights stochastically. Without it they round to the nearest."""
    only_finite: bool = False
    """Whether to raise an error in place of writing a value that is not finite."""
