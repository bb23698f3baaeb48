#pragma once

#include <cstdint>

constexpr int64_t BAD_INPUT = -1;

// Offsets start at 0, never decrease, and end at `total`.
template <class Index> bool offsets_valid(const Index* offsets, int64_t bags, int64_t total) {
  int decreases = 0;
  for (int64_t bag = 0; bag < bags; ++bag) decreases |= offsets[bag + 1] < offsets[bag];
  return !decreases && offsets[0] == 0 && offsets[bags] == total;
}
