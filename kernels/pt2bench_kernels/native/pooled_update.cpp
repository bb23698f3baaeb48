// The backward pass of pooled lookup, fused with SGD or row-wise Adagrad.
//
// A table's ids are sorted, so each row's gradient is summed in input order by one thread and
// applied once. The result is therefore the same on every run and at every thread count.
#include <cmath>
#include <vector>

#include "pooled.h"

namespace {

constexpr int64_t BYTES_AHEAD = 8192;
constexpr int64_t ENTRIES_PER_PIECE = 1024;
constexpr int MOST_RADIX_BITS = 11;

int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }
int64_t whole_lines(int64_t bytes) { return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE; }

// One table, ready to be applied. An entry is `id << shift | source`, where the source is the
// id's bag or, when there are per-sample weights, its position.
struct Sorted {
  const uint64_t* entries;
  int64_t count;
  int shift;
  const float* gradient;  // [batch, dim]
  const float* scales;
  const uint64_t* bag_of_position;

  INLINE int64_t id(int64_t i) const { return entries[i] >> shift; }
  INLINE int64_t source(int64_t i) const { return entries[i] & ((uint64_t(1) << shift) - 1); }
};

// In rows 16 KiB apart, as in a batch of 32 tables, a table's gradient would share a few cache
// sets and evict itself. A packed copy stays in cache, and takes the mean's division too.
bool packs_gradient(const Lookup& lookup) { return lookup.table_count > 1 || lookup.mean; }

int64_t packed_bytes(const Lookup& lookup) {
  return packs_gradient(lookup) ? whole_lines(lookup.batch * lookup.widest * sizeof(float)) : 0;
}

int64_t slot_count(const Lookup& lookup, int64_t threads) {
  return std::min(useful_threads(lookup, threads), lookup.table_count);
}

// A stable sort on `bits` bits from `shift` up. It may swap the two buffers.
void radix_sort(uint64_t*& entries, uint64_t*& spare, int64_t count, int shift, int bits) {
  if (count < 128) return std::sort(entries, entries + count);
  int passes = (bits + MOST_RADIX_BITS - 1) / MOST_RADIX_BITS;
  for (int pass = 0; pass < passes; ++pass) {
    int digit_bits = (bits + passes - 1) / passes, from = shift + pass * digit_bits;
    uint64_t mask = (1 << digit_bits) - 1;
    const uint64_t* __restrict input = entries;
    uint64_t* __restrict output = spare;
    int64_t next[(1 << MOST_RADIX_BITS) + 1];
    std::fill_n(next, mask + 2, 0);
    for (int64_t i = 0; i < count; ++i) ++next[(input[i] >> from & mask) + 1];
    for (uint64_t digit = 0; digit < mask; ++digit) next[digit + 1] += next[digit];
    for (int64_t i = 0; i < count; ++i) output[next[input[i] >> from & mask]++] = input[i];
    std::swap(entries, spare);
  }
}

template <class Index>
Sorted sort_table(const Lookup& lookup, int64_t number, const Index* ids, const Index* offsets,
                  const float* gradient, char* slot) {
  const Table table = lookup.tables[number];
  const int64_t batch = lookup.batch;
  offsets += number * batch;
  int64_t base = offsets[0], count = offsets[batch] - base;
  bool weighted = lookup.scales;
  int shift = bit_width(weighted ? count : batch);
  auto* entries = (uint64_t*)(slot + packed_bytes(lookup));
  auto* spare = entries + count;
  for (int64_t bag = 0; bag < batch; ++bag)
    for (int64_t i = offsets[bag], last = offsets[bag + 1]; i < last; ++i)
      entries[i - base] = uint64_t(ids[i]) << shift | (weighted ? i - base : bag);
  radix_sort(entries, spare, count, shift, bit_width(table.rows - 1));
  for (int64_t bag = 0; weighted && bag < batch; ++bag)
    std::fill(spare + (offsets[bag] - base), spare + (offsets[bag + 1] - base), bag);
  if (packs_gradient(lookup)) {
    float* __restrict packed = (float*)slot;
    for (int64_t bag = 0; bag < batch; ++bag) {
      const float* from = gradient + bag * lookup.width + table.column;
      prefetch_row(uintptr_t(from) + 8 * lookup.width * sizeof(float), table.dim * sizeof(float));
      float factor = lookup.mean ? 1.0f / std::max<int64_t>(offsets[bag + 1] - offsets[bag], 1) : 1.0f;
      for (int64_t column = 0; column < table.dim; ++column)
        packed[bag * table.dim + column] = factor * from[column];
    }
    gradient = packed;
  }
  return {entries, count, shift, gradient, weighted ? lookup.scales + base : nullptr, spare};
}

template <bool WEIGHTED> struct GradientRows {
  const Sorted& sorted;
  int64_t dim;

  INLINE const float* row(int64_t i) const {
    return sorted.gradient + (WEIGHTED ? sorted.bag_of_position[sorted.source(i)] : sorted.source(i)) * dim;
  }
  INLINE float scale(int64_t i) const { return WEIGHTED ? sorted.scales[sorted.source(i)] : 1.0f; }
  INLINE void prefetch(int64_t) const {}
};

struct Optimizer {
  float* momentum;  // Null for SGD.
  float rate, eps;
};

INLINE float sum_of_squares(const float* values, int64_t dim) {
  Floats sums[4] = {};
  int64_t column = 0;
  for (; column + 4 * LANES <= dim; column += 4 * LANES)
    for (int v = 0; v < 4; ++v) sums[v] += load(values + column + v * LANES) * load(values + column + v * LANES);
  for (; column + LANES <= dim; column += LANES) sums[0] += load(values + column) * load(values + column);
  float total = sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  for (; column < dim; ++column) total += values[column] * values[column];
  return total;
}

template <class Weight> INLINE void subtract(Weight* row, float step, const float* gradient, int64_t dim) {
  int64_t column = 0;
#pragma GCC unroll 4
  for (; column + LANES <= dim; column += LANES)
    store(row + column, load(row + column) - step * load(gradient + column));
  if (int64_t rest = dim - column)
    store_first(row + column, load_first(row + column, rest) - step * load_first(gradient + column, rest), rest);
}

// Updates the rows whose first entry lies in [first, last).
template <bool WEIGHTED, class Weight>
void apply(const Sorted sorted, const Table table, Weight* weights, const Optimizer optimizer,
           int64_t first, int64_t last, float* sum) {
  const int64_t dim = table.dim, bytes = dim * sizeof(Weight);
  const int64_t ahead = std::clamp<int64_t>(BYTES_AHEAD / bytes, 4, 32);
  const GradientRows<WEIGHTED> rows{sorted, dim};
  float* momentum = optimizer.momentum ? optimizer.momentum + table.first_row : nullptr;
  weights += table.start;
  while (first > 0 && first < last && sorted.id(first) == sorted.id(first - 1)) ++first;
  for (int64_t end, fetched = first; first < last; first = end) {
    int64_t id = sorted.id(first);
    for (end = first + 1; end < sorted.count && sorted.id(end) == id;) ++end;
    for (fetched = std::max(fetched, end); fetched < std::min(end + ahead, last); ++fetched) {
      int64_t coming = sorted.id(fetched);
      if (coming == sorted.id(fetched - 1)) continue;
      prefetch_row(uintptr_t(weights + coming * dim), bytes);
      if (momentum) __builtin_prefetch(momentum + coming);
    }
    const float* gradient = rows.row(first);
    float scale = rows.scale(first);
    if (end > first + 1) {
      sum_rows(rows, first, end, dim, 1.0f, sum);
      gradient = sum, scale = 1.0f;
    }
    float step = optimizer.rate * scale;
    if (momentum) {
      momentum[id] += scale * scale * sum_of_squares(gradient, dim) / dim;
      step /= std::sqrt(momentum[id]) + optimizer.eps;
    }
    subtract(weights + id * dim, step, gradient, dim);
  }
}

}  // namespace

// Validates the batch, and gives the bytes of scratch space that `pooled_update` needs.
extern "C" int64_t pooled_update_scratch(const Lookup& lookup, int64_t threads) {
  return with_types(lookup, [&](auto*, auto* ids, auto* offsets) {
    if (!offsets_valid(offsets, lookup.table_count * lookup.batch, lookup.id_count)) return BAD_INPUT;
    int64_t most = 0;
    for (int64_t number = 0; number < lookup.table_count; ++number) {
      int64_t first = offsets[number * lookup.batch], last = offsets[(number + 1) * lookup.batch];
      int64_t rows = lookup.tables[number].rows;
      bool fits_entry = bit_width(rows) + bit_width(std::max(last - first, lookup.batch)) < 64;
      if (!fits_entry || !ids_valid(ids, first, last, rows)) return BAD_INPUT;
      most = std::max(most, last - first);
    }
    return slot_count(lookup, threads) * (packed_bytes(lookup) + whole_lines(2 * most * sizeof(uint64_t)));
  });
}

extern "C" int64_t pooled_update(const Lookup& lookup, float* momentum, const float* gradient, double rate,
                                 double eps, char* scratch, int64_t scratch_bytes, int64_t threads) {
  const Optimizer optimizer{momentum, float(rate), float(eps)};
  const int64_t slots = slot_count(lookup, threads);
  std::vector<Sorted> wave(slots);
  return with_types(lookup, [&](auto* weights, auto* ids, auto* offsets) {
#pragma omp parallel num_threads(useful_threads(lookup, threads))
    {
      std::vector<float> sum(lookup.widest);
      // Each thread sorts one table; then all share the rows, so a big table is no bottleneck.
      // Last tables first: the forward pass left their rows in cache.
      for (int64_t left = lookup.table_count; left > 0; left -= slots) {
        int64_t tables = std::min(slots, left), base = left - tables, pieces = 0;
#pragma omp for schedule(static, 1)
        for (int64_t slot = 0; slot < tables; ++slot)
          wave[slot] = sort_table(lookup, base + slot, ids, offsets, gradient, scratch + scratch_bytes / slots * slot);
        for (int64_t slot = 0; slot < tables; ++slot)
          pieces = std::max(pieces, wave[slot].count / ENTRIES_PER_PIECE + 1);
#pragma omp for schedule(dynamic) collapse(2)
        for (int64_t piece = 0; piece < pieces; ++piece)
          for (int64_t slot = 0; slot < tables; ++slot) {
            const Table& table = lookup.tables[base + slot];
            int64_t first = piece * ENTRIES_PER_PIECE, last = std::min(first + ENTRIES_PER_PIECE, wave[slot].count);
            if (lookup.scales) apply<true>(wave[slot], table, weights, optimizer, first, last, sum.data());
            else apply<false>(wave[slot], table, weights, optimizer, first, last, sum.data());
          }
      }
    }
    return 0;
  });
}
