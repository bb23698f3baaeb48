// Stochastic rounding to 16 bits.
// torch_forms/rounding.py and gpu/rounding.py draw the same numbers.
#pragma once

#include "simd.h"

template <class Weight>
constexpr float LARGEST = 3.4028235e38f;
template <>
constexpr float LARGEST<Half> = 65504.0f;
template <>
constexpr float LARGEST<BFloat> = 3.3895314e38f;

// Returns random bits for one row. They depend on nothing else, so any thread gets the same.
INLINE uint32_t row_noise(uint64_t seed, uint64_t row) {
  uint64_t mixed = seed * 0x9e3779b97f4a7c15 + row;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed >> 32;
}

// Each column takes one more step of the golden ratio, which keeps its bits evenly spread.
template <int L>
INLINE Words<L> column_noise(uint32_t noise_of_row, int64_t first_column) {
  constexpr uint32_t GOLDEN = 0x9e3779b9;
  Words<L> steps;
  for (int lane = 0; lane < L; ++lane) {
    steps[lane] = lane * GOLDEN;
  }
  return steps + (noise_of_row + uint32_t(first_column) * GOLDEN);
}

// Adds noise to the lowest bits of each float, and then clears those bits.
template <int DROPPED_BITS, int L>
INLINE Floats<L> add_and_cut(Floats<L> value, Words<L> noise) {
  constexpr uint32_t KEPT_BITS = ~uint32_t(0) << DROPPED_BITS;
  const Words<L> bits = (Words<L>)value + (noise >> (32 - DROPPED_BITS));
  return (Floats<L>)(bits & KEPT_BITS);
}

// Returns one of the two neighbours that `Weight` can hold, with chances that keep the mean.
template <class Weight, int L>
INLINE Floats<L> round_at_random(Floats<L> value, Words<L> noise) {
  if constexpr (std::is_same_v<Weight, BFloat>) {
    return add_and_cut</*DROPPED_BITS=*/16, L>(value, noise);
  } else {
    // Below the least normal half, the spacing is that of the numbers just above it.
    constexpr float LEAST_NORMAL = 0x1p-14f;
    const Words<L> sign = (Words<L>)value & 0x80000000;
    const Floats<L> size = (Floats<L>)((Words<L>)value ^ sign);
    const Floats<L> lift = size < LEAST_NORMAL ? Floats<L>{} + LEAST_NORMAL : Floats<L>{};
    const Floats<L> rounded = add_and_cut</*DROPPED_BITS=*/13, L>(size + lift, noise) - lift;
    return (Floats<L>)((Words<L>)rounded | sign);
  }
}
