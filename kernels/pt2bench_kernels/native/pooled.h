// What the forward and backward passes of pooled lookup share.
// interface.py mirrors `Lookup` and `Rule`, and tables.py mirrors `Feature`.
#pragma once

#include <algorithm>

#include "format.h"
#include "prefetch.h"

constexpr int64_t SCALE_AND_BIAS_BYTES = 4;  // Two halves, at the start of a quantised row.
constexpr int64_t NO_PADDING = -1;
constexpr int64_t ALL_BITS = -1;

// The bags of one key, looked up in one table. The features of a table are consecutive.
struct Feature {
  int64_t start;  // Of the table, in elements from `Lookup::weights`.
  int64_t rows;
  int64_t dim;
  int64_t column;     // Its first in the pooled output.
  int64_t first_row;  // The table's first among the rows of all tables.
  int64_t key;
  int64_t mean;
  int64_t trains;
};

// The tables, and `batch` bags for each key.
struct Lookup {
  char* weights;
  const Feature* features;
  Integers ids;
  Integers offsets;
  const float* scales;  // One for each id, or null.
  int64_t feature_count;
  int64_t keys;
  int64_t batch;
  int64_t id_count;
  int64_t width;    // Of the pooled output.
  int64_t widest;   // The largest dim.
  int64_t padding;  // An id that adds nothing, or NO_PADDING.
  Format format;

  bool is_quantised() const {
    return format >= INT8;
  }

  int64_t element_bytes() const {
    if (format == FLOAT32) {
      return 4;
    }
    return is_quantised() ? 1 : 2;
  }

  char* table(const Feature& feature) const {
    return weights + feature.start * element_bytes();
  }

  Integers offsets_of(const Feature& feature) const {
    return offsets.from(feature.key * batch);
  }

  int64_t row_bytes(const Feature& feature) const {
    if (!is_quantised()) {
      return feature.dim * element_bytes();
    }
    const int64_t code_bytes = format == INT8 ? feature.dim : feature.dim / 2;
    return SCALE_AND_BIAS_BYTES + code_bytes;
  }
};

// `Rule` in rule.py explains the fields. What is None there is null here.
struct Rule {
  const float* rate;
  float* momentum;
  const float* eps;
  const int64_t* seed;
  int64_t only_finite;
};

// Below this many elements, waking other threads costs more than it saves.
constexpr int64_t PARALLEL_ELEMENTS = 1 << 16;

inline int64_t useful_threads(const Lookup& lookup, int64_t threads) {
  const int64_t elements = lookup.id_count * lookup.widest + lookup.batch * lookup.width;
  return elements < PARALLEL_ELEMENTS ? 1 : threads;
}

// Position i stands for row `ids[i] & id_mask` times `scales[i]`, unless that is the padding row.
struct Rows {
  const char* table;
  int64_t row_bytes;
  Integers ids;
  int64_t id_mask;
  int64_t padding;
  const float* scales;
  Prefetcher prefetcher;
};

// Sums each bag's rows in order, with code that is specialised on the format and the dim.
class Pooler {
 public:
  struct Bags {
    Integers offsets;
    int64_t count;
    bool mean;
    float* out;
    int64_t out_stride;
  };

  using Kernel = void (*)(const Rows& rows, Bags bags, int64_t first_element, int64_t elements);

  Pooler(Format format, int64_t dim, const Rows& rows, bool ids_exceed_32_bits = false);

  void pool(const Rows& rows, const Bags& bags) const {
    if (full_tiles) {
      pool_by_tiles(rows, bags);
    } else {
      pool_last_tile(rows, bags, /*first_element=*/0, last_tile_elements);
    }
  }

 private:
  void pool_by_tiles(const Rows& rows, const Bags& bags) const;

  // A tile is as much of a row as fits in registers. A row is some full tiles, and a last one.
  Kernel pool_full_tile;
  Kernel pool_last_tile;
  int64_t tile_elements;
  int64_t full_tiles;
  int64_t last_tile_elements;
};

extern "C" int64_t pooled_lookup(const Lookup& lookup, float* out, int64_t threads);
extern "C" int64_t pooled_update_scratch(const Lookup& lookup, int64_t threads);
extern "C" int64_t pooled_update(const Lookup& lookup, const Rule& rule, const float* gradient,
                                 char* scratch, int64_t scratch_bytes, int64_t threads);
