// How rows are asked for before they are needed. The best way differs by CPU; no way changes a result.
#pragma once

#include <algorithm>

#include "offsets.h"

// A row's first `lines` are asked for `ahead` ids early. The others are asked for `near` ids early,
// or with 0 are left to the CPU's own prefetcher.
struct Prefetch {
  int64_t ahead, lines, near;
};

constexpr int64_t NARROW_ROW_BYTES = 256;

// By the row's size: narrow, then wide.
struct Prefetches {
  Prefetch lookup[2], update[2];
};
extern "C" Prefetches prefetches;

// Every CPU's second-level cache holds this much.
constexpr int64_t CACHED_TABLE_BYTES = 128 << 10;
constexpr int64_t MOST_PREFETCHED_BYTES = 16 * CACHE_LINE;

// Takes integers, because the row may belong to an id that has not been validated yet.
INLINE void prefetch_span(uintptr_t from, uintptr_t to) {
  for (from &= -uintptr_t(CACHE_LINE); from < to; from += CACHE_LINE) __builtin_prefetch((const void*)from);
}

// A `Prefetch` applied to one table.
struct Fetcher {
  uintptr_t table = 0;
  int64_t row_bytes = 0, ahead = 0, near = 0, early_bytes = 0, all_bytes = 0;
  int64_t until = 0;  // From this position on, there is no id that far ahead.

  Fetcher() = default;
  Fetcher(const Prefetch (&choices)[2], const void* start, int64_t rows, int64_t bytes, int64_t last_id)
      : table(uintptr_t(start)), row_bytes(bytes), all_bytes(std::min(bytes, MOST_PREFETCHED_BYTES)) {
    const Prefetch& chosen = choices[bytes > NARROW_ROW_BYTES];
    early_bytes = std::min(bytes, (chosen.lines - 1) * CACHE_LINE + 1);
    ahead = chosen.ahead, near = early_bytes < bytes ? std::min(chosen.near, ahead) : 0;
    until = rows * bytes > CACHED_TABLE_BYTES ? last_id - ahead : 0;
  }

  INLINE void early(int64_t id) const {
    uintptr_t row = table + id * uintptr_t(row_bytes);
    __builtin_prefetch((const void*)row);
    prefetch_span(row + CACHE_LINE, row + early_bytes);
  }
  INLINE void late(int64_t id) const {
    uintptr_t row = table + id * uintptr_t(row_bytes);
    prefetch_span(row + early_bytes + CACHE_LINE - 1, row + all_bytes);
  }
  INLINE void operator()(Integers ids, int64_t i) const {
    if (i >= until) return;
    early(ids[i + ahead]);
    if (near) late(ids[i + near]);
  }
};
