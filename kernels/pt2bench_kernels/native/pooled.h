// What the forward and backward passes of pooled lookup share.
#pragma once

#include <algorithm>
#include <type_traits>

#include "offsets.h"
#include "simd.h"

struct Table {
  int64_t start, rows, dim, column, first_row;
};

struct Lookup {
  void* weights;
  const Table* tables;
  const void* ids;
  const void* offsets;
  const float* scales;  // One for each id, or null.
  int64_t table_count, batch, id_count, width, widest, weight_type, wide_ids, mean;
};

// Below this many elements, waking other threads costs more than it saves.
constexpr int64_t PARALLEL_ELEMENTS = 1 << 16;

inline int64_t useful_threads(const Lookup& lookup, int64_t threads) {
  int64_t elements = lookup.id_count * lookup.widest + lookup.batch * lookup.width;
  return elements < PARALLEL_ELEMENTS ? 1 : threads;
}

// Calls body(weights, ids, offsets) with each pointer in its real type.
template <class Body> int64_t with_types(const Lookup& lookup, Body body) {
  auto with_ids = [&](auto* weights) -> int64_t {
    if (lookup.wide_ids) return body(weights, (const int64_t*)lookup.ids, (const int64_t*)lookup.offsets);
    return body(weights, (const int32_t*)lookup.ids, (const int32_t*)lookup.offsets);
  };
  if (lookup.weight_type == 0) return with_ids((float*)lookup.weights);
  if (lookup.weight_type == 1) return with_ids((Half*)lookup.weights);
  return with_ids((BFloat*)lookup.weights);
}

template <class Index> bool ids_valid(const Index* ids, int64_t first, int64_t last, int64_t rows) {
  int64_t signs = 0;  // Negative if any id is, or if any is beyond the last row.
  for (int64_t i = first; i < last; ++i) signs |= ids[i] | int64_t(uint64_t(rows - 1) - ids[i]);
  return signs >= 0;
}

// The CPU's own prefetcher follows on from there, and asking for more only fills the miss queue.
constexpr int64_t PREFETCHED_BYTES = 3 * CACHE_LINE;

// Takes an integer, because the row may belong to an id that has not been validated yet.
INLINE void prefetch_row(uintptr_t address, int64_t bytes) {
  uintptr_t end = address + std::min(bytes, PREFETCHED_BYTES);
  for (address &= -uintptr_t(CACHE_LINE); address < end; address += CACHE_LINE)
    __builtin_prefetch((const void*)address);
}

// Sums `VECTORS` vectors from `column` on, in registers. See `sum_rows`.
template <int VECTORS, class Rows>
INLINE void sum_tile(const Rows& rows, int64_t first, int64_t last, int64_t column, float factor, float* out) {
  Floats sums[VECTORS];
#pragma GCC unroll 16
  for (int v = 0; v < VECTORS; ++v) sums[v] = Floats{};
  for (int64_t i = first; i < last; ++i) {
    if (column == 0) rows.prefetch(i);
    auto* row = rows.row(i) + column;
    float scale = rows.scale(i);
#pragma GCC unroll 16
    for (int v = 0; v < VECTORS; ++v) sums[v] += scale * load(row + v * LANES);
  }
#pragma GCC unroll 16
  for (int v = 0; v < VECTORS; ++v) store(out + column + v * LANES, factor * sums[v]);
}

// out = factor × Σ rows.scale(i) × rows.row(i) for i in [first, last), added in that order.
template <class Rows>
INLINE void sum_rows(const Rows& rows, int64_t first, int64_t last, int64_t dim, float factor, float* out) {
  if (dim < LANES) {
    for (int64_t column = 0; column < dim; ++column) {
      float sum = 0;
      for (int64_t i = first; i < last; ++i) {
        if (column == 0) rows.prefetch(i);
        sum += rows.scale(i) * scalar(rows.row(i) + column);
      }
      out[column] = factor * sum;
    }
    return;
  }
  int64_t column = 0;
  auto tiles = [&](auto vectors) __attribute__((always_inline)) {
    for (; column + vectors * LANES <= dim; column += vectors * LANES)
      sum_tile<decltype(vectors)::value>(rows, first, last, column, factor, out);
  };
  tiles(std::integral_constant<int, 16>{});
  tiles(std::integral_constant<int, 8>{});
  tiles(std::integral_constant<int, 4>{});
  tiles(std::integral_constant<int, 2>{});
  // The last vector may overlap the one before it, and writes the same sums there.
  for (; column < dim; column += LANES)
    sum_tile<1>(rows, first, last, std::min(column, dim - LANES), factor, out);
}
