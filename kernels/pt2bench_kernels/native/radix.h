// A radix sort, from the lowest digit up.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

constexpr int FEWEST_DIGIT_BITS = 4;
constexpr int MOST_DIGIT_BITS = 11;

inline int bit_width(uint64_t value) {
  return value ? 64 - __builtin_clzll(value) : 0;
}

// Sorts stably on the low `key_bits` bits of key(item). It may swap the two buffers.
template <class Item, class Key>
void radix_sort(Item*& items, Item*& spare, int64_t count, int key_bits, Key key) {
  if (count == 0) {
    return;
  }
  // Clearing and summing the counters must not cost more than moving the items.
  const int most_bits = std::clamp(bit_width(count) - 1, FEWEST_DIGIT_BITS, MOST_DIGIT_BITS);
  const int passes = (key_bits + most_bits - 1) / most_bits;
  for (int pass = 0; pass < passes; ++pass) {
    const int digit_bits = (key_bits + passes - 1) / passes;
    const int shift = pass * digit_bits;
    const int64_t digits = 1 << digit_bits;
    auto digit_of = [=](const Item& item) {
      return (uint64_t(key(item)) >> shift) & (digits - 1);
    };
    const Item* __restrict input = items;
    Item* __restrict output = spare;

    // It holds each digit's count at first, and then the place for its next item.
    int64_t counters[1 << MOST_DIGIT_BITS];
    std::fill_n(counters, digits, 0);
    for (int64_t i = 0; i < count; ++i) {
      ++counters[digit_of(input[i])];
    }
    const bool all_digits_are_equal = counters[digit_of(input[0])] == count;
    if (all_digits_are_equal) {
      continue;
    }
    int64_t items_before = 0;
    for (int64_t digit = 0; digit < digits; ++digit) {
      const int64_t items_with_digit = counters[digit];
      counters[digit] = items_before;
      items_before += items_with_digit;
    }
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t digit = digit_of(input[i]);
      const int64_t place = counters[digit];
      counters[digit] = place + 1;
      output[place] = input[i];
    }
    std::swap(items, spare);
  }
}
