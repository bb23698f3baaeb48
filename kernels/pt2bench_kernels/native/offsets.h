// Offsets and ids, which are int32 or int64, and what makes them valid.
#pragma once

#include <cstdint>

#include "simd.h"

constexpr int64_t BAD_INPUT = -1;

// An array of either width. The branch is always predicted, and halves the code to compile.
struct Integers {
  const void* data;
  int64_t is_int64;

  INLINE int64_t operator[](int64_t i) const {
    return is_int64 ? ((const int64_t*)data)[i] : ((const int32_t*)data)[i];
  }

  int64_t item_bytes() const {
    return is_int64 ? 8 : 4;
  }

  Integers from(int64_t first) const {
    return {.data = (const char*)data + first * item_bytes(), .is_int64 = is_int64};
  }

  // Calls body with a pointer of the real type, so that a loop in it can use vectors.
  template <class Body>
  bool with_pointer(Body body) const {
    return is_int64 ? body((const int64_t*)data) : body((const int32_t*)data);
  }
};

// Says whether the offsets start at 0, never decrease, and end at `total`.
inline bool offsets_valid(Integers offsets, int64_t bags, int64_t total) {
  return offsets.with_pointer([=](auto* offset) {
    // Negative if any offset or length is. With no branch, the loop can use vectors.
    std::decay_t<decltype(*offset)> signs = 0;
    for (int64_t bag = 0; bag < bags; ++bag) {
      const uint64_t length = uint64_t(offset[bag + 1]) - offset[bag];
      signs |= offset[bag + 1] | length;
    }
    return signs >= 0 && offset[0] == 0 && offset[bags] == total;
  });
}

// Says whether each id at the positions [first, end) is a row of the table.
inline bool ids_valid(Integers ids, int64_t first, int64_t end, int64_t rows) {
  return ids.with_pointer([=](auto* id) {
    int64_t signs = 0;  // Negative if any id is, or if any is beyond the last row.
    for (int64_t i = first; i < end; ++i) {
      const int64_t rows_after = uint64_t(rows - 1) - id[i];
      signs |= id[i] | rows_after;
    }
    return signs >= 0;
  });
}
