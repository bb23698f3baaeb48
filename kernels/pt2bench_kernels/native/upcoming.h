// Fetches the rows of the next piece of work, a few at a time, while this one keeps the CPU busy.
#pragma once

#include <algorithm>

#include "simd.h"

class Upcoming {
 public:
  // Fetches nothing.
  Upcoming() = default;

  Upcoming(int64_t rows, int64_t rows_at_once) : rows_left(rows), rows_at_once(rows_at_once) {}

  void add_tensor(const void* first_row, int64_t stride_bytes, int64_t row_bytes) {
    tensors[tensor_count++] = {(const char*)first_row, stride_bytes, row_bytes};
  }

  INLINE void fetch_some() {
    if (rows_left > 0) {
      fetch(std::min(rows_at_once, rows_left));
    }
  }

 private:
  __attribute__((noinline)) void fetch(int64_t rows) {
    rows_left -= rows;
    for (int number = 0; number < tensor_count; ++number) {
      Tensor& tensor = tensors[number];
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t byte = 0; byte < tensor.row_bytes; byte += CACHE_LINE) {
          __builtin_prefetch(tensor.next_row + byte, /*rw=*/0, /*second level*/ 2);
        }
        tensor.next_row += tensor.stride_bytes;
      }
    }
  }

  struct Tensor {
    const char* next_row;
    int64_t stride_bytes;
    int64_t row_bytes;
  };

  static constexpr int MOST_TENSORS = 8;
  Tensor tensors[MOST_TENSORS];
  int tensor_count = 0;
  int64_t rows_left = 0;
  int64_t rows_at_once = 0;
};
