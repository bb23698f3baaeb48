// Jagged to padded and back. Both work on bytes, and write each byte of the result once.
#include <algorithm>
#include <cstring>

#include "offsets.h"

namespace {

constexpr int64_t PARALLEL_BYTES = 1 << 18;

// Calls body(offset in values, offset in padded, bytes in both, the bag's bytes) for each bag.
template <class Body>
int64_t for_each_bag(const int64_t* offsets, int64_t total, int64_t bags, int64_t length, int64_t row_bytes,
                     int64_t threads, Body body) {
  if (!offsets_valid(offsets, bags, total)) return BAD_INPUT;
  if (std::max(total, bags * length) * row_bytes < PARALLEL_BYTES) threads = 1;
#pragma omp parallel for schedule(static) num_threads(threads)
  for (int64_t bag = 0; bag < bags; ++bag) {
    int64_t rows = offsets[bag + 1] - offsets[bag];
    body(offsets[bag] * row_bytes, bag * length * row_bytes, std::min(rows, length) * row_bytes, rows * row_bytes);
  }
  return 0;
}

void fill(char* to, int64_t bytes, const char* element, int64_t element_bytes) {
  std::memcpy(to, element, element_bytes);
  for (int64_t done = element_bytes; done < bytes; done *= 2) std::memcpy(to + done, to, std::min(done, bytes - done));
}

}  // namespace

extern "C" int64_t jagged_to_padded(const char* values, char* padded, const int64_t* offsets, int64_t total,
                                    int64_t bags, int64_t length, int64_t row_bytes, const char* padding,
                                    int64_t element_bytes, int64_t threads) {
  bool zeros = std::count(padding, padding + element_bytes, 0) == element_bytes;
  auto convert = [&](int64_t from, int64_t to, int64_t kept, int64_t) {
    int64_t rest = length * row_bytes - kept;
    if (kept) std::memcpy(padded + to, values + from, kept);
    if (rest && zeros) std::memset(padded + to + kept, 0, rest);
    else if (rest) fill(padded + to + kept, rest, padding, element_bytes);
  };
  return for_each_bag(offsets, total, bags, length, row_bytes, threads, convert);
}

extern "C" int64_t padded_to_jagged(char* values, const char* padded, const int64_t* offsets, int64_t total,
                                    int64_t bags, int64_t length, int64_t row_bytes, int64_t threads) {
  auto convert = [&](int64_t to, int64_t from, int64_t kept, int64_t bytes) {
    if (kept) std::memcpy(values + to, padded + from, kept);
    if (bytes > kept) std::memset(values + to + kept, 0, bytes - kept);
  };
  return for_each_bag(offsets, total, bags, length, row_bytes, threads, convert);
}
