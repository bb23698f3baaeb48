"""Measures of a tensor's size, and of its difference from another."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pt2bench.answers import is_inexact

AT_ONCE = 1 << 17
"""Elements to work on at a time, so that temporaries stay in the CPU's cache."""


def is_16_bit(x: Tensor) -> bool:
    return x.dtype in (torch.bfloat16, torch.float16)


def widened(x: Tensor) -> Tensor:
    """Return the tensor flat, and in a type in which differences are exact enough."""
    is_narrow = x.element_size() < 4 or x.dtype == torch.complex32
    if is_inexact(x) and is_narrow:
        return x.flatten().float()
    return x.flatten()


def magnitudes(x: Tensor) -> Tensor:
    """Return each element's absolute value, with 0 for a NaN or an infinity."""
    values = widened(x) if is_inexact(x) else x.flatten().float()
    return values.abs().nan_to_num(nan=0, posinf=0)


def sum_of_squares(x: Tensor) -> float:
    squares = 0.0
    for part in x.flatten().split(AT_ONCE):
        wide = part.double()
        squares += float(wide @ wide)
    return squares


def root_mean_square(x: Tensor) -> float:
    return math.sqrt(sum_of_squares(x) / max(len(x), 1))


def positions_above(values: Tensor, limit: float) -> Tensor:
    """Return where a flat tensor exceeds a limit. numpy does that several times faster."""
    limit = min(limit, torch.finfo(values.dtype).max)  # An infinity exceeds any limit.
    return torch.from_numpy(np.flatnonzero(values.numpy() > limit))


def distance(got: Tensor, expected: Tensor) -> Tensor:
    """Return each element's error.

    Unequal integers are 1 apart. A NaN is infinitely far from everything but another NaN.
    """
    got = widened(got)
    expected = widened(expected)
    if not is_inexact(expected):
        return (got != expected).float()
    error = (got - expected).abs()
    if error.numel() and not error.max().isfinite():
        equal = (got == expected) | (got.isnan() & expected.isnan())
        error = error.nan_to_num(nan=torch.inf, posinf=torch.inf).masked_fill(equal, 0)
    return error


def parts(got: Tensor, expected: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Return two tensors of one shape flat, and a part at a time."""
    return zip(got.flatten().split(AT_ONCE), expected.flatten().split(AT_ONCE), strict=True)


def gain_of(got: Tensor, expected: Tensor) -> float:
    """Return the share by which a tensor is too large as a whole. Random errors cancel in it."""
    got = widened(got)
    expected = widened(expected)
    away_from_zero = (got - expected) * expected.sign()
    excess = away_from_zero.nan_to_num(nan=0, posinf=0, neginf=0).sum(dtype=torch.float64)
    size = expected.abs().nan_to_num(nan=0, posinf=0).sum(dtype=torch.float64)
    return float(excess / size) if size else 0.0
