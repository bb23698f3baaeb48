// Jagged to padded and back. All work on bytes, and write each byte of the result once.
#include <algorithm>
#include <cstring>

#include "prefetch.h"

// The bags' places on both sides. interface.py mirrors it.
struct Layout {
  Integers offsets;
  int64_t jagged_rows;
  int64_t bags;
  int64_t max_length;
  int64_t row_bytes;
};

namespace {

constexpr int64_t PARALLEL_BYTES = 1 << 18;
constexpr int64_t BYTES_AHEAD = 1024;

using Bytes = Vector<char, VECTOR_BYTES>;

// Writes `bytes` bytes, where `source(offset)` points to those that belong at `offset`.
// It calls no memcpy, because most bags are short. The last vector may overlap the one before.
template <int WIDTH = VECTOR_BYTES, class Source>
INLINE void write_bytes(char* to, int64_t bytes, Source source) {
  using Part = Vector<char, WIDTH>;
  if (bytes >= WIDTH) {
    if constexpr (WIDTH == VECTOR_BYTES) {
      for (int64_t offset = 0; offset + WIDTH < bytes; offset += WIDTH) {
        __builtin_prefetch(to + offset + BYTES_AHEAD, /*for_writing=*/1);
        __builtin_prefetch(source(offset + BYTES_AHEAD));
        write(to + offset, read<Part>(source(offset)));
      }
    } else {
      write(to, read<Part>(source(0)));
    }
    write(to + bytes - WIDTH, read<Part>(source(bytes - WIDTH)));
  } else {
#if defined(HAS_AVX2) && defined(__AVX512BW__)
    const uint64_t mask = (uint64_t(1) << bytes) - 1;
    _mm512_mask_storeu_epi8(to, mask, _mm512_maskz_loadu_epi8(mask, source(0)));
#else
    if constexpr (WIDTH > 1) {
      write_bytes<WIDTH / 2>(to, bytes, source);
    }
#endif
  }
}

INLINE void copy(char* to, const char* from, int64_t bytes) {
  write_bytes(to, bytes, [=](int64_t offset) { return from + offset; });
}

INLINE void fill(char* to, int64_t bytes, const Bytes& pattern) {
  write_bytes(to, bytes, [&](int64_t) { return &pattern; });
}

struct Bag {
  int64_t first_row;  // On the jagged side.
  int64_t rows;
  int64_t kept_rows;    // Those that fit on the padded side.
  int64_t padded_byte;  // Where it starts there.
};

// Validates the offsets, and calls body(bag) for each bag.
template <class Body>
int64_t for_each_bag(Layout layout, int64_t threads, Body body) {
  if (!offsets_valid(layout.offsets, layout.bags, layout.jagged_rows)) {
    return BAD_INPUT;
  }
  const int64_t most_rows = std::max(layout.jagged_rows, layout.bags * layout.max_length);
  if (most_rows * layout.row_bytes < PARALLEL_BYTES) {
    threads = 1;
  }
  // A write of bytes could change anything shared, so only private copies stay in registers.
#pragma omp parallel for schedule(static) num_threads(threads) firstprivate(body, layout)
  for (int64_t number = 0; number < layout.bags; ++number) {
    const int64_t first_row = layout.offsets[number];
    const int64_t rows = layout.offsets[number + 1] - first_row;
    body(Bag{
        .first_row = first_row,
        .rows = rows,
        .kept_rows = std::min(rows, layout.max_length),
        .padded_byte = number * layout.max_length * layout.row_bytes,
    });
  }
  return 0;
}

}  // namespace

// `padding` is one element.
extern "C" int64_t jagged_to_padded(const Layout& layout, const char* values, char* padded,
                                    const char* padding, int64_t element_bytes, int64_t threads) {
  const int64_t row_bytes = layout.row_bytes;
  const int64_t max_length = layout.max_length;
  Bytes pattern;
  for (int byte = 0; byte < VECTOR_BYTES; ++byte) {
    pattern[byte] = padding[byte % element_bytes];
  }
  return for_each_bag(layout, threads, [=](Bag bag) {
    char* to = padded + bag.padded_byte;
    copy(to, values + bag.first_row * row_bytes, bag.kept_rows * row_bytes);
    fill(to + bag.kept_rows * row_bytes, (max_length - bag.kept_rows) * row_bytes, pattern);
  });
}

extern "C" int64_t padded_to_jagged(const Layout& layout, const char* padded, char* values,
                                    int64_t threads) {
  const int64_t row_bytes = layout.row_bytes;
  const int64_t bag_bytes = layout.max_length * row_bytes;
  const int64_t bags_ahead = 1 + BYTES_AHEAD / std::max<int64_t>(bag_bytes, 1);
  const int64_t bytes_ahead = bags_ahead * bag_bytes;
  return for_each_bag(layout, threads, [=](Bag bag) {
    const char* from = padded + bag.padded_byte;
    char* to = values + bag.first_row * row_bytes;
    __builtin_prefetch(from + bytes_ahead);
    copy(to, from, bag.kept_rows * row_bytes);
    if (bag.rows > bag.kept_rows) {
      fill(to + bag.kept_rows * row_bytes, (bag.rows - bag.kept_rows) * row_bytes, Bytes{});
    }
  });
}

// Pads the rows of `table` that the ids name, with zeros.
extern "C" int64_t padded_lookup(const Layout& layout, const char* table, int64_t table_rows,
                                 const Integers& indices, char* padded, int64_t threads) {
  const Integers ids = indices;
  const int64_t id_count = layout.jagged_rows;
  const int64_t row_bytes = layout.row_bytes;
  const int64_t max_length = layout.max_length;
  if (!ids_valid(ids, /*first=*/0, id_count, table_rows)) {
    return BAD_INPUT;
  }
  const Prefetcher prefetcher(prefetches.update, table, table_rows, row_bytes, id_count);
  return for_each_bag(layout, threads, [=](Bag bag) {
    char* to = padded + bag.padded_byte;
    fill(to + bag.kept_rows * row_bytes, (max_length - bag.kept_rows) * row_bytes, Bytes{});
    for (int64_t i = bag.first_row; i < bag.first_row + bag.kept_rows; ++i) {
      prefetcher.look_ahead(ids, i);
      if (row_bytes == 4) {  // A call would cost more than this copy.
        write(to, read<int32_t>(table + ids[i] * 4));
      } else {
        std::memcpy(to, table + ids[i] * row_bytes, row_bytes);
      }
      to += row_bytes;
    }
  });
}
