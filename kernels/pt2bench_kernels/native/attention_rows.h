// Moves the rows of one head between the caller's tensors and float32 scratch space.
#pragma once

#include <utility>

#include "attention.h"

// Hands out a thread's scratch space. With no memory, it only counts.
class Scratch {
 public:
  explicit Scratch(float* memory) : memory(memory) {}

  Matrix take(int64_t rows, int64_t columns) {
    const int64_t stride = round_up(columns, LANES);
    const Matrix taken = {.data = memory ? memory + used : nullptr, .stride = stride};
    used += round_up(rows * stride, CACHE_LINE / sizeof(float));
    return taken;
  }

  int64_t floats_used() const {
    return used;
  }

 private:
  float* memory;
  int64_t used = 0;
};

// Returns one of two rows, after the pair has swapped the blocks of WIDTH lanes off its diagonal.
template <int WIDTH, int ROW, size_t... LANE>
INLINE Floats<LANES> swapped(Floats<LANES> upper, Floats<LANES> lower,
                             std::index_sequence<LANE...>) {
#ifdef __clang__
  return __builtin_shufflevector(upper, lower,
                                 LANE + ROW * WIDTH + (LANE & WIDTH ? LANES - WIDTH : 0)...);
#else
  constexpr Ints<LANES> SOURCES = {LANE + ROW * WIDTH + (LANE & WIDTH ? LANES - WIDTH : 0)...};
  return __builtin_shuffle(upper, lower, SOURCES);
#endif
}

// Transposes a square, by swapping ever smaller blocks across its diagonal.
template <int WIDTH = LANES / 2>
INLINE void transpose(Floats<LANES> (&rows)[LANES]) {
  constexpr auto ALL_LANES = std::make_index_sequence<LANES>{};
#pragma GCC unroll 16
  for (int row = 0; row < LANES; ++row) {
    if (!(row & WIDTH)) {
      const Floats<LANES> upper = rows[row];
      const Floats<LANES> lower = rows[row + WIDTH];
      rows[row] = swapped<WIDTH, 0>(upper, lower, ALL_LANES);
      rows[row + WIDTH] = swapped<WIDTH, 1>(upper, lower, ALL_LANES);
    }
  }
  if constexpr (WIDTH > 1) {
    transpose<WIDTH / 2>(rows);
  }
}

// Writes `factor` times the transpose of `from`, which is [rows, columns]. Spare lanes get zeros.
inline void write_transposed(Matrix to, Matrix from, int64_t rows, int64_t columns, float factor) {
  for (int64_t first_row = 0; first_row < rows; first_row += LANES) {
    for (int64_t first_column = 0; first_column < columns; first_column += LANES) {
      const Matrix source = from.from(first_row, first_column);
      Floats<LANES> square[LANES];
#pragma GCC unroll 16
      for (int row = 0; row < LANES; ++row) {
        const bool exists = first_row + row < rows;
        square[row] = exists ? factor * load<LANES>(source.row(row)) : Floats<LANES>{};
      }
      transpose(square);
#pragma GCC unroll 16
      for (int row = 0; row < LANES; ++row) {
        store<LANES>(to.row(first_column + row) + first_row, square[row]);
      }
    }
  }
}

inline void fill_with_zeros(Matrix matrix, int64_t rows) {
  std::fill_n(matrix.data, rows * matrix.stride, 0.0f);
}

// One head of one sequence, in the caller's tensor.
class Head {
 public:
  Head(const Heads& tensor, Format format, const Sequence& sequence, int64_t head)
      : tensor(tensor),
        format(format),
        start(sequence.first_row * tensor.row_stride + head * tensor.head_stride) {}

  // Returns some rows as floats: where they lie if that will do, and otherwise copied to `room`.
  // Many rows are always copied, because at the tensor's stride they would share few cache sets.
  Matrix floats(Span rows, Matrix room) const {
    if (format == FLOAT32 && tensor.dim % LANES == 0 && rows.size() <= BLOCK) {
      return {.data = row<float>(rows.first), .stride = tensor.row_stride};
    }
    with_float_type(format, [&](auto zero) {
      const int64_t dim = tensor.dim;
      for (int64_t number = 0; number < rows.size(); ++number) {
        const auto* from = row<decltype(zero)>(rows.first + number);
        float* to = room.row(number);
        store<LANES>(to + room.stride - LANES, Floats<LANES>{});
        for_each_vector(0, dim, [&](auto lanes, int64_t column) {
          store<lanes>(to + column, load<lanes>(from + column));
        });
      }
    });
    return room;
  }

  // Stores the first rows of `values` as these rows, each multiplied by factor(its place in them).
  template <class Factor>
  void store_rows(Span rows, Matrix values, Factor factor) const {
    with_float_type(format, [&](auto zero) {
      const int64_t dim = tensor.dim;
      for (int64_t number = 0; number < rows.size(); ++number) {
        const float* from = values.row(number);
        auto* to = row<decltype(zero)>(rows.first + number);
        const float of_row = factor(number);
        for_each_vector(0, dim, [&](auto lanes, int64_t column) {
          store<lanes>(to + column, of_row * load<lanes>(from + column));
        });
      }
    });
  }

  void add_to(Upcoming& upcoming, int64_t first_row) const {
    with_float_type(format, [&](auto zero) {
      constexpr int64_t BYTES = sizeof zero;
      upcoming.add_tensor(row<decltype(zero)>(first_row), tensor.row_stride * BYTES,
                          tensor.dim * BYTES);
    });
  }

 private:
  template <class Element>
  INLINE Element* row(int64_t number) const {
    return (Element*)tensor.data + start + number * tensor.row_stride;
  }

  Heads tensor;
  Format format;
  int64_t start;
};
