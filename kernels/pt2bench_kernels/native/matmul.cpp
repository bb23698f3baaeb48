// A product is cut into patches, each of which stays in registers for the whole depth.
#include "matmul.h"

#include <algorithm>

namespace {

#if defined(__aarch64__)
constexpr int MOST_VECTORS = 4;
#else
constexpr int MOST_VECTORS = LANES == 16 ? 4 : 2;  // AVX-512 has 32 registers, and the others 16.
#endif

// A narrow patch needs more rows, so that its additions need not wait for each other.
constexpr int most_rows(int vectors) {
  return vectors == 1 ? 8 : 6;
}

template <int ROWS, int VECTORS>
INLINE void multiply_patch(Matrix out, Left left, Matrix right, int64_t depth, bool adds) {
  Floats<LANES> sums[ROWS][VECTORS];
#pragma GCC unroll 8
  for (int row = 0; row < ROWS; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; ++v) {
      sums[row][v] = adds ? load<LANES>(out.row(row) + v * LANES) : Floats<LANES>{};
    }
  }

  const float* left_column = left.data;
  const float* right_row = right.data;
  for (int64_t step = 0; step < depth; ++step) {
    Floats<LANES> of_right[VECTORS];
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; ++v) {
      of_right[v] = load<LANES>(right_row + v * LANES);
    }
#pragma GCC unroll 8
    for (int row = 0; row < ROWS; ++row) {
      const float of_left = left_column[row * left.row_stride];
#pragma GCC unroll 4
      for (int v = 0; v < VECTORS; ++v) {
        sums[row][v] = multiply_add(in_all_lanes(of_left), of_right[v], sums[row][v]);
      }
    }
    left_column += left.column_stride;
    right_row += right.stride;
  }

#pragma GCC unroll 8
  for (int row = 0; row < ROWS; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; ++v) {
      store<LANES>(out.row(row) + v * LANES, sums[row][v]);
    }
  }
}

// Fills `VECTORS` vectors of each row, with the tallest patches first.
template <int VECTORS, int ROWS = most_rows(VECTORS)>
void multiply_rows(Matrix out, Left left, Matrix right, int64_t rows, int64_t depth, bool adds,
                   Upcoming& upcoming) {
  for (; rows >= ROWS; rows -= ROWS) {
    upcoming.fetch_some();
    multiply_patch<ROWS, VECTORS>(out, left, right, depth, adds);
    out = out.from(ROWS);
    left.data += ROWS * left.row_stride;
  }
  if constexpr (ROWS > 1) {
    if (rows) {
      multiply_rows<VECTORS, ROWS - 1>(out, left, right, rows, depth, adds, upcoming);
    }
  }
}

// Fills the columns from `column` on, with the widest patches first.
template <int VECTORS = MOST_VECTORS>
INLINE void multiply(Matrix out, const Product& product, bool adds, Upcoming& upcoming,
                     int64_t column = 0) {
  for (; column + VECTORS * LANES <= product.columns; column += VECTORS * LANES) {
    const Matrix right = product.right.from(0, column);
    multiply_rows<VECTORS>(out.from(0, column), product.left, right, product.rows, product.depth,
                           adds, upcoming);
  }
  if constexpr (VECTORS > 1) {
    multiply<VECTORS - 1>(out, product, adds, upcoming, column);
  }
}

}  // namespace

void write_product(Matrix out, const Product& product, Upcoming& upcoming) {
  multiply(out, product, /*adds=*/false, upcoming);
}

void add_product(Matrix out, const Product& product, Upcoming& upcoming) {
  multiply(out, product, /*adds=*/true, upcoming);
}
