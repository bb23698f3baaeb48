// How rows are asked for before they are needed.
// The best way differs by CPU, and no way changes a result.
#pragma once

#include <algorithm>

#include "offsets.h"

struct Prefetch {
  int64_t ahead;  // A row's first cache line is asked for this many ids early.
  int64_t near;   // The same for its other lines. With 0, the CPU's own prefetcher gets them.
};

constexpr int64_t NARROW_ROW_BYTES = 256;
constexpr int64_t TIMED_WIDE_ROW_BYTES = 512;  // In calibrate.cpp.

// Each pair is for narrow rows, and then for wide ones.
struct Prefetches {
  Prefetch lookup[2];
  Prefetch update[2];
};

extern "C" Prefetches prefetches;

// Every CPU's second-level cache holds this much.
constexpr int64_t CACHED_TABLE_BYTES = 128 << 10;
constexpr int64_t MOST_PREFETCHED_BYTES = 16 * CACHE_LINE;

// Takes an integer, because the row may belong to an id that has not been validated yet.
INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch((const void*)address);
}

// The number of lines does not depend on where the row starts, so no branch is mispredicted.
INLINE void prefetch_after_first_line(uintptr_t row, int64_t bytes) {
  for (int64_t byte = CACHE_LINE; byte < bytes; byte += CACHE_LINE) {
    prefetch(row + byte);
  }
  prefetch(row + bytes - 1);
}

INLINE void prefetch_all_lines(uintptr_t row, int64_t bytes) {
  prefetch(row);
  prefetch_after_first_line(row, bytes);
}

// A `Prefetch` applied to one table.
struct Prefetcher {
  uintptr_t table = 0;
  int64_t row_bytes = 0;
  int64_t ahead = 0;
  int64_t near = 0;
  int64_t until = 0;  // From this position on, there is no id that far ahead.

  // Prefetches nothing.
  Prefetcher() = default;

  Prefetcher(const Prefetch (&narrow_and_wide)[2], const void* start, int64_t rows, int64_t bytes,
             int64_t end_of_ids)
      : table(uintptr_t(start)), row_bytes(bytes) {
    const bool is_wide = row_bytes > NARROW_ROW_BYTES;
    const Prefetch& chosen = narrow_and_wide[is_wide];
    const bool row_is_in_one_line = CACHE_LINE % row_bytes == 0 && table % row_bytes == 0;
    const bool table_is_cached = rows * row_bytes <= CACHED_TABLE_BYTES;
    // Wide rows that are shorter than the timed ones are asked for earlier, by as many bytes.
    const int64_t timed_bytes = is_wide ? std::max(TIMED_WIDE_ROW_BYTES, row_bytes) : row_bytes;
    ahead = chosen.ahead * timed_bytes / row_bytes;
    near = row_is_in_one_line ? 0 : std::min(chosen.near * timed_bytes / row_bytes, ahead);
    until = table_is_cached ? 0 : std::max<int64_t>(end_of_ids - ahead, 0);
  }

  INLINE void first_line(int64_t id) const {
    prefetch(table + id * uintptr_t(row_bytes));
  }

  INLINE void other_lines(int64_t id) const {
    const uintptr_t row = table + id * uintptr_t(row_bytes);
    prefetch_after_first_line(row, std::min(row_bytes, MOST_PREFETCHED_BYTES));
  }

  // Asks for the rows that are due when a loop over the ids has reached `position`.
  INLINE void look_ahead(Integers ids, int64_t position) const {
    if (position >= until) {
      return;
    }
    first_line(ids[position + ahead]);
    if (near) {
      other_lines(ids[position + near]);
    }
  }
};
