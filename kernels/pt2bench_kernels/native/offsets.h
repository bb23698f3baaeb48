// Offsets and ids, which are int32 or int64, and what makes them valid.
#pragma once

#include <cstdint>

#include "simd.h"

constexpr int64_t BAD_INPUT = -1;

// The branch is always predicted, and halves the code to compile.
struct Integers {
  const void* data;
  int64_t wide;

  INLINE int64_t operator[](int64_t i) const { return wide ? ((const int64_t*)data)[i] : ((const int32_t*)data)[i]; }
  Integers from(int64_t i) const { return {(const char*)data + i * (wide ? 8 : 4), wide}; }
  template <class Body> bool typed(Body body) const {
    return wide ? body((const int64_t*)data) : body((const int32_t*)data);
  }
};

// Offsets start at 0, never decrease, and end at `total`.
inline bool offsets_valid(Integers offsets, int64_t bags, int64_t total) {
  return offsets.typed([=](auto* at) {
    std::decay_t<decltype(*at)> signs = 0;
    for (int64_t bag = 0; bag < bags; ++bag) signs |= at[bag + 1] | (uint64_t(at[bag + 1]) - at[bag]);
    return signs >= 0 && at[0] == 0 && at[bags] == total;
  });
}

inline bool ids_valid(Integers ids, int64_t first, int64_t last, int64_t rows) {
  return ids.typed([=](auto* id) {
    int64_t signs = 0;  // Negative if any id is, or if any is beyond the last row.
    for (int64_t i = first; i < last; ++i) signs |= id[i] | int64_t(uint64_t(rows - 1) - id[i]);
    return signs >= 0;
  });
}
