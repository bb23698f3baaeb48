// What the forward and backward passes of pooled lookup share.
#pragma once

#include <algorithm>

#include "prefetch.h"

enum Format : int64_t { FLOAT32, FLOAT16, BFLOAT16, INT8, INT4 };
constexpr int64_t SCALE_AND_BIAS_BYTES = 4;  // Two halves, at the start of a quantised row.

// The bags of one key, looked up in one table. Those of a table are consecutive.
struct Feature {
  int64_t start, rows, dim, column, first_row, key, mean, trains;
};

struct Lookup {
  char* weights;
  const Feature* features;
  Integers ids, offsets;
  const float* scales;  // One for each id, or null.
  int64_t feature_count, keys, batch, id_count, width, widest, padding;
  Format format;

  int64_t element_bytes() const { return format == FLOAT32 ? 4 : format < INT8 ? 2 : 1; }
  char* table(const Feature& feature) const { return weights + feature.start * element_bytes(); }
  Integers offsets_of(const Feature& feature) const { return offsets.from(feature.key * batch); }
  int64_t row_bytes(const Feature& feature) const {
    if (format < INT8) return feature.dim * element_bytes();
    return SCALE_AND_BIAS_BYTES + (format == INT8 ? feature.dim : feature.dim / 2);
  }
};

// Mirrors `Rule` in rule.py. What is None there is null here.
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
  int64_t elements = lookup.id_count * lookup.widest + lookup.batch * lookup.width;
  return elements < PARALLEL_ELEMENTS ? 1 : threads;
}

// Calls body with a null pointer to the type of a weight.
template <class Body> void with_weight_type(Format format, Body body) {
  if (format == FLOAT32) body((float*)nullptr);
  else if (format == FLOAT16) body((Half*)nullptr);
  else body((BFloat*)nullptr);
}

// Position i stands for row `ids[i] & mask` times `scales[i]`, unless that is the padding row.
struct Rows {
  const char* table;
  int64_t row_bytes;
  Integers ids;
  int64_t mask, padding;
  const float* scales;
  Fetcher fetch;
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
  using Kernel = void (*)(const Rows&, Bags, int64_t first_element, int64_t elements);

  Pooler(Format format, int64_t dim, const Rows& rows, bool long_ids = false);  // Those are beyond 32 bits.
  void operator()(const Rows& rows, const Bags& bags) const {
    if (tiles) by_tiles(rows, bags);
    else last(rows, bags, 0, rest);
  }

 private:
  void by_tiles(Rows rows, const Bags& bags) const;
  Kernel full, last;
  int64_t tile, tiles, rest;  // A row is that many full tiles, and a last one of `rest` elements.
};

extern "C" int64_t pooled_lookup(const Lookup& lookup, float* out, int64_t threads);
extern "C" int64_t pooled_update_scratch(const Lookup& lookup, int64_t threads);
extern "C" int64_t pooled_update(const Lookup& lookup, const Rule& rule, const float* gradient, char* scratch,
                                 int64_t scratch_bytes, int64_t threads);
