#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

constexpr int MOST_RADIX_BITS = 11;

inline int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

// A stable sort on the low `bits` bits of key(item). It may swap the two buffers.
template <class Item, class Key> void radix_sort(Item*& items, Item*& spare, int64_t count, int bits, Key key) {
  // Clearing and summing the counters must not cost more than moving the items.
  const int most = std::clamp(bit_width(count) - 1, 4, MOST_RADIX_BITS), passes = (bits + most - 1) / most;
  for (int pass = 0; count && pass < passes; ++pass) {
    const int digit_bits = (bits + passes - 1) / passes, from = pass * digit_bits;
    const uint64_t mask = (1 << digit_bits) - 1;
    const Item* __restrict input = items;
    Item* __restrict output = spare;
    int64_t next[1 << MOST_RADIX_BITS];
    std::fill_n(next, mask + 1, 0);
    for (int64_t i = 0; i < count; ++i) ++next[uint64_t(key(input[i])) >> from & mask];
    if (next[uint64_t(key(input[0])) >> from & mask] == count) continue;
    for (int64_t digit = 0, before = 0; digit <= int64_t(mask); ++digit) before += std::exchange(next[digit], before);
    for (int64_t i = 0; i < count; ++i) output[next[uint64_t(key(input[i])) >> from & mask]++] = input[i];
    std::swap(items, spare);
  }
}
