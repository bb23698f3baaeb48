// How rows are asked for before they are needed. The best way differs by CPU; no way changes a result.
#pragma once

#include <algorithm>

#include "offsets.h"

// A row's first line is asked for `ahead` ids early. The others are asked for `near` ids early, or
// with 0 are left to the CPU's own prefetcher.
struct Prefetch {
  int64_t ahead, near;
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
INLINE void prefetch(uintptr_t address) { __builtin_prefetch((const void*)address); }

// All but the first line. The count does not depend on where the row starts, so no branch is missed.
INLINE void prefetch_rest(uintptr_t row, int64_t bytes) {
  for (int64_t at = CACHE_LINE; at < bytes; at += CACHE_LINE) prefetch(row + at);
  prefetch(row + bytes - 1);
}

INLINE void prefetch_span(uintptr_t row, int64_t bytes) { prefetch(row), prefetch_rest(row, bytes); }

// A `Prefetch` applied to one table.
struct Fetcher {
  uintptr_t table = 0;
  int64_t row_bytes = 0, ahead = 0, near = 0;
  int64_t until = 0;  // From this position on, there is no id that far ahead.

  Fetcher() = default;
  Fetcher(const Prefetch (&choices)[2], const void* start, int64_t rows, int64_t bytes, int64_t last_id)
      : table(uintptr_t(start)), row_bytes(bytes) {
    const Prefetch& chosen = choices[bytes > NARROW_ROW_BYTES];
    const bool in_one_line = CACHE_LINE % bytes == 0 && table % bytes == 0;
    ahead = chosen.ahead, near = in_one_line ? 0 : std::min(chosen.near, ahead);
    until = rows * bytes > CACHED_TABLE_BYTES ? std::max<int64_t>(last_id - ahead, 0) : 0;
  }

  INLINE void early(int64_t id) const { prefetch(table + id * uintptr_t(row_bytes)); }
  INLINE void late(int64_t id) const {
    prefetch_rest(table + id * uintptr_t(row_bytes), std::min(row_bytes, MOST_PREFETCHED_BYTES));
  }
  INLINE void operator()(Integers ids, int64_t i) const {
    if (i >= until) return;
    early(ids[i + ahead]);
    if (near) late(ids[i + near]);
  }
};
