// The exponential, a vector at a time. Scores are kept in units of log2(e), so that it has base 2.
#pragma once

#include "simd.h"

using Lanes = Floats<LANES>;

constexpr float LOG2_E = 1.4426950408889634f;
constexpr float LN_2 = 0.6931471805599453f;
// Smaller powers count as zero, because their products would be subnormal, and those are slow.
constexpr float WIDEST_EXPONENT = 80;

// Each gives `b` if either is NaN, as x86's own instruction does.
INLINE Lanes larger(Lanes a, Lanes b) {
#if defined(HAS_AVX2) && defined(__AVX512F__)
  return _mm512_max_ps(a, b);
#elif defined(HAS_AVX2)
  return _mm256_max_ps(a, b);
#else
  return a > b ? a : b;
#endif
}

INLINE Lanes smaller(Lanes a, Lanes b) {
#if defined(HAS_AVX2) && defined(__AVX512F__)
  return _mm512_min_ps(a, b);
#elif defined(HAS_AVX2)
  return _mm256_min_ps(a, b);
#else
  return a < b ? a : b;
#endif
}

// Returns 2^x to about 2e-7, for x within ±126.
INLINE Lanes power_of_two(Lanes x) {
  // Adding this rounds x, and leaves the biased exponent of the result in the low bits.
  constexpr float ROUNDER = 0x1.8p23f + 127;
  const Lanes with_rounder = x + ROUNDER;
  const Lanes of_whole_part = (Lanes)((Words<LANES>)with_rounder << 23);
  const Lanes fraction = x - (with_rounder - ROUNDER);

  // The polynomial of degree 5 that starts at 1 and has the least relative error on ±0.5.
  constexpr float COEFFICIENTS[] = {
      0.00132647168f, 0.00967151302f, 0.0555073377f, 0.240222421f, 0.693146978f, 1,
  };
  Lanes of_fraction = in_all_lanes(COEFFICIENTS[0]);
#pragma GCC unroll 5
  for (int power = 1; power <= 5; ++power) {
    of_fraction = multiply_add(of_fraction, fraction, in_all_lanes(COEFFICIENTS[power]));
  }
  return of_fraction * of_whole_part;
}

// Returns a softmax's weight, from how far its score is above the one whose weight is 1.
INLINE Lanes softmax_weight(Lanes excess) {
  return excess < -WIDEST_EXPONENT ? Lanes{} : power_of_two(excess);
}

// Returns what silu(x) divides x by, which is 1 + exp(-x).
INLINE Lanes silu_divisor(Lanes score) {
  const Lanes limit = in_all_lanes(WIDEST_EXPONENT);
  return 1 + power_of_two(larger(-limit, smaller(limit, -score)));
}
