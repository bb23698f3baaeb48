// SGD and row-wise Adagrad, straight from the gradient of the pooled output.
//
// A table's ids are sorted, so each row's gradient is summed in input order by one thread and
// applied once. The result is therefore the same on every run and at every thread count.
#include <cmath>
#include <vector>

#include "pooled.h"
#include "radix.h"
#include "rounding.h"

namespace {

constexpr int64_t ENTRIES_PER_PIECE = 1024;
constexpr int64_t GRADIENT_ROWS_AHEAD = 8;
constexpr int64_t ROWS_IN_A_BURST = 16;

int64_t whole_lines(int64_t bytes) {
  return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

// Returns the bits that the numbers from 0 to `count - 1` need.
int bits_to_number(int64_t count) {
  return bit_width(std::max<int64_t>(count - 1, 0));
}

struct WeightedBag {
  int32_t bag;
  float scale;
};

// The features of one table, whose bags are numbered on from one feature to the next.
//
// Each id makes an entry, `id << bag_bits | bag`. With per-sample weights, the position stands in
// for the bag until the entries are sorted.
//
// Its scratch space holds the entries, a spare buffer to sort them, and any `WeightedBag`s. After
// the sort, the sorted scales or else the packed gradient take the spare buffer's place.
struct Table {
  const Feature* features;
  int64_t feature_count;
  int64_t entry_count = 0;
  int bag_bits;
  int id_bits;
  bool packs_gradient;
  int64_t buffer_bytes;  // Of all the entries.
  int64_t bytes_before_gradient;
  int64_t scratch_bytes;

  Table(const Lookup& lookup, const Feature* first, int64_t count)
      : features(first), feature_count(count) {
    for (int64_t number = 0; number < feature_count; ++number) {
      const Integers offsets = lookup.offsets_of(features[number]);
      entry_count += offsets[lookup.batch] - offsets[0];
    }
    const int64_t bags = feature_count * lookup.batch;
    bag_bits = bits_to_number(lookup.scales ? std::max(entry_count, bags) : bags);
    id_bits = bits_to_number(first->rows);
    buffer_bytes = whole_lines(entry_count * (has_int64_entries() ? 8 : 4));
    // In rows 16 KiB apart, as in a batch of 32 tables, a table's gradient would share a few cache
    // sets and evict itself. A packed copy stays in cache, and takes the mean's division too.
    packs_gradient = lookup.width > first->dim || first->mean;
    bytes_before_gradient = buffer_bytes;
    if (lookup.scales) {
      bytes_before_gradient += buffer_bytes + whole_lines(entry_count * sizeof(WeightedBag));
    }
    const int64_t gradient_bytes =
        packs_gradient ? whole_lines(bags * first->dim * sizeof(float)) : 0;
    scratch_bytes = std::max(2 * buffer_bytes, bytes_before_gradient + gradient_bytes);
  }

  bool has_int64_entries() const {
    return bag_bits + id_bits > 31;
  }
};

bool share_a_table(const Feature& one, const Feature& other) {
  return one.first_row == other.first_row && one.rows == other.rows;
}

std::vector<Table> trained_tables(const Lookup& lookup) {
  std::vector<Table> tables;
  int64_t first = 0;
  while (first < lookup.feature_count) {
    const Feature& feature = lookup.features[first];
    int64_t end = first + 1;
    while (end < lookup.feature_count && share_a_table(feature, lookup.features[end])) {
      ++end;
    }
    if (feature.trains && feature.rows) {
      tables.emplace_back(lookup, &feature, end - first);
    }
    first = end;
  }
  return tables;
}

// Leaves the sorted entries at the start of `scratch`, and any scales after them in their order.
template <class Entry>
void sort_entries(const Lookup& lookup, const Table& table, char* scratch) {
  Entry* const sorted = (Entry*)scratch;
  Entry* entries = sorted;
  Entry* spare = (Entry*)(scratch + table.buffer_bytes);
  auto* weighted_bags = (WeightedBag*)(scratch + 2 * table.buffer_bytes);
  const int bag_bits = table.bag_bits;
  const float* scales = lookup.scales;
  const Integers ids = lookup.ids;

  int64_t position = 0;
  int64_t bag_of_table = 0;
  for (int64_t number = 0; number < table.feature_count; ++number) {
    const Integers offsets = lookup.offsets_of(table.features[number]);
    int64_t i = offsets[0];
    for (int64_t bag = 0; bag < lookup.batch; ++bag) {
      const int64_t end = offsets[bag + 1];
      for (; i < end; ++i) {
        const int64_t low_bits = scales ? position : bag_of_table;
        entries[position] = (ids[i] << bag_bits) | low_bits;
        if (scales) {
          weighted_bags[position] = {.bag = int32_t(bag_of_table), .scale = scales[i]};
        }
        ++position;
      }
      ++bag_of_table;
    }
  }

  auto id_of = [=](Entry entry) {
    return entry >> bag_bits;
  };
  radix_sort(entries, spare, table.entry_count, table.id_bits, id_of);
  if (entries != sorted) {
    std::copy_n(entries, table.entry_count, sorted);
  }

  if (scales) {
    const Entry bag_mask = (uint64_t(1) << bag_bits) - 1;
    for (int64_t i = 0; i < table.entry_count; ++i) {
      const WeightedBag source = weighted_bags[sorted[i] & bag_mask];
      sorted[i] = (sorted[i] & ~bag_mask) | source.bag;
      write(scratch + table.buffer_bytes + i * sizeof(float), source.scale);
    }
  }
}

void pack_gradient(const Lookup& lookup, const Table& table, const float* gradient,
                   float* __restrict packed) {
  const int64_t dim = table.features->dim;
  for (int64_t number = 0; number < table.feature_count; ++number) {
    const Feature& feature = table.features[number];
    const Integers offsets = lookup.offsets_of(feature);
    for (int64_t bag = 0; bag < lookup.batch; ++bag) {
      const float* from = gradient + bag * lookup.width + feature.column;
      const uintptr_t coming = uintptr_t(from) + GRADIENT_ROWS_AHEAD * lookup.width * sizeof(float);
      prefetch_all_lines(coming, std::min<int64_t>(dim * sizeof(float), 2 * CACHE_LINE));
      float factor = 1.0f;
      if (feature.mean) {
        factor = 1.0f / std::max<int64_t>(offsets[bag + 1] - offsets[bag], 1);
      }
      for_each_vector(0, dim, [&](auto lanes, int64_t column) {
        write(packed + column, factor * load<lanes>(from + column));
      });
      packed += dim;
    }
  }
}

// Returns the gradient's rows, in the order of the ids that they are for.
Rows sorted_gradient(const Lookup& lookup, const Table& table, const float* gradient,
                     char* scratch) {
  if (table.has_int64_entries()) {
    sort_entries<int64_t>(lookup, table, scratch);
  } else {
    sort_entries<int32_t>(lookup, table, scratch);
  }
  auto* packed = (float*)(scratch + table.bytes_before_gradient);
  if (table.packs_gradient) {
    pack_gradient(lookup, table, gradient, packed);
  }
  return {
      .table = (const char*)(table.packs_gradient ? packed : gradient),
      .row_bytes = table.features->dim * int64_t(sizeof(float)),
      .ids = {.data = scratch, .is_int64 = table.has_int64_entries()},
      .id_mask = (int64_t(1) << table.bag_bits) - 1,
      .padding = NO_PADDING,
      .scales = lookup.scales ? (const float*)(scratch + table.buffer_bytes) : nullptr,
      .prefetcher = Prefetcher(),
  };
}

INLINE float sum_of_squares(const float* values, int64_t dim) {
  // Two sums, so that the additions need not wait for each other.
  Floats<LANES> even{};
  Floats<LANES> odd{};
  int64_t column = 0;
  for (; column + 2 * LANES <= dim; column += 2 * LANES) {
    even += load<LANES>(values + column) * load<LANES>(values + column);
    odd += load<LANES>(values + column + LANES) * load<LANES>(values + column + LANES);
  }
  float total = sum_lanes<float, LANES>(even + odd);
  for_each_vector(column, dim, [&](auto lanes, int64_t later_column) {
    const Floats<lanes> part = load<lanes>(values + later_column);
    total += sum_lanes<float, lanes>(part * part);
  });
  return total;
}

// Subtracts `step * change` from a row. With ONLY_FINITE, a value that would not be finite stays
// as it was, and lanes of the result are set.
template <class Weight, bool ONLY_FINITE>
INLINE Ints<LANES> move_row(Weight* row, const float* change, int64_t dim, float step,
                            const int64_t* seed, int64_t row_number) {
  constexpr bool IS_16_BIT = sizeof(Weight) == 2;
  const uint32_t noise = IS_16_BIT && seed ? row_noise(*seed, row_number) : 0;
  Ints<LANES> refused{};
  int32_t refused_in_tail = 0;  // Apart, so that `refused` can stay in a register.
  for_each_vector(0, dim, [&](auto lanes, int64_t column) __attribute__((always_inline)) {
    const Floats<lanes> old = load<lanes>(row + column);
    Floats<lanes> moved = old - step * load<lanes>(change + column);
    if constexpr (ONLY_FINITE) {
      const Ints<lanes> size = (Ints<lanes>)moved & 0x7fffffff;
      // As integers, a NaN's bits are larger than any number's.
      const Ints<lanes> too_large = size > (Ints<lanes>)(Floats<lanes>{} + LARGEST<Weight>);
      moved = too_large < 0 ? old : moved;
      if constexpr (lanes == LANES) {
        refused |= too_large;
      } else {
        refused_in_tail |= sum_lanes<int32_t, lanes>(too_large);
      }
    }
    if constexpr (IS_16_BIT) {
      if (seed) {
        moved = round_at_random<Weight, lanes>(moved, column_noise<lanes>(noise, column));
      }
    }
    store<lanes>(row + column, moved);
  });
  return refused | refused_in_tail;
}

// Updates the rows whose first entry lies in [first, end). Returns whether any value was refused.
// `row_sum` is room for one row.
template <class Weight>
bool update_rows(const Lookup& lookup, const Table& table, const Rows& gradient, const Rule rule,
                 int64_t first, int64_t end, float* row_sum) {
  const Feature feature = *table.features;
  const int64_t dim = feature.dim;
  const int64_t entry_count = table.entry_count;
  const int64_t padding = lookup.padding;
  auto* weights = (Weight*)lookup.table(feature);
  float* momentum = rule.momentum ? rule.momentum + feature.first_row : nullptr;
  const float rate = *rule.rate;
  const float eps = momentum ? *rule.eps : 0;
  Ints<LANES> refused{};
  const Prefetcher prefetcher(prefetches.update, weights, feature.rows, dim * sizeof(Weight),
                              entry_count);
  const Pooler pooler(FLOAT32, dim, gradient);
  const Integers entries = gradient.ids;
  const int bag_bits = table.bag_bits;
  auto id_at = [=](int64_t i) {
    return entries[i] >> bag_bits;
  };

  // A run is the entries of one id. One that began in an earlier piece belongs to that piece.
  while (first > 0 && first < end && id_at(first) == id_at(first - 1)) {
    ++first;
  }
  int64_t run_ids[ENTRIES_PER_PIECE + 1];
  int64_t run_starts[ENTRIES_PER_PIECE + 2];
  int64_t runs = 0;
  int64_t previous_id = -1;
  int64_t entry = first;
  for (; entry < end; ++entry) {
    // Each entry is written as a new run, and counted only if it is one. That spares a branch.
    const int64_t id = id_at(entry);
    run_ids[runs] = id;
    run_starts[runs] = entry;
    runs += id != previous_id;
    previous_id = id;
  }
  while (runs && entry < entry_count && id_at(entry) == run_ids[runs - 1]) {
    ++entry;
  }
  run_starts[runs] = entry;

  // Each row is asked for once, however long its run is.
  const int64_t prefetched_runs = prefetcher.until > 0 && rate != 0 ? runs : 0;
  auto prefetch_start_of = [&](int64_t run) __attribute__((always_inline)) {
    if (run >= prefetched_runs) {
      return;
    }
    prefetcher.first_line(run_ids[run]);
    if (momentum) {
      __builtin_prefetch(momentum + run_ids[run]);
    }
  };
  for (int64_t run = 0; run < prefetcher.ahead; ++run) {
    prefetch_start_of(run);
  }

  for (int64_t run = 0; run < runs; ++run) {
    // A prefetch holds up what follows until its page is found. In a burst, the searches overlap.
    if (run % ROWS_IN_A_BURST == 0) {
      for (int64_t later = 0; later < ROWS_IN_A_BURST; ++later) {
        prefetch_start_of(run + prefetcher.ahead + later);
      }
    }
    if (prefetcher.near && run + prefetcher.near < prefetched_runs) {
      prefetcher.other_lines(run_ids[run + prefetcher.near]);
    }
    const int64_t id = run_ids[run];
    const int64_t start = run_starts[run];
    if (id == padding) {
      continue;
    }
    // The row's gradient is `scale * change`. A run of one entry needs no sum and no copy.
    const int64_t bag = gradient.ids[start] & gradient.id_mask;
    const float* change = (const float*)gradient.table + bag * dim;
    float scale = gradient.scales ? gradient.scales[start] : 1.0f;
    if (run_starts[run + 1] > start + 1) {
      const Pooler::Bags run_as_bag{
          .offsets = {.data = run_starts + run, .is_int64 = true},
          .count = 1,
          .mean = false,
          .out = row_sum,
          .out_stride = 0,
      };
      pooler.pool(gradient, run_as_bag);
      change = row_sum;
      scale = 1.0f;
    }
    float step = rate * scale;
    if (momentum) {
      const float squares = momentum[id] + scale * scale * sum_of_squares(change, dim) / dim;
      if (rule.only_finite && !std::isfinite(squares)) {
        refused |= -1;
        continue;
      }
      momentum[id] = squares;
      step /= std::sqrt(squares) + eps;
    }
    if (rate == 0) {
      continue;
    }
    Weight* row = weights + id * dim;
    const int64_t row_number = feature.first_row + id;
    if (rule.only_finite) {
      refused |= move_row<Weight, true>(row, change, dim, step, rule.seed, row_number);
    } else {
      move_row<Weight, false>(row, change, dim, step, rule.seed, row_number);
    }
  }
  return sum_lanes<int32_t, LANES>(refused != 0) != 0;
}

// Returns how many tables are sorted at once, each in its own slot of the scratch space.
int64_t slot_count(const Lookup& lookup, const std::vector<Table>& tables, int64_t threads) {
  return std::min<int64_t>(useful_threads(lookup, threads), tables.size());
}

}  // namespace

// Validates the batch, and returns the bytes of scratch space that `pooled_update` needs.
extern "C" int64_t pooled_update_scratch(const Lookup& lookup, int64_t threads) {
  if (!offsets_valid(lookup.offsets, lookup.keys * lookup.batch, lookup.id_count)) {
    return BAD_INPUT;
  }
  for (int64_t number = 0; number < lookup.feature_count; ++number) {
    const Feature& feature = lookup.features[number];
    const Integers offsets = lookup.offsets_of(feature);
    if (!ids_valid(lookup.ids, offsets[0], offsets[lookup.batch], feature.rows)) {
      return BAD_INPUT;
    }
  }
  const std::vector<Table> tables = trained_tables(lookup);
  int64_t slot_bytes = 0;
  for (const Table& table : tables) {
    const bool entry_fits = table.bag_bits + table.id_bits <= 63;
    const bool bag_fits = table.feature_count * lookup.batch <= INT32_MAX;
    if (!entry_fits || !bag_fits) {
      return BAD_INPUT;
    }
    slot_bytes = std::max(slot_bytes, table.scratch_bytes);
  }
  return slot_count(lookup, tables, threads) * slot_bytes;
}

// Returns 1 if a value stayed as it was because it would not have been finite, and otherwise 0.
extern "C" int64_t pooled_update(const Lookup& lookup, const Rule& rule, const float* gradient,
                                 char* scratch, int64_t scratch_bytes, int64_t threads) {
  const std::vector<Table> tables = trained_tables(lookup);
  const int64_t slots = slot_count(lookup, tables, threads);
  std::vector<Rows> gradients(slots);
  bool refused = false;
#pragma omp parallel num_threads(useful_threads(lookup, threads)) reduction(| : refused)
  {
    std::vector<Floats<LANES>> row_sum(lookup.widest / LANES + 1);
    // Each thread sorts one table; then all share the rows, so a big table is no bottleneck.
    // Last tables first: the forward pass left their rows in cache.
    for (int64_t tables_left = tables.size(); tables_left > 0; tables_left -= slots) {
      const int64_t used_slots = std::min(slots, tables_left);
      const int64_t first_table = tables_left - used_slots;
#pragma omp for schedule(static, 1)
      for (int64_t slot = 0; slot < used_slots; ++slot) {
        char* slot_scratch = scratch + scratch_bytes / slots * slot;
        gradients[slot] =
            sorted_gradient(lookup, tables[first_table + slot], gradient, slot_scratch);
      }
      int64_t pieces = 0;
      for (int64_t slot = 0; slot < used_slots; ++slot) {
        pieces = std::max(pieces, tables[first_table + slot].entry_count / ENTRIES_PER_PIECE + 1);
      }
#pragma omp for schedule(dynamic) collapse(2)
      for (int64_t piece = 0; piece < pieces; ++piece) {
        for (int64_t slot = 0; slot < used_slots; ++slot) {
          const Table& table = tables[first_table + slot];
          const int64_t first = piece * ENTRIES_PER_PIECE;
          const int64_t end = std::min(first + ENTRIES_PER_PIECE, table.entry_count);
          with_float_type(lookup.format, [&](auto zero) {
            using Weight = decltype(zero);
            refused |= update_rows<Weight>(lookup, table, gradients[slot], rule, first, end,
                                           (float*)row_sum.data());
          });
        }
      }
    }
  }
  return refused;
}
