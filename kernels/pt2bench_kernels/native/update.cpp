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

int64_t whole_lines(int64_t bytes) { return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE; }

struct WeightedBag {
  int32_t bag;
  float scale;
};

// The features of one table, with their bags numbered in one row. An entry is `id << shift | bag`;
// with per-sample weights, the position stands in for the bag until the entries are sorted.
struct Table {
  const Feature* features;
  int64_t feature_count, entries;
  int shift, id_bits;
  bool packs;
  int64_t entry_bytes, gradient_at, scratch_bytes;

  Table(const Lookup& lookup, const Feature* first, int64_t count) : features(first), feature_count(count), entries(0) {
    for (int64_t number = 0; number < count; ++number) {
      Integers offsets = lookup.offsets_of(first[number]);
      entries += offsets[lookup.batch] - offsets[0];
    }
    const int64_t bags = count * lookup.batch;
    shift = bit_width(std::max<int64_t>(std::max(lookup.scales ? entries : 0, bags) - 1, 0));
    id_bits = bit_width(std::max<int64_t>(first->rows - 1, 0));
    entry_bytes = whole_lines(entries * (wide() ? 8 : 4));
    // In rows 16 KiB apart, as in a batch of 32 tables, a table's gradient would share a few cache
    // sets and evict itself. A packed copy stays in cache, and takes the mean's division too.
    packs = lookup.width > first->dim || first->mean;
    gradient_at = lookup.scales ? 2 * entry_bytes + whole_lines(entries * sizeof(WeightedBag)) : entry_bytes;
    scratch_bytes = std::max(2 * entry_bytes, gradient_at + packs * whole_lines(bags * first->dim * sizeof(float)));
  }
  bool wide() const { return shift + id_bits > 31; }
};

std::vector<Table> trained_tables(const Lookup& lookup) {
  std::vector<Table> tables;
  for (const Feature *first = lookup.features, *end = first + lookup.feature_count, *next; first < end; first = next) {
    for (next = first + 1; next < end && next->first_row == first->first_row && next->rows == first->rows;) ++next;
    if (first->trains && first->rows) tables.emplace_back(lookup, first, next - first);
  }
  return tables;
}

// Leaves the sorted entries at the start of `scratch`, and any weights after them in their order.
template <class Entry> void sort_entries(const Lookup& lookup, const Table& table, char* scratch) {
  Entry *const sorted = (Entry*)scratch, *entries = sorted, *spare = (Entry*)(scratch + table.entry_bytes);
  auto* weighted = (WeightedBag*)(scratch + 2 * table.entry_bytes);
  const int shift = table.shift;
  const float* scales = lookup.scales;
  const Integers ids = lookup.ids;
  for (int64_t number = 0, at = 0, bag = 0; number < table.feature_count; ++number) {
    const Integers offsets = lookup.offsets_of(table.features[number]);
    for (int64_t own = 0, i = offsets[0]; own < lookup.batch; ++own, ++bag)
      for (int64_t last = offsets[own + 1]; i < last; ++i, ++at) {
        entries[at] = ids[i] << shift | (scales ? at : bag);
        if (scales) weighted[at] = {int32_t(bag), scales[i]};
      }
  }
  radix_sort(entries, spare, table.entries, table.id_bits, [=](Entry entry) { return entry >> shift; });
  if (entries != sorted) std::copy_n(entries, table.entries, sorted);
  const Entry mask = (uint64_t(1) << shift) - 1;
  for (int64_t i = 0; scales && i < table.entries; ++i) {
    const WeightedBag source = weighted[sorted[i] & mask];
    sorted[i] = (sorted[i] & ~mask) | source.bag;
    write(scratch + table.entry_bytes + i * sizeof(float), source.scale);
  }
}

void pack_gradient(const Lookup& lookup, const Table& table, const float* gradient, float* __restrict packed) {
  const int64_t dim = table.features->dim;
  for (int64_t number = 0; number < table.feature_count; ++number) {
    const Feature& feature = table.features[number];
    const Integers offsets = lookup.offsets_of(feature);
    for (int64_t bag = 0; bag < lookup.batch; ++bag, packed += dim) {
      const float* from = gradient + bag * lookup.width + feature.column;
      const uintptr_t coming = uintptr_t(from) + 8 * lookup.width * sizeof(float);
      prefetch_span(coming, std::min<int64_t>(dim * sizeof(float), 2 * CACHE_LINE));
      const float factor = feature.mean ? 1.0f / std::max<int64_t>(offsets[bag + 1] - offsets[bag], 1) : 1.0f;
      for_each_vector(0, dim, [&](auto lanes, int64_t at) { write(packed + at, factor * load<lanes>(from + at)); });
    }
  }
}

// The gradient's rows, in the order of the ids that they are for.
Rows sorted_gradient(const Lookup& lookup, const Table& table, const float* gradient, char* scratch) {
  (table.wide() ? sort_entries<int64_t> : sort_entries<int32_t>)(lookup, table, scratch);
  auto* packed = (float*)(scratch + table.gradient_at);
  if (table.packs) pack_gradient(lookup, table, gradient, packed);
  const float* scales = lookup.scales ? (const float*)(scratch + table.entry_bytes) : nullptr;
  const int64_t row_bytes = table.features->dim * sizeof(float), mask = (int64_t(1) << table.shift) - 1;
  return {(const char*)(table.packs ? packed : gradient), row_bytes, {scratch, table.wide()}, mask, -1, scales, {}};
}

INLINE float sum_of_squares(const float* values, int64_t dim) {
  Floats<LANES> even{}, odd{};
  int64_t column = 0;
  for (; column + 2 * LANES <= dim; column += 2 * LANES) {
    even += load<LANES>(values + column) * load<LANES>(values + column);
    odd += load<LANES>(values + column + LANES) * load<LANES>(values + column + LANES);
  }
  float total = sum_lanes<float, LANES>(even + odd);
  for_each_vector(column, dim, [&](auto lanes, int64_t at) {
    total += sum_lanes<float, lanes>(load<lanes>(values + at) * load<lanes>(values + at));
  });
  return total;
}

// Subtracts `step * change` from a row, and sets lanes of `refused` if a value had to stay as it was.
template <class Weight>
INLINE void move_row(Weight* row, const float* change, int64_t dim, float step, const Rule& rule, int64_t row_number,
                     Ints<LANES>& refused) {
  constexpr bool NARROW = sizeof(Weight) == 2;
  const uint32_t noise = NARROW && rule.seed ? row_noise(*rule.seed, row_number) : 0;
  for_each_vector(0, dim, [&](auto lanes, int64_t column) __attribute__((always_inline)) {
    const Floats<lanes> old = load<lanes>(row + column);
    Floats<lanes> moved = old - step * load<lanes>(change + column);
    if (rule.only_finite) {
      const Floats<lanes> size = (Floats<lanes>)((Ints<lanes>)moved & 0x7fffffff);
      const Ints<lanes> fits = size <= LARGEST<Weight>;
      moved = fits ? moved : old;
      if constexpr (lanes == LANES) refused |= ~fits;
      else refused[0] |= sum_lanes<int32_t, lanes>(~fits);
    }
    if constexpr (NARROW)
      if (rule.seed) moved = round_at_random<Weight, lanes>(moved, column_noise<lanes>(noise, column));
    store<lanes>(row + column, moved);
  });
}

// Updates the rows whose first entry lies in [first, last). Returns whether any value was refused.
template <class Weight>
bool apply(const Lookup& lookup, const Table& table, const Rows& gradient, const Rule rule, int64_t first, int64_t last,
           float* sum) {
  const Feature feature = *table.features;
  const int64_t dim = feature.dim, count = table.entries, padding = lookup.padding;
  auto* weights = (Weight*)lookup.table(feature);
  float* momentum = rule.momentum ? rule.momentum + feature.first_row : nullptr;
  const float rate = *rule.rate;
  const float eps = momentum ? *rule.eps : 0;
  Ints<LANES> refused{};
  const Fetcher fetch(prefetches.update, weights, feature.rows, dim * sizeof(Weight), count);
  const Pooler pool(FLOAT32, dim, gradient);
  auto id_at = [entries = gradient.ids, shift = table.shift](int64_t i) { return entries[i] >> shift; };
  while (first > 0 && first < last && id_at(first) == id_at(first - 1)) ++first;
  // Each row is asked for once, however long its run is.
  int64_t ids[ENTRIES_PER_PIECE + 1], starts[ENTRIES_PER_PIECE + 2], runs = 0, end = first;
  for (int64_t before = -1; end < last; ++end) {
    const int64_t id = ids[runs] = id_at(end);
    starts[runs] = end, runs += id != before, before = id;
  }
  while (runs && end < count && id_at(end) == ids[runs - 1]) ++end;
  starts[runs] = end;
  const int64_t fetched = fetch.until > 0 && rate != 0 ? runs : 0;
  auto ask_for = [&](int64_t run) __attribute__((always_inline)) {
    if (run >= fetched) return;
    fetch.early(ids[run]);
    if (momentum) __builtin_prefetch(momentum + ids[run]);
  };
  for (int64_t run = 0; run < fetch.ahead; ++run) ask_for(run);
  for (int64_t run = 0; run < runs; ++run) {
    ask_for(run + fetch.ahead);
    if (fetch.near && run + fetch.near < fetched) fetch.late(ids[run + fetch.near]);
    const int64_t id = ids[run], at = starts[run];
    if (id == padding) continue;
    const float* change = (const float*)gradient.table + (gradient.ids[at] & gradient.mask) * dim;
    float scale = gradient.scales ? gradient.scales[at] : 1.0f;
    if (starts[run + 1] > at + 1) {
      pool(gradient, {{starts + run, true}, 1, false, sum, 0});
      change = sum, scale = 1.0f;
    }
    float step = rate * scale;
    if (momentum) {
      const float squares = momentum[id] + scale * scale * sum_of_squares(change, dim) / dim;
      if (rule.only_finite && !std::isfinite(squares)) {
        refused[0] = -1;
        continue;
      }
      momentum[id] = squares;
      step /= std::sqrt(squares) + eps;
    }
    if (rate != 0) move_row(weights + id * dim, change, dim, step, rule, feature.first_row + id, refused);
  }
  return sum_lanes<int32_t, LANES>(refused != 0) != 0;
}

int64_t slot_count(const Lookup& lookup, const std::vector<Table>& tables, int64_t threads) {
  return std::min<int64_t>(useful_threads(lookup, threads), tables.size());
}

}  // namespace

// Validates the batch, and gives the bytes of scratch space that `pooled_update` needs.
extern "C" int64_t pooled_update_scratch(const Lookup& lookup, int64_t threads) {
  if (!offsets_valid(lookup.offsets, lookup.keys * lookup.batch, lookup.id_count)) return BAD_INPUT;
  for (int64_t number = 0; number < lookup.feature_count; ++number) {
    const Integers offsets = lookup.offsets_of(lookup.features[number]);
    if (!ids_valid(lookup.ids, offsets[0], offsets[lookup.batch], lookup.features[number].rows)) return BAD_INPUT;
  }
  const std::vector<Table> tables = trained_tables(lookup);
  int64_t most = 0;
  for (const Table& table : tables) {
    if (table.shift + table.id_bits > 63 || table.feature_count * lookup.batch > INT32_MAX) return BAD_INPUT;
    most = std::max(most, table.scratch_bytes);
  }
  return slot_count(lookup, tables, threads) * most;
}

// Returns 1 if a value stayed as it was because it would not have been finite, and otherwise 0.
extern "C" int64_t pooled_update(const Lookup& lookup, const Rule& rule, const float* gradient, char* scratch,
                                 int64_t scratch_bytes, int64_t threads) {
  const std::vector<Table> tables = trained_tables(lookup);
  const int64_t slots = slot_count(lookup, tables, threads);
  std::vector<Rows> wave(slots);
  bool refused = false;
#pragma omp parallel num_threads(useful_threads(lookup, threads)) reduction(| : refused)
  {
    std::vector<Floats<LANES>> sum(lookup.widest / LANES + 1);
    // Each thread sorts one table; then all share the rows, so a big table is no bottleneck.
    // Last tables first: the forward pass left their rows in cache.
    for (int64_t left = tables.size(); left > 0; left -= slots) {
      int64_t count = std::min(slots, left), base = left - count, pieces = 0;
#pragma omp for schedule(static, 1)
      for (int64_t slot = 0; slot < count; ++slot)
        wave[slot] = sorted_gradient(lookup, tables[base + slot], gradient, scratch + scratch_bytes / slots * slot);
      for (int64_t slot = 0; slot < count; ++slot)
        pieces = std::max(pieces, tables[base + slot].entries / ENTRIES_PER_PIECE + 1);
#pragma omp for schedule(dynamic) collapse(2)
      for (int64_t piece = 0; piece < pieces; ++piece)
        for (int64_t slot = 0; slot < count; ++slot) {
          const Table& table = tables[base + slot];
          const int64_t first = piece * ENTRIES_PER_PIECE, last = std::min(first + ENTRIES_PER_PIECE, table.entries);
          with_weight_type(lookup.format, [&](auto* type) {
            using Weight = std::decay_t<decltype(*type)>;
            refused |= apply<Weight>(lookup, table, wave[slot], rule, first, last, (float*)sum.data());
          });
        }
    }
  }
  return refused;
}
