// What reads the tables: sums, maxima, and the gradient of per-sample weights.
#include <limits>

#include "pooled.h"

namespace {

constexpr int64_t TASKS_PER_THREAD = 8;
constexpr int64_t MOST_BAGS_PER_PIECE = 128;

// Some bags of one feature.
struct Piece {
  const Feature& feature;
  Rows rows;
  Integers offsets;  // From those of its first bag on.
  int64_t first_bag;
  int64_t bags;
};

// What one thread takes of a range of bags.
enum class Task { ONE_FEATURE, ALL_FEATURES };

INLINE Rows rows_of(const Lookup& lookup, const Feature& feature) {
  const char* table = lookup.table(feature);
  const int64_t row_bytes = lookup.row_bytes(feature);
  const int64_t end_of_ids = lookup.offsets_of(feature)[lookup.batch];
  return {
      .table = table,
      .row_bytes = row_bytes,
      .ids = lookup.ids,
      .id_mask = ALL_BITS,
      .padding = lookup.padding,
      .scales = lookup.scales,
      .prefetcher = Prefetcher(prefetches.lookup, table, feature.rows, row_bytes, end_of_ids),
  };
}

// Validates the batch, and calls body(piece) on pieces that cover it.
template <class Body>
int64_t for_each_piece(const Lookup& lookup, int64_t threads, Task kind, Body body) {
  if (!offsets_valid(lookup.offsets, lookup.keys * lookup.batch, lookup.id_count)) {
    return BAD_INPUT;
  }
  threads = useful_threads(lookup, threads);
  const int64_t passes = kind == Task::ALL_FEATURES ? 1 : lookup.feature_count;
  const int64_t features_per_task = lookup.feature_count / passes;
  const int64_t wanted_tasks = threads > 1 ? TASKS_PER_THREAD * threads : 1;
  const int64_t bags_per_task =
      std::clamp<int64_t>(passes * lookup.batch / wanted_tasks, 1, MOST_BAGS_PER_PIECE);
  const int64_t tasks_per_pass = (lookup.batch + bags_per_task - 1) / bags_per_task;
  bool valid = true;
#pragma omp parallel for schedule(dynamic) num_threads(threads) reduction(&& : valid)
  for (int64_t task = 0; task < passes * tasks_per_pass; ++task) {
    const int64_t first_feature = task / tasks_per_pass;
    const int64_t first_bag = task % tasks_per_pass * bags_per_task;
    const int64_t end_bag = std::min(first_bag + bags_per_task, lookup.batch);
    for (int64_t number = first_feature; number < first_feature + features_per_task; ++number) {
      const Feature& feature = lookup.features[number];
      const Integers offsets = lookup.offsets_of(feature);
      valid = valid && ids_valid(lookup.ids, offsets[first_bag], offsets[end_bag], feature.rows);
      if (valid) {
        body(Piece{
            .feature = feature,
            .rows = rows_of(lookup, feature),
            .offsets = offsets.from(first_bag),
            .first_bag = first_bag,
            .bags = end_bag - first_bag,
        });
      }
    }
  }
  return valid ? 0 : BAD_INPUT;
}

// Takes the maximum of the bag at the positions [first, end).
// As in ATen, the first of equal values wins, and a NaN only if it comes first.
template <class Weight>
void take_maximum(const Rows& rows, int64_t first, int64_t end, int64_t dim, float* out,
                  int64_t* chosen) {
  while (first < end && rows.ids[first] == rows.padding) {
    ++first;
  }
  if (first == end) {
    std::fill_n(out, dim, 0);
    if (chosen) {
      std::fill_n(chosen, dim, -1);
    }
    return;
  }
  for_each_vector(0, dim, [&](auto lanes, int64_t column) {
    constexpr int L = decltype(lanes)::value;
    auto values_of = [&](int64_t id) {
      return load<L>((const Weight*)rows.table + id * dim + column);
    };
    Floats<L> best = values_of(rows.ids[first]);
    Ints<L> place_in_bag{};
    for (int64_t i = first; i < end; ++i) {
      if (column == 0) {
        rows.prefetcher.look_ahead(rows.ids, i);
      }
      if (rows.ids[i] == rows.padding) {
        continue;
      }
      const Floats<L> values = values_of(rows.ids[i]);
      place_in_bag = values > best ? Ints<L>{} + int32_t(i - first) : place_in_bag;
      best = values > best ? values : best;
    }
    write(out + column, best);
    if (chosen) {
      for (int lane = 0; lane < L; ++lane) {
        chosen[column + lane] = rows.ids[first + place_in_bag[lane]];
      }
    }
  });
}

template <class Weight>
float dot(const Weight* row, const float* gradient, int64_t dim) {
  Floats<LANES> of_full_vectors{};
  float of_rest = 0;
  for_each_vector(0, dim, [&](auto lanes, int64_t column) {
    constexpr int L = decltype(lanes)::value;
    const Floats<L> products = load<L>(row + column) * load<L>(gradient + column);
    if constexpr (L == LANES) {
      of_full_vectors += products;
    } else {
      of_rest += sum_lanes<float, L>(products);
    }
  });
  return sum_lanes<float, LANES>(of_full_vectors) + of_rest;
}

// Returns where a piece's bag starts in the pooled output, or in its gradient.
INLINE int64_t place_in_pooled(const Lookup& lookup, const Piece& piece, int64_t bag) {
  return (piece.first_bag + bag) * lookup.width + piece.feature.column;
}

}  // namespace

extern "C" int64_t pooled_lookup(const Lookup& lookup, float* out, int64_t threads) {
  return for_each_piece(lookup, threads, Task::ONE_FEATURE, [&](const Piece& piece) {
    const bool ids_exceed_32_bits = lookup.ids.is_int64 && piece.feature.rows > UINT32_MAX;
    const Pooler pooler(lookup.format, piece.feature.dim, piece.rows, ids_exceed_32_bits);
    const Pooler::Bags bags{
        .offsets = piece.offsets,
        .count = piece.bags,
        .mean = bool(piece.feature.mean),
        .out = out + place_in_pooled(lookup, piece, /*bag=*/0),
        .out_stride = lookup.width,
    };
    pooler.pool(piece.rows, bags);
  });
}

// The same for one float32 table. It spares the caller the making of any structure.
extern "C" int64_t one_table_lookup(char* table, int64_t rows, int64_t dim, const void* ids,
                                    int64_t id_count, const void* offsets, int64_t bags,
                                    int64_t is_int64, int64_t mean, float* out, int64_t threads) {
  const Feature feature{.rows = rows, .dim = dim, .mean = mean};
  const Lookup lookup{
      .weights = table,
      .features = &feature,
      .ids = {.data = ids, .is_int64 = is_int64},
      .offsets = {.data = offsets, .is_int64 = is_int64},
      .scales = nullptr,
      .feature_count = 1,
      .keys = 1,
      .batch = bags,
      .id_count = id_count,
      .width = dim,
      .widest = dim,
      .padding = NO_PADDING,
      .format = FLOAT32,
  };
  return pooled_lookup(lookup, out, threads);
}

// `chosen`, if not null, gets the row that each maximum came from, or -1.
extern "C" int64_t max_lookup(const Lookup& lookup, float* out, int64_t* chosen, int64_t threads) {
  if (chosen && lookup.id_count > std::numeric_limits<int32_t>::max()) {
    return BAD_INPUT;
  }
  return for_each_piece(lookup, threads, Task::ONE_FEATURE, [&](const Piece& piece) {
    with_float_type(lookup.format, [&](auto zero) {
      using Weight = decltype(zero);
      for (int64_t bag = 0; bag < piece.bags; ++bag) {
        const int64_t first = piece.offsets[bag];
        const int64_t end = piece.offsets[bag + 1];
        const int64_t place = place_in_pooled(lookup, piece, bag);
        int64_t* chosen_of_bag = chosen ? chosen + place : nullptr;
        take_maximum<Weight>(piece.rows, first, end, piece.feature.dim, out + place, chosen_of_bag);
      }
    });
  });
}

// Adds to `out`, because two features may read one key. So one thread takes all features of a bag.
extern "C" int64_t sample_gradient(const Lookup& lookup, const float* gradient, float* out,
                                   int64_t threads) {
  return for_each_piece(lookup, threads, Task::ALL_FEATURES, [&](const Piece& piece) {
    const Rows& rows = piece.rows;
    const int64_t dim = piece.feature.dim;
    with_float_type(lookup.format, [&](auto zero) {
      using Weight = decltype(zero);
      for (int64_t bag = 0; bag < piece.bags; ++bag) {
        const float* gradient_of_bag = gradient + place_in_pooled(lookup, piece, bag);
        for (int64_t i = piece.offsets[bag]; i < piece.offsets[bag + 1]; ++i) {
          rows.prefetcher.look_ahead(rows.ids, i);
          const int64_t id = rows.ids[i];
          if (id != rows.padding) {
            out[i] += dot((const Weight*)rows.table + id * dim, gradient_of_bag, dim);
          }
        }
      }
    });
  });
}
