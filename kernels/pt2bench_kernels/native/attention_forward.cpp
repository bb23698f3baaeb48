// The forward pass of jagged attention.
#include <cfloat>
#include <cmath>

#include "activations.h"
#include "attention_tasks.h"

namespace {

struct Room {
  Matrix keys;
  Matrix values;
  Matrix queries;
  Matrix transposed_queries;
  Matrix scores;
  Matrix sums;  // Of the weighted values, for each query of a block.

  Room(const Attention& attention, int64_t longest, Scratch& scratch)
      : keys(scratch.take(longest, attention.k.dim)),
        values(scratch.take(longest, attention.v.dim)),
        queries(scratch.take(BLOCK, attention.q.dim)),
        transposed_queries(scratch.take(queries.stride, BLOCK)),
        scores(scratch.take(BLOCK, BLOCK)),
        sums(scratch.take(BLOCK, attention.v.dim)) {}
};

// Turns a tile's scores into silu(x) * log2(e).
void apply_silu(Matrix scores, const QueryBlock& block, const Tile tile) {
  for (int64_t key = tile.keys.first; key < tile.keys.end; ++key) {
    float* row = scores.row(key - tile.keys.first);
    for (int64_t lane = 0; lane < tile.lanes(); lane += LANES) {
      const Lanes score = load<LANES>(row + lane);
      Lanes weight = score / silu_divisor(score);
      if (tile.is_masked) {
        weight = block.sees(key, tile.first_lane + lane) ? weight : Lanes{};
      }
      store<LANES>(row + lane, weight);
    }
  }
}

// A softmax that meets its scores a tile at a time. Weights are relative to the best score so far.
struct RunningSoftmax {
  float best[BLOCK];
  float total[BLOCK];

  RunningSoftmax() {
    std::fill_n(best, BLOCK, -FLT_MAX);
    std::fill_n(total, BLOCK, 0.0f);
  }

  // Turns a tile's scores into weights, and shrinks earlier sums where a better score has come.
  void apply(Matrix scores, Matrix sums, const QueryBlock& block, const Tile tile) {
    for (int64_t lane_of_tile = 0; lane_of_tile < tile.lanes(); lane_of_tile += LANES) {
      const int64_t lane = tile.first_lane + lane_of_tile;
      const Matrix column = scores.from(0, lane_of_tile);
      if (tile.is_masked) {
        hide_unseen(column, block, tile.keys, lane);
      }
      const Lanes old_best = load<LANES>(best + lane);
      const Lanes new_best = best_of(column, tile.keys.size(), old_best);
      Lanes of_tile{};
      for (int64_t key = 0; key < tile.keys.size(); ++key) {
        const Lanes weight = softmax_weight(load<LANES>(column.row(key)) - new_best);
        store<LANES>(column.row(key), weight);
        of_tile += weight;
      }
      const Lanes shrinking = softmax_weight(old_best - new_best);
      const Lanes old_total = load<LANES>(total + lane);
      store<LANES>(best + lane, new_best);
      store<LANES>(total + lane, old_total * shrinking + of_tile);
      if (sum_lanes<float, LANES>(old_total) != 0) {
        shrink(sums.from(lane), shrinking,
               std::min<int64_t>(LANES, tile.queries.size() - lane_of_tile));
      }
    }
  }

  static void hide_unseen(Matrix column, const QueryBlock& block, Span keys, int64_t lane) {
    for (int64_t key = keys.first; key < keys.end; ++key) {
      float* place = column.row(key - keys.first);
      store<LANES>(place, block.sees(key, lane) ? load<LANES>(place) : in_all_lanes(-INFINITY));
    }
  }

  static Lanes best_of(Matrix column, int64_t keys, Lanes so_far) {
    // From both ends, so that the comparisons need not wait for each other.
    Lanes from_end = so_far;
    for (int64_t key = 0; 2 * key < keys; ++key) {
      so_far = larger(load<LANES>(column.row(key)), so_far);
      from_end = larger(load<LANES>(column.row(keys - 1 - key)), from_end);
    }
    return larger(so_far, from_end);
  }

  static void shrink(Matrix sums, Lanes factors, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < sums.stride; column += LANES) {
        float* place = sums.row(row) + column;
        store<LANES>(place, factors[row] * load<LANES>(place));
      }
    }
  }
};

void attend(const Attention& attention, const Room& room, const Sequence& sequence, int64_t head,
            Span rows, Upcoming& upcoming) {
  const Head q(attention.q, attention.format, sequence, head);
  const Head k(attention.k, attention.format, sequence, head);
  const Head v(attention.v, attention.format, sequence, head);
  const Head out(attention.out, attention.format, sequence, head);
  const Span all_keys = {0, sequence.causal ? rows.end : sequence.length};
  const Matrix keys = k.floats(all_keys, room.keys);
  const Matrix values = v.floats(all_keys, room.values);

  for_each_piece(rows, BLOCK, [&](Span queries) {
    const QueryBlock block(sequence, queries);
    write_transposed(room.transposed_queries, q.floats(queries, room.queries), queries.size(),
                     attention.q.dim, attention.scale * LOG2_E);
    fill_with_zeros(room.sums, queries.size());
    RunningSoftmax softmax;

    block.for_each_tile([&](const Tile& tile) {
      const Product scores = {
          .left = as_it_is(keys.from(tile.keys.first)),
          .right = room.transposed_queries.from(0, tile.first_lane),
          .rows = tile.keys.size(),
          .depth = attention.q.dim,
          .columns = tile.lanes(),
      };
      write_product(room.scores, scores, upcoming);
      if (attention.is_softmax) {
        softmax.apply(room.scores, room.sums, block, tile);
      } else {
        apply_silu(room.scores, block, tile);
      }
      const Product weighted_values = {
          .left = transposed(room.scores),
          .right = values.from(tile.keys.first),
          .rows = tile.queries.size(),
          .depth = tile.keys.size(),
          .columns = room.sums.stride,
      };
      add_product(room.sums.from(tile.first_lane), weighted_values, upcoming);
    });

    if (!attention.is_softmax) {
      const float factor = LN_2 / attention.divisor;
      out.store_rows(queries, room.sums, [=](int64_t) { return factor; });
      return;
    }
    out.store_rows(queries, room.sums, [&](int64_t lane) { return 1 / softmax.total[lane]; });
    for (int64_t lane = 0; attention.log_sums && lane < queries.size(); ++lane) {
      const int64_t row = sequence.first_row + queries.first + lane;
      attention.log_sums[row * attention.heads + head] =
          softmax.best[lane] + std::log2(softmax.total[lane]);
    }
  });
}

}  // namespace

// Validates the batch, and returns the bytes of scratch space that `attention_forward` needs.
extern "C" int64_t attention_forward_scratch(const Attention& attention, int64_t threads) {
  return scratch_bytes_for<Room>(attention, threads);
}

extern "C" int64_t attention_forward(const Attention& attention, float* scratch, int64_t threads) {
  const std::vector<Heads> tensors = {attention.q, attention.k, attention.v, attention.out};
  run_tasks<Room>(attention, tensors, scratch, threads,
                  [&](auto&&... work) { attend(attention, work...); });
  return 0;
}
