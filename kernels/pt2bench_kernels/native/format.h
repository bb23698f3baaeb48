// How a tensor's numbers are stored. interface.py mirrors `Format`.
#pragma once

#include "simd.h"

enum Format : int64_t { FLOAT32, FLOAT16, BFLOAT16, INT8, INT4 };

// Calls body with a zero that has the type of one of the three formats of floats.
template <class Body>
INLINE void with_float_type(Format format, Body body) {
  if (format == FLOAT32) {
    body(float{});
  } else if (format == FLOAT16) {
    body(Half{});
  } else {
    body(BFloat{});
  }
}
