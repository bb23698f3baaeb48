// Products of small float32 matrices that are already in the caches.
#pragma once

#include "simd.h"
#include "upcoming.h"

// Rows of floats. Each has room for a whole number of vectors.
struct Matrix {
  float* data;
  int64_t stride;

  INLINE float* row(int64_t number) const {
    return data + number * stride;
  }

  INLINE Matrix from(int64_t first_row, int64_t first_column = 0) const {
    return {.data = row(first_row) + first_column, .stride = stride};
  }
};

// The left side of a product. It is read a number at a time, so it may be transposed for free.
struct Left {
  const float* data;
  int64_t row_stride;
  int64_t column_stride;
};

INLINE Left as_it_is(Matrix matrix) {
  return {.data = matrix.data, .row_stride = matrix.stride, .column_stride = 1};
}

INLINE Left transposed(Matrix matrix) {
  return {.data = matrix.data, .row_stride = 1, .column_stride = matrix.stride};
}

// `left` is [rows, depth], and `right` is [depth, columns]. The columns are whole vectors.
struct Product {
  Left left;
  Matrix right;
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

// Each element is summed along the depth in order, so it is the same however the rows are split.
void write_product(Matrix out, const Product& product, Upcoming& upcoming);
void add_product(Matrix out, const Product& product, Upcoming& upcoming);

constexpr int64_t round_up(int64_t size, int64_t unit) {
  return (size + unit - 1) / unit * unit;
}
