// What the forward and backward passes of jagged attention share.
// interface.py mirrors `Heads` and `Attention`.
//
// Scores are worked out a tile at a time, with a row for each key and a lane for each query. So
// only queries are ever transposed, and a softmax never has to sum across the lanes of a vector.
#pragma once

#include <algorithm>

#include "format.h"
#include "matmul.h"
#include "offsets.h"

// A tensor of [total, heads, dim], whose last dim is contiguous. The strides are in elements.
struct Heads {
  void* data;
  int64_t row_stride;
  int64_t head_stride;
  int64_t dim;
};

struct Attention {
  Heads q;
  Heads k;
  Heads v;
  Heads out;
  float*
      log_sums;  // For softmax: [total, heads], the log2 of what a query's weights were divided by.
  Integers offsets;
  Integers targets;  // Its data is null if there are none.
  int64_t sequences;
  int64_t total;
  int64_t heads;
  int64_t window;  // At most `total`, which is as good as none.
  int64_t causal;
  int64_t is_softmax;
  Format format;
  double scale;
  double divisor;
};

constexpr int64_t BLOCK = 64;  // The most queries in a tile, and the most keys.
constexpr int64_t STRIP = 16;  // The queries in a tile that needs a mask.

// The positions from `first` up to `end`.
struct Span {
  int64_t first;
  int64_t end;

  INLINE int64_t size() const {
    return end - first;
  }

  INLINE bool is_empty() const {
    return end <= first;
  }

  INLINE Span within(Span other) const {
    return {std::max(first, other.first), std::min(end, other.end)};
  }
};

// Calls body(piece) on consecutive pieces of at most `size` positions.
template <class Body>
INLINE void for_each_piece(Span span, int64_t size, Body body) {
  for (int64_t first = span.first; first < span.end; first += size) {
    body(Span{first, std::min(first + size, span.end)});
  }
}

// One sequence, and which keys each of its queries sees.
struct Sequence {
  int64_t first_row;
  int64_t length;
  int64_t history;  // The rows before its targets.
  int64_t window;
  bool causal;

  Sequence(const Attention& attention, int64_t number)
      : first_row(attention.offsets[number]),
        length(attention.offsets[number + 1] - first_row),
        history(length - (attention.targets.data ? attention.targets[number] : 0)),
        window(attention.window),
        causal(attention.causal) {}

  // A target sees itself as well as these.
  INLINE Span seen_by(int64_t query) const {
    const int64_t first = std::max<int64_t>(std::min(query, history) - window, 0);
    if (query >= history) {
      return {first, history};
    }
    if (causal) {
      return {first, query + 1};
    }
    const bool reaches_targets = query + window >= history;
    return {first, reaches_targets ? length : query + window + 1};
  }
};

struct Tile {
  Span queries;
  Span keys;
  bool is_masked;
  int64_t first_lane;  // The place of its first query in the block.

  INLINE int64_t lanes() const {
    return round_up(queries.size(), LANES);
  }
};

// Up to BLOCK queries of a sequence, and the keys that each sees.
class QueryBlock {
 public:
  QueryBlock(const Sequence& sequence, Span queries) : queries(queries), history(sequence.history) {
    for (int64_t lane = 0; lane < round_up(queries.size(), LANES); ++lane) {
      // A lane past the last query repeats it, so that it has something to see.
      const int64_t query = std::min(queries.first + lane, queries.end - 1);
      const Span seen = sequence.seen_by(query);
      own_key[lane] = query;
      first_key[lane] = seen.first;
      end_key[lane] = seen.end;
    }
  }

  // Says for each query of the vector that starts at `lane` whether it sees `key`.
  INLINE Ints<LANES> sees(int32_t key, int64_t lane) const {
    const auto own = read<Ints<LANES>>(own_key + lane);
    const auto first = read<Ints<LANES>>(first_key + lane);
    const auto end = read<Ints<LANES>>(end_key + lane);
    return ((first <= key) & (key < end)) | (own == key);
  }

  // Calls body(tile) on tiles that hold each pair of a query and a key that it sees, once.
  template <class Body>
  INLINE void for_each_tile(Body body) const {
    const Span shared = seen_by_all();
    for_each_piece(shared, BLOCK, [&](Span keys) {
      body(Tile{.queries = queries, .keys = keys, .is_masked = false, .first_lane = 0});
    });
    for_each_piece(queries, STRIP, [&](Span strip) {
      const int64_t lane = strip.first - queries.first;
      const Span seen = seen_by_any(lane, strip.size());
      const Span before = {seen.first, std::min(shared.first, seen.end)};
      const Span after = {std::max(shared.end, seen.first), seen.end};
      const Span own_targets = {std::max({strip.first, history, seen.end}), strip.end};
      for (const Span& part : {before, after, own_targets}) {
        for_each_piece(part, BLOCK, [&](Span keys) {
          body(Tile{.queries = strip, .keys = keys, .is_masked = true, .first_lane = lane});
        });
      }
    });
  }

 private:
  // Returns whole strips of keys only, because a sliver is not worth a tile of its own.
  Span seen_by_all() const {
    const int64_t first = first_key[queries.size() - 1];
    const int64_t end = *std::min_element(end_key, end_key + queries.size());
    const int64_t strips = (end - first) / STRIP;
    return strips > 0 ? Span{first, first + strips * STRIP} : Span{0, 0};
  }

  Span seen_by_any(int64_t lane, int64_t count) const {
    return {first_key[lane], *std::max_element(end_key + lane, end_key + lane + count)};
  }

  Span queries;
  int64_t history;
  int32_t own_key[BLOCK];
  int32_t first_key[BLOCK];
  int32_t end_key[BLOCK];
};
