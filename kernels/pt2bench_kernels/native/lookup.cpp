// What reads the tables: sums, maxima, and the gradient of per-sample weights.
#include <limits>

#include "pooled.h"

namespace {

// Some bags of one feature.
struct Piece {
  const Feature& feature;
  Rows rows;
  Integers offsets;
  int64_t first_bag, bags;
};

// Validates the batch and calls body on pieces of it. With `by_bags`, a bag's features share a thread.
template <class Body> int64_t for_each_piece(const Lookup& lookup, int64_t threads, bool by_bags, Body body) {
  if (!offsets_valid(lookup.offsets, lookup.keys * lookup.batch, lookup.id_count)) return BAD_INPUT;
  threads = useful_threads(lookup, threads);
  const int64_t rounds = by_bags ? 1 : lookup.feature_count, together = lookup.feature_count / rounds;
  const int64_t size = std::clamp<int64_t>(rounds * lookup.batch / (threads > 1 ? 8 * threads : 1), 1, 512);
  const int64_t blocks = (lookup.batch + size - 1) / size;
  bool valid = true;
#pragma omp parallel for schedule(dynamic) num_threads(threads) reduction(&& : valid)
  for (int64_t task = 0; task < rounds * blocks; ++task)
    for (int64_t number = task / blocks; number < task / blocks + together; ++number) {
      const Feature& feature = lookup.features[number];
      const Integers offsets = lookup.offsets_of(feature);
      const int64_t first = task % blocks * size, last = std::min(first + size, lookup.batch);
      valid = valid && ids_valid(lookup.ids, offsets[first], offsets[last], feature.rows);
      const char* table = lookup.table(feature);
      const int64_t bytes = lookup.row_bytes(feature);
      const Fetcher fetch(prefetches.lookup, table, feature.rows, bytes, offsets[lookup.batch]);
      const Rows rows{table, bytes, lookup.ids, -1, lookup.padding, lookup.scales, fetch};
      if (valid) body(Piece{feature, rows, offsets.from(first), first, last - first});
    }
  return valid ? 0 : BAD_INPUT;
}

// As in ATen, the first of equal values wins, and a NaN only if it comes first.
template <class Weight>
void take_maximum(const Rows& rows, int64_t first, int64_t last, int64_t dim, float* out, int64_t* chosen) {
  while (first < last && rows.ids[first] == rows.padding) ++first;
  if (first == last) {
    std::fill_n(out, dim, 0), std::fill_n(chosen, chosen ? dim : 0, -1);
    return;
  }
  for_each_vector(0, dim, [&](auto lanes, int64_t column) {
    constexpr int L = decltype(lanes)::value;
    auto values = [&](int64_t id) { return load<L>((const Weight*)rows.table + id * dim + column); };
    Floats<L> best = values(rows.ids[first]);
    Ints<L> place{};
    for (int64_t i = first; i < last; ++i) {
      if (column == 0) rows.fetch(rows.ids, i);
      if (rows.ids[i] == rows.padding) continue;
      Floats<L> next = values(rows.ids[i]);
      place = next > best ? Ints<L>{} + int32_t(i - first) : place;
      best = next > best ? next : best;
    }
    write(out + column, best);
    for (int lane = 0; chosen && lane < L; ++lane) chosen[column + lane] = rows.ids[first + place[lane]];
  });
}

template <class Weight> float dot(const Weight* row, const float* gradient, int64_t dim) {
  Floats<LANES> wide{};
  float rest = 0;
  for_each_vector(0, dim, [&](auto lanes, int64_t column) {
    constexpr int L = decltype(lanes)::value;
    Floats<L> products = load<L>(row + column) * load<L>(gradient + column);
    if constexpr (L == LANES) wide += products;
    else rest += sum_lanes<float, L>(products);
  });
  return sum_lanes<float, LANES>(wide) + rest;
}

}  // namespace

extern "C" int64_t pooled_lookup(const Lookup& lookup, float* out, int64_t threads) {
  return for_each_piece(lookup, threads, false, [&](const Piece& piece) {
    float* own = out + piece.first_bag * lookup.width + piece.feature.column;
    const Pooler pool(lookup.format, piece.feature.dim, piece.rows, lookup.ids.wide && piece.feature.rows >> 32);
    pool(piece.rows, {piece.offsets, piece.bags, bool(piece.feature.mean), own, lookup.width});
  });
}

// `chosen`, if not null, gets the row that each maximum came from, or -1.
extern "C" int64_t max_lookup(const Lookup& lookup, float* out, int64_t* chosen, int64_t threads) {
  if (chosen && lookup.id_count > std::numeric_limits<int32_t>::max()) return BAD_INPUT;
  return for_each_piece(lookup, threads, false, [&](const Piece& piece) {
    with_weight_type(lookup.format, [&](auto* type) {
      for (int64_t bag = 0; bag < piece.bags; ++bag) {
        int64_t at = (piece.first_bag + bag) * lookup.width + piece.feature.column;
        take_maximum<std::decay_t<decltype(*type)>>(piece.rows, piece.offsets[bag], piece.offsets[bag + 1],
                                                    piece.feature.dim, out + at, chosen ? chosen + at : nullptr);
      }
    });
  });
}

// Adds to `out`, because two features may read one key.
extern "C" int64_t sample_gradient(const Lookup& lookup, const float* gradient, float* out, int64_t threads) {
  return for_each_piece(lookup, threads, true, [&](const Piece& piece) {
    const Rows& rows = piece.rows;
    const int64_t dim = piece.feature.dim;
    with_weight_type(lookup.format, [&](auto* type) {
      for (int64_t bag = 0; bag < piece.bags; ++bag) {
        const float* of_bag = gradient + (piece.first_bag + bag) * lookup.width + piece.feature.column;
        for (int64_t i = piece.offsets[bag]; i < piece.offsets[bag + 1]; ++i) {
          rows.fetch(rows.ids, i);
          if (rows.ids[i] != rows.padding) out[i] += dot(decltype(type)(rows.table) + rows.ids[i] * dim, of_bag, dim);
        }
      }
    });
  });
}
