"""Stochastic rounding to 16 bits, with the random numbers of native/rounding.h."""

import triton
import triton.language as tl

LEAST_NORMAL_HALF = tl.constexpr(2.0**-14)


@triton.jit
def round_at_random(
    values: tl.tensor, DTYPE: tl.constexpr, seed: tl.tensor, rows: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    """Move each float32 to a neighbour that DTYPE can hold, with chances that keep the mean."""
    noise = _row_noise(seed, rows) + columns.to(tl.uint32) * 0x9E3779B9
    if tl.bfloat16 == DTYPE:
        rounded = _add_and_cut(values, noise, DROPPED_BITS=16)
    else:
        # Below the least normal half, the spacing is that of the numbers just above it.
        lift = tl.where(tl.abs(values) < LEAST_NORMAL_HALF, LEAST_NORMAL_HALF, 0.0)
        size = _add_and_cut(tl.abs(values) + lift, noise, DROPPED_BITS=13) - lift
        rounded = tl.where(values < 0, -size, size)
    return rounded


@triton.jit
def _add_and_cut(values: tl.tensor, noise: tl.tensor, DROPPED_BITS: tl.constexpr) -> tl.tensor:
    bits = values.to(tl.uint32, bitcast=True) + (noise >> (32 - DROPPED_BITS))
    return (bits >> DROPPED_BITS << DROPPED_BITS).to(tl.float32, bitcast=True)


@triton.jit
def _row_noise(seed: tl.tensor, rows: tl.tensor) -> tl.tensor:
    mixed = seed.to(tl.uint64) * 0x9E3779B97F4A7C15 + rows.to(tl.uint64)
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    return (mixed >> 32).to(tl.uint32)
