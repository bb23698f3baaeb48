// Pooled lookup, and the gradient of its per-sample weights.
#include "pooled.h"

namespace {

constexpr int64_t BYTES_AHEAD = 8192;
constexpr int64_t CACHED_TABLE_BYTES = 128 << 10;

template <class Weight, class Index, bool WEIGHTED> struct TableRows {
  const Weight* weights;
  const Index* ids;
  const float* scales;
  int64_t dim, ahead, prefetch_until;

  INLINE const Weight* row(int64_t i) const { return weights + int64_t(ids[i]) * dim; }
  INLINE float scale(int64_t i) const { return WEIGHTED ? scales[i] : 1.0f; }
  INLINE void prefetch(int64_t i) const {
    int64_t bytes = dim * sizeof(Weight);
    if (i < prefetch_until) prefetch_row(uintptr_t(weights) + uintptr_t(ids[i + ahead]) * bytes, bytes);
  }
};

template <bool WEIGHTED, class Weight, class Index>
void pool_bags(const Lookup& lookup, const Table& table, const Weight* weights, const Index* ids,
               const Index* offsets, int64_t first_bag, int64_t last_bag, float* out) {
  int64_t dim = table.dim, bytes = dim * sizeof(Weight), width = lookup.width;
  int64_t ahead = std::clamp<int64_t>(BYTES_AHEAD / bytes, 4, 48);
  int64_t until = table.rows * bytes > CACHED_TABLE_BYTES ? offsets[lookup.batch] - ahead : 0;
  const TableRows<Weight, Index, WEIGHTED> rows{weights + table.start, ids, lookup.scales, dim, ahead, until};
  bool mean = lookup.mean;
  out += table.column;
  for (int64_t bag = first_bag; bag < last_bag; ++bag) {
    int64_t first = offsets[bag], last = offsets[bag + 1];
    float factor = mean && last > first ? 1.0f / (last - first) : 1.0f;
    prefetch_row(uintptr_t(out) + (bag + 2) * width * sizeof(float), dim * sizeof(float));
    sum_rows(rows, first, last, dim, factor, out + bag * width);
  }
}

// Validates the batch and calls body(table, its offsets, first bag, last bag) on pieces of it.
template <class Index, class Body>
int64_t for_each_piece(const Lookup& lookup, const Index* ids, const Index* offsets, int64_t threads, Body body) {
  int64_t bags = lookup.table_count * lookup.batch;
  if (!offsets_valid(offsets, bags, lookup.id_count)) return BAD_INPUT;
  threads = useful_threads(lookup, threads);
  int64_t size = std::clamp<int64_t>(bags / (8 * threads), 1, 512);
  int64_t per_table = (lookup.batch + size - 1) / size;
  bool valid = true;
#pragma omp parallel for schedule(dynamic) num_threads(threads) reduction(&& : valid)
  for (int64_t piece = 0; piece < lookup.table_count * per_table; ++piece) {
    const Table& table = lookup.tables[piece / per_table];
    const Index* own = offsets + piece / per_table * lookup.batch;
    int64_t first = piece % per_table * size, last = std::min(first + size, lookup.batch);
    valid = valid && ids_valid(ids, own[first], own[last], table.rows);
    if (valid) body(table, own, first, last);
  }
  return valid ? 0 : BAD_INPUT;
}

template <class Weight> float dot(const Weight* row, const float* gradient, int64_t dim) {
  Floats sum{};
  int64_t column = 0;
  for (; column + LANES <= dim; column += LANES) sum += load(row + column) * load(gradient + column);
  if (int64_t rest = dim - column) sum += load_first(row + column, rest) * load_first(gradient + column, rest);
  return sum_lanes(sum);
}

}  // namespace

extern "C" int64_t pooled_lookup(const Lookup& lookup, float* out, int64_t threads) {
  return with_types(lookup, [&](auto* weights, auto* ids, auto* offsets) {
    auto piece = [&](const Table& table, auto* own, int64_t first, int64_t last) {
      if (lookup.scales) pool_bags<true>(lookup, table, weights, ids, own, first, last, out);
      else pool_bags<false>(lookup, table, weights, ids, own, first, last, out);
    };
    return for_each_piece(lookup, ids, offsets, threads, piece);
  });
}

extern "C" int64_t sample_gradient(const Lookup& lookup, const float* gradient, float* out, int64_t threads) {
  return with_types(lookup, [&](auto* weights, auto* ids, auto* offsets) {
    auto piece = [&](const Table& table, auto* own, int64_t first, int64_t last) {
      for (int64_t bag = first; bag < last; ++bag) {
        const float* of_bag = gradient + bag * lookup.width + table.column;
        for (int64_t i = own[bag]; i < own[bag + 1]; ++i)
          out[i] = dot(weights + table.start + ids[i] * table.dim, of_bag, table.dim);
      }
    };
    return for_each_piece(lookup, ids, offsets, threads, piece);
  });
}
