// Stochastic rounding to 16 bits. torch_forms/rounding.py and gpu/rounding.py draw the same numbers.
#pragma once

#include "simd.h"

template <class Weight> constexpr float LARGEST = 3.4028235e38f;
template <> constexpr float LARGEST<Half> = 65504.0f;
template <> constexpr float LARGEST<BFloat> = 3.3895314e38f;

// Random bits for one row. They depend on nothing else, so any thread gets the same.
INLINE uint32_t row_noise(uint64_t seed, uint64_t row) {
  uint64_t mixed = seed * 0x9e3779b97f4a7c15 + row;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed >> 32;
}

// Each column takes one more step of the golden ratio, which keeps its bits evenly spread.
template <int L> INLINE Vector<uint32_t, L> column_noise(uint32_t of_row, int64_t first_column) {
  constexpr uint32_t GOLDEN = 0x9e3779b9;
  Vector<uint32_t, L> steps;
  for (int lane = 0; lane < L; ++lane) steps[lane] = lane * GOLDEN;
  return steps + (of_row + uint32_t(first_column) * GOLDEN);
}

// Gives one of the two neighbours that `Weight` can hold, with chances that keep the mean.
template <class Weight, int L> INLINE Floats<L> round_at_random(Floats<L> value, Vector<uint32_t, L> noise) {
  using Words = Vector<uint32_t, L>;
  if constexpr (std::is_same_v<Weight, BFloat>) {
    return (Floats<L>)(((Words)value + (noise >> 16)) & 0xffff0000);
  } else {
    // Below the least normal half, the spacing is that of the numbers just above it.
    constexpr float LEAST_NORMAL = 0x1p-14f;
    const Words sign = (Words)value & 0x80000000;
    const Floats<L> size = (Floats<L>)((Words)value ^ sign);
    const Floats<L> lift = size < LEAST_NORMAL ? Floats<L>{} + LEAST_NORMAL : Floats<L>{};
    const Words rounded = ((Words)(size + lift) + (noise >> 19)) & 0xffffe000;
    return (Floats<L>)((Words)((Floats<L>)rounded - lift) | sign);
  }
}
