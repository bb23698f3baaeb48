// The backward pass of jagged attention. It works the weights out again, a tile at a time.
#include "activations.h"
#include "attention_tasks.h"

// The gradient that is given, and the three that are wanted. interface.py mirrors it.
struct AttentionGradients {
  Heads out;
  Heads q;
  Heads k;
  Heads v;
};

namespace {

// `d_x` is the gradient of x, before any constant factor.
struct Room {
  Matrix keys;
  Matrix values;
  Matrix d_keys;
  Matrix d_values;
  Matrix queries;
  Matrix d_queries;
  Matrix outs;
  Matrix d_outs;
  Matrix transposed_queries;
  Matrix transposed_d_outs;
  Matrix weights;   // It holds a tile's scores at first.
  Matrix d_scores;  // It holds the gradient of the weights at first.

  Room(const Attention& attention, int64_t longest, Scratch& scratch)
      : keys(scratch.take(longest, attention.k.dim)),
        values(scratch.take(longest, attention.v.dim)),
        d_keys(scratch.take(longest, attention.k.dim)),
        d_values(scratch.take(longest, attention.v.dim)),
        queries(scratch.take(BLOCK, attention.q.dim)),
        d_queries(scratch.take(BLOCK, attention.q.dim)),
        outs(scratch.take(BLOCK, attention.v.dim)),
        d_outs(scratch.take(BLOCK, attention.v.dim)),
        transposed_queries(scratch.take(queries.stride, BLOCK)),
        transposed_d_outs(scratch.take(d_outs.stride, BLOCK)),
        weights(scratch.take(BLOCK, BLOCK)),
        d_scores(scratch.take(BLOCK, BLOCK)) {}
};

struct WeightAndGradient {
  Lanes weight;
  Lanes d_score;
};

// As in the forward pass, the weight is silu(x) * log2(e).
INLINE WeightAndGradient through_silu(Lanes score, Lanes d_weight) {
  const Lanes sigmoid = 1 / silu_divisor(score);
  const Lanes weight = score * sigmoid;
  const Lanes slope = sigmoid + LN_2 * weight * (1 - sigmoid);
  return {.weight = weight, .d_score = slope * d_weight};
}

// What a softmax's gradient needs to know of each query in a block.
struct SoftmaxRows {
  float log_sum[BLOCK] = {};
  float mean_d_weight[BLOCK] = {};  // Under the query's weights. It equals `out · d_out`.

  void fill(const float* log_sums, int64_t heads, Matrix outs, Matrix d_outs, int64_t rows,
            int64_t dim) {
    for (int64_t row = 0; row < rows; ++row) {
      Lanes products{};
      for (int64_t column = 0; column < dim; column += LANES) {
        products += load<LANES>(outs.row(row) + column) * load<LANES>(d_outs.row(row) + column);
      }
      mean_d_weight[row] = sum_lanes<float, LANES>(products);
      log_sum[row] = log_sums[row * heads];
    }
  }

  INLINE WeightAndGradient through(Lanes score, Lanes d_weight, int64_t lane) const {
    const Lanes weight = softmax_weight(score - load<LANES>(log_sum + lane));
    return {.weight = weight, .d_score = weight * (d_weight - load<LANES>(mean_d_weight + lane))};
  }
};

// Replaces a tile's scores and its gradient of the weights with through(score, d_weight, lane).
template <class Through>
INLINE void activate(const Room& room, const QueryBlock& block, const Tile tile, Through through) {
  const Matrix weights = room.weights;
  const Matrix d_scores = room.d_scores;
  for (int64_t row = 0; row < tile.keys.size(); ++row) {
    for (int64_t lane_of_tile = 0; lane_of_tile < tile.lanes(); lane_of_tile += LANES) {
      const int64_t lane = tile.first_lane + lane_of_tile;
      float* weight = weights.row(row) + lane_of_tile;
      float* d_score = d_scores.row(row) + lane_of_tile;
      WeightAndGradient found = through(load<LANES>(weight), load<LANES>(d_score), lane);
      if (tile.is_masked) {
        const Ints<LANES> seen = block.sees(tile.keys.first + row, lane);
        found.weight = seen ? found.weight : Lanes{};
        found.d_score = seen ? found.d_score : Lanes{};
      }
      store<LANES>(weight, found.weight);
      store<LANES>(d_score, found.d_score);
    }
  }
}

// Writes the gradients of the queries, keys and values in `own` rows.
void differentiate(const Attention& attention, const AttentionGradients& gradients,
                   const Room& room, const Sequence& sequence, int64_t head, Span own,
                   Upcoming& upcoming) {
  auto head_of = [&](const Heads& tensor) {
    return Head(tensor, attention.format, sequence, head);
  };
  const int64_t dim = attention.q.dim;
  const int64_t value_dim = attention.v.dim;
  const float score_factor = attention.scale / attention.divisor;
  const float weight_factor = attention.is_softmax ? 1 : LN_2 / attention.divisor;

  const Span all_keys = {0, sequence.causal ? own.end : sequence.length};
  const Span all_queries = {sequence.causal ? own.first : 0, sequence.length};
  const Matrix keys = head_of(attention.k).floats(all_keys, room.keys);
  const Matrix values = head_of(attention.v).floats(all_keys, room.values);
  fill_with_zeros(room.d_keys, own.size());
  fill_with_zeros(room.d_values, own.size());

  for_each_piece(all_queries, BLOCK, [&](Span rows) {
    const bool owns_queries = !rows.within(own).is_empty();
    const QueryBlock block(sequence, rows);
    const Matrix queries = head_of(attention.q).floats(rows, room.queries);
    const Matrix d_outs = head_of(gradients.out).floats(rows, room.d_outs);
    write_transposed(room.transposed_queries, queries, rows.size(), dim, attention.scale * LOG2_E);
    write_transposed(room.transposed_d_outs, d_outs, rows.size(), value_dim, /*factor=*/1);
    fill_with_zeros(room.d_queries, rows.size());
    SoftmaxRows softmax;
    if (attention.is_softmax) {
      const int64_t place = (sequence.first_row + rows.first) * attention.heads + head;
      const Matrix outs = head_of(attention.out).floats(rows, room.outs);
      softmax.fill(attention.log_sums + place, attention.heads, outs, d_outs, rows.size(),
                   value_dim);
    }

    block.for_each_tile([&](Tile tile) {
      const Span own_keys = tile.keys.within(own);
      if (!owns_queries) {
        tile.keys = own_keys;
      }
      if (tile.keys.is_empty()) {
        return;
      }
      const Product scores = {
          .left = as_it_is(keys.from(tile.keys.first)),
          .right = room.transposed_queries.from(0, tile.first_lane),
          .rows = tile.keys.size(),
          .depth = dim,
          .columns = tile.lanes(),
      };
      const Product d_weights = {
          .left = as_it_is(values.from(tile.keys.first)),
          .right = room.transposed_d_outs.from(0, tile.first_lane),
          .rows = tile.keys.size(),
          .depth = value_dim,
          .columns = tile.lanes(),
      };
      write_product(room.weights, scores, upcoming);
      write_product(room.d_scores, d_weights, upcoming);

      if (attention.is_softmax) {
        activate(room, block, tile, [&](Lanes score, Lanes d_weight, int64_t lane) {
          return softmax.through(score, d_weight, lane);
        });
      } else {
        activate(room, block, tile, [](Lanes score, Lanes d_weight, int64_t) {
          return through_silu(score, d_weight);
        });
      }

      if (owns_queries) {
        const Product d_queries = {
            .left = transposed(room.d_scores),
            .right = keys.from(tile.keys.first),
            .rows = tile.queries.size(),
            .depth = tile.keys.size(),
            .columns = room.d_queries.stride,
        };
        add_product(room.d_queries.from(tile.first_lane), d_queries, upcoming);
      }
      if (!own_keys.is_empty()) {
        const int64_t row_of_tile = own_keys.first - tile.keys.first;
        const Product d_keys = {
            .left = as_it_is(room.d_scores.from(row_of_tile)),
            .right = queries.from(tile.first_lane),
            .rows = own_keys.size(),
            .depth = tile.queries.size(),
            .columns = room.d_keys.stride,
        };
        const Product d_values = {
            .left = as_it_is(room.weights.from(row_of_tile)),
            .right = d_outs.from(tile.first_lane),
            .rows = own_keys.size(),
            .depth = tile.queries.size(),
            .columns = room.d_values.stride,
        };
        add_product(room.d_keys.from(own_keys.first - own.first), d_keys, upcoming);
        add_product(room.d_values.from(own_keys.first - own.first), d_values, upcoming);
      }
    });

    if (owns_queries) {
      head_of(gradients.q).store_rows(rows, room.d_queries, [=](int64_t) { return score_factor; });
    }
  });

  head_of(gradients.k).store_rows(own, room.d_keys, [=](int64_t) { return score_factor; });
  head_of(gradients.v).store_rows(own, room.d_values, [=](int64_t) { return weight_factor; });
}

}  // namespace

// Validates the batch, and returns the bytes of scratch space that `attention_backward` needs.
extern "C" int64_t attention_backward_scratch(const Attention& attention, int64_t threads) {
  return scratch_bytes_for<Room>(attention, threads);
}

extern "C" int64_t attention_backward(const Attention& attention,
                                      const AttentionGradients& gradients, float* scratch,
                                      int64_t threads) {
  const std::vector<Heads> tensors = {
      attention.q,   attention.k, attention.v, attention.out,
      gradients.out, gradients.q, gradients.k, gradients.v,
  };
  run_tasks<Room>(attention, tensors, scratch, threads,
                  [&](auto&&... work) { differentiate(attention, gradients, work...); });
  return 0;
}
