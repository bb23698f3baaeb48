// Jagged to padded and back. All work on bytes, and write each byte of the result once.
#include <algorithm>
#include <cstring>

#include "prefetch.h"

namespace {

constexpr int64_t PARALLEL_BYTES = 1 << 18;
constexpr int64_t BYTES_AHEAD = 1024;

using Bytes = Vector<char, VECTOR_BYTES>;

// Writes `bytes` bytes from `source(offset)`, a pointer. No call, because most bags are short.
template <int WIDTH = VECTOR_BYTES, class Source> INLINE void put(char* to, int64_t bytes, Source source) {
  using Part = Vector<char, WIDTH>;
  if (bytes >= WIDTH) {
    for (int64_t at = 0; WIDTH == VECTOR_BYTES && at + WIDTH < bytes; at += WIDTH) {
      __builtin_prefetch(to + at + BYTES_AHEAD, 1), __builtin_prefetch(source(at + BYTES_AHEAD));
      write(to + at, read<Part>(source(at)));
    }
    if (WIDTH < VECTOR_BYTES) write(to, read<Part>(source(0)));
    write(to + bytes - WIDTH, read<Part>(source(bytes - WIDTH)));
  } else {
#if defined(HAS_AVX2) && defined(__AVX512BW__)
    const uint64_t mask = (uint64_t(1) << bytes) - 1;
    _mm512_mask_storeu_epi8(to, mask, _mm512_maskz_loadu_epi8(mask, source(0)));
#else
    if constexpr (WIDTH > 1) put<WIDTH / 2>(to, bytes, source);
#endif
  }
}

INLINE void copy(char* to, const char* from, int64_t bytes) { put(to, bytes, [=](int64_t at) { return from + at; }); }
INLINE void fill(char* to, int64_t bytes, const Bytes& pattern) { put(to, bytes, [&](int64_t) { return &pattern; }); }

// Calls body(the bag's first row, its rows, its place in padded, the rows that fit there) for each bag.
template <class Body>
int64_t for_each_bag(Integers offsets, int64_t total, int64_t bags, int64_t length, int64_t row_bytes,
                     int64_t threads, Body body) {
  if (!offsets_valid(offsets, bags, total)) return BAD_INPUT;
  if (std::max(total, bags * length) * row_bytes < PARALLEL_BYTES) threads = 1;
#pragma omp parallel for schedule(static) num_threads(threads) firstprivate(body, offsets, length, row_bytes)
  for (int64_t bag = 0; bag < bags; ++bag) {
    const int64_t first = offsets[bag], rows = offsets[bag + 1] - first;
    body(first, rows, bag * length * row_bytes, std::min(rows, length));
  }
  return 0;
}

}  // namespace

extern "C" int64_t jagged_to_padded(const char* values, char* padded, const void* offsets, int64_t wide, int64_t total,
                                    int64_t bags, int64_t length, int64_t row_bytes, const char* padding,
                                    int64_t element_bytes, int64_t threads) {
  Bytes pattern;
  for (int at = 0; at < VECTOR_BYTES; ++at) pattern[at] = padding[at % element_bytes];
  auto convert = [=](int64_t first, int64_t, int64_t at, int64_t kept) {
    copy(padded + at, values + first * row_bytes, kept * row_bytes);
    fill(padded + at + kept * row_bytes, (length - kept) * row_bytes, pattern);
  };
  return for_each_bag({offsets, wide}, total, bags, length, row_bytes, threads, convert);
}

extern "C" int64_t padded_to_jagged(char* values, const char* padded, const void* offsets, int64_t wide, int64_t total,
                                    int64_t bags, int64_t length, int64_t row_bytes, int64_t threads) {
  const int64_t block = length * row_bytes, ahead = block * (1 + BYTES_AHEAD / std::max<int64_t>(block, 1));
  auto convert = [=](int64_t first, int64_t rows, int64_t at, int64_t kept) {
    __builtin_prefetch(padded + at + ahead);
    copy(values + first * row_bytes, padded + at, kept * row_bytes);
    if (rows > kept) fill(values + (first + kept) * row_bytes, (rows - kept) * row_bytes, Bytes{});
  };
  return for_each_bag({offsets, wide}, total, bags, length, row_bytes, threads, convert);
}

extern "C" int64_t padded_lookup(const char* table, char* padded, const void* offsets, int64_t wide, int64_t total,
                                 int64_t bags, int64_t length, int64_t row_bytes, const void* indices,
                                 int64_t wide_ids, int64_t table_rows, int64_t threads) {
  const Integers ids{indices, wide_ids};
  if (!ids_valid(ids, 0, total, table_rows)) return BAD_INPUT;
  const Fetcher fetch(prefetches.update, table, table_rows, row_bytes, total);
  auto convert = [=](int64_t first, int64_t, int64_t at, int64_t kept) {
    fill(padded + at + kept * row_bytes, (length - kept) * row_bytes, Bytes{});
    for (int64_t i = first; i < first + kept; ++i, at += row_bytes) {
      fetch(ids, i);
      if (row_bytes == 4) write(padded + at, read<int32_t>(table + ids[i] * 4));
      else std::memcpy(padded + at, table + ids[i] * row_bytes, row_bytes);
    }
  };
  return for_each_bag({offsets, wide}, total, bags, length, row_bytes, threads, convert);
}
