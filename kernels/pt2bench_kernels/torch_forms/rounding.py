"""Stochastic rounding to 16 bits, with the random numbers of native/rounding.h."""

import torch
from torch import Tensor

LEAST_NORMAL_HALF = 2.0**-14


def round_at_random(values: Tensor, dtype: torch.dtype, seed: Tensor, rows: Tensor) -> Tensor:
    """Move each float32 to a neighbour that `dtype` can hold, with chances that keep the mean."""
    columns = torch.arange(values.shape[1], device=values.device)
    noise = (_row_noise(seed, rows)[:, None] + columns * 0x9E3779B9) & 0xFFFFFFFF
    if dtype == torch.bfloat16:
        return _add_and_cut(values, noise, dropped_bits=16)
    # Below the least normal half, the spacing is that of the numbers just above it.
    lift = torch.where(values.abs() < LEAST_NORMAL_HALF, LEAST_NORMAL_HALF, 0.0).float()
    rounded = _add_and_cut(values.abs() + lift, noise, dropped_bits=13) - lift
    return rounded.copysign(values)


def _add_and_cut(values: Tensor, noise: Tensor, dropped_bits: int) -> Tensor:
    bits = values.view(torch.int32) + (noise >> (32 - dropped_bits)).int()
    return (bits >> dropped_bits << dropped_bits).view(torch.float32)


def _row_noise(seed: Tensor, rows: Tensor) -> Tensor:
    mixed = seed * _signed(0x9E3779B97F4A7C15) + rows
    mixed = (mixed ^ _shift_in_zeros(mixed, 30)) * _signed(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ _shift_in_zeros(mixed, 27)) * _signed(0x94D049BB133111EB)
    return _shift_in_zeros(mixed, 32)


def _signed(unsigned: int) -> int:
    return unsigned - 2**64


def _shift_in_zeros(values: Tensor, bits: int) -> Tensor:
    return (values >> bits) & (2 ** (64 - bits) - 1)
