// The inner loop of every pooled sum. A tile of the row stays in registers for the whole bag.
#include "pooled.h"

namespace {

constexpr int MOST_SUMS = 16;  // In vectors.
constexpr int64_t IDS_AHEAD_BYTES = 24 << 10;

struct Byte {
  uint8_t bits;
};

struct Nibbles {
  uint8_t bits;  // The low one is the even column.
};
template <class Element>
constexpr bool QUANTISED = sizeof(Element) == 1;
template <class Element>
constexpr int COLUMNS_IN = std::is_same_v<Element, Nibbles> ? 2 : 1;

// GCC keeps a vector of one lane out of the vector registers, which makes each addition crawl.
template <int L>
using Sums = std::conditional_t<L == 1, float, Floats<L>>;

template <int L>
INLINE Sums<L> summable(Floats<L> values) {
  return read<Sums<L>>(&values);
}

// Pools a tile of `VECTORS` vectors of `L` elements. The last may overlap the one before, and then
// writes the same sums twice, so no load is masked and none leaves the row.
//
// Each instruction in the loop over ids leaves the CPU room for fewer misses in flight. So it has
// no inner loop, and reads only the low half of an id, which serves for both widths. The commonest
// case has a `PLAIN` form, without scales, mask or padding.
template <class Element, int L, int VECTORS, bool PLAIN, class Id = uint32_t>
void pool_tile(const Rows& rows, const Pooler::Bags bags, int64_t first_element, int64_t elements) {
  constexpr int COLUMNS = COLUMNS_IN<Element>;
  constexpr int HEADER_BYTES = QUANTISED<Element> ? SCALE_AND_BIAS_BYTES : 0;
  constexpr int LOAD_BYTES = L * sizeof(Element);
  static constexpr float ONE = 1;

  // Whatever the loops read is copied here, so that it can stay in registers.
  const int64_t id_bytes = rows.ids.item_bytes();
  const int64_t row_bytes = rows.row_bytes;
  const int64_t bytes_ahead = rows.prefetcher.ahead * id_bytes;
  const int64_t bytes_near = rows.prefetcher.near * id_bytes;
  const int64_t bytes_before_tile = first_element * sizeof(Element);
  const int64_t last_load_byte = (elements - L) * sizeof(Element);
  // With no scales, the pointer stays on ONE, which spares a branch.
  const int64_t scale_step = !PLAIN && rows.scales;
  const int64_t padding = rows.padding;
  const Id id_mask = PLAIN ? ALL_BITS : rows.id_mask;
  const char* const tile_of_first_row = rows.table + bytes_before_tile;
  const char* const ids = (const char*)rows.ids.data;
  const char* const prefetch_until = ids + rows.prefetcher.until * id_bytes;
  const char* next_id = ids + bags.offsets[0] * id_bytes;
  const float* next_scale = rows.scales ? rows.scales + bags.offsets[0] : &ONE;
  auto address_of_tile = [=](const char* id) {
    return uintptr_t(tile_of_first_row) + read<Id>(id) * uintptr_t(row_bytes);
  };
  float* out = bags.out + first_element * COLUMNS;

  for (int64_t bag = 0; bag < bags.count; ++bag) {
    const char* const end_id = ids + bags.offsets[bag + 1] * id_bytes;
    const bool divides = bags.mean && end_id > next_id;
    const float factor = divides ? float(id_bytes) / (end_id - next_id) : 1.0f;
    // Amid random reads, the CPU's own prefetcher loses track of the output and the scales.
    if (bags.out_stride) {
      const uintptr_t later_out = uintptr_t(out) + 2 * bags.out_stride * sizeof(float);
      prefetch_all_lines(later_out, VECTORS * L * COLUMNS * sizeof(float));
    }
    // The next piece's ids are validated before its rows are read, with nothing to hide a wait.
    prefetch_all_lines(uintptr_t(next_id) + IDS_AHEAD_BYTES, 2 * CACHE_LINE);
    if (scale_step) {
      prefetch_all_lines(uintptr_t(next_scale) + 4 * CACHE_LINE, 2 * CACHE_LINE);
    }
    Sums<L> sums[VECTORS * COLUMNS];
    float biases = 0;
#pragma GCC unroll 16
    for (int v = 0; v < VECTORS * COLUMNS; ++v) {
      sums[v] = Sums<L>{};
    }

    for (; next_id < end_id; next_id += id_bytes) {
      if (next_id < prefetch_until) {
        prefetch(address_of_tile(next_id + bytes_ahead));
        if (bytes_near) {
          constexpr int BEFORE_LAST_LOAD = HEADER_BYTES + (VECTORS - 1) * LOAD_BYTES;
          const uintptr_t coming = address_of_tile(next_id + bytes_near);
#pragma GCC unroll 16
          for (int byte = CACHE_LINE; byte < BEFORE_LAST_LOAD + 1; byte += CACHE_LINE) {
            prefetch(coming + byte);
          }
          prefetch(coming + last_load_byte + HEADER_BYTES + LOAD_BYTES - 1);
        }
      }
      const int64_t id = read<Id>(next_id) & id_mask;
      if (PLAIN || id != padding) {
        const char* tile = tile_of_first_row + id * row_bytes;
        float scale = PLAIN ? 1 : *next_scale;
        if constexpr (QUANTISED<Element>) {
          const Floats<4> header = from_halves(read<uint32_t>(tile - bytes_before_tile)) * scale;
          scale = header[0];
          biases += header[1];
        }
#pragma GCC unroll 16
        for (int v = 0; v < VECTORS; ++v) {
          const int64_t byte = v < VECTORS - 1 ? v * LOAD_BYTES : last_load_byte;
          auto* values = (const Element*)(tile + HEADER_BYTES + byte);
          if constexpr (!QUANTISED<Element>) {
            sums[v] += scale * summable<L>(load<L>(values));
          } else if constexpr (COLUMNS == 1) {
            sums[v] += scale * summable<L>(to_floats<L>(widen<L>(&values->bits)));
          } else {
            const Ints<L> both = widen<L>(&values->bits);
            sums[2 * v] += scale * summable<L>(to_floats<L>(both & 15));
            sums[2 * v + 1] += scale * summable<L>(to_floats<L>(both >> 4));
          }
        }
      }
      next_scale += scale_step;
    }

#pragma GCC unroll 16
    for (int v = 0; v < VECTORS; ++v) {
      const int64_t element = v < VECTORS - 1 ? v * L : elements - L;
      float* to = out + element * COLUMNS;
      if constexpr (!QUANTISED<Element>) {
        write(to, factor * sums[v]);
      } else if constexpr (COLUMNS == 1) {
        write(to, factor * (sums[v] + biases));
      } else {
        float even[L];
        float odd[L];
        write(even, factor * (sums[2 * v] + biases));
        write(odd, factor * (sums[2 * v + 1] + biases));
#pragma omp simd
        for (int lane = 0; lane < L; ++lane) {
          to[2 * lane] = even[lane];
          to[2 * lane + 1] = odd[lane];
        }
      }
    }
    out += bags.out_stride;
  }
}

// Returns the form with the fewest vectors that cover `elements`, none of them wider than that.
template <class Element, bool PLAIN = false, int L = LANES,
          int VECTORS = MOST_SUMS / COLUMNS_IN<Element>>
Pooler::Kernel kernel_for(int64_t elements) {
  if constexpr (VECTORS > 1) {
    if (elements <= (VECTORS - 1) * L) {
      return kernel_for<Element, PLAIN, L, VECTORS - 1>(elements);
    }
  } else if constexpr (L > 1) {
    constexpr int NARROWER_VECTORS = L == 2 ? 1 : 2;
    if (elements < L) {
      return kernel_for<Element, PLAIN, L / 2, NARROWER_VECTORS>(elements);
    }
  }
  return pool_tile<Element, L, VECTORS, PLAIN>;
}

using KernelChooser = Pooler::Kernel (*)(int64_t elements);

constexpr KernelChooser CHOOSERS_BY_FORMAT[] = {
    kernel_for<float>, kernel_for<Half>, kernel_for<BFloat>, kernel_for<Byte>, kernel_for<Nibbles>,
};

// A table whose ids exceed 32 bits can only be narrow, so an element at a time will do.
template <class Element>
constexpr Pooler::Kernel FOR_LONG_IDS =
    pool_tile<Element, /*L=*/1, /*VECTORS=*/1, /*PLAIN=*/false, uint64_t>;

constexpr Pooler::Kernel FOR_LONG_IDS_BY_FORMAT[] = {
    FOR_LONG_IDS<float>, FOR_LONG_IDS<Half>,    FOR_LONG_IDS<BFloat>,
    FOR_LONG_IDS<Byte>,  FOR_LONG_IDS<Nibbles>,
};

}  // namespace

Pooler::Pooler(Format format, int64_t dim, const Rows& rows, bool ids_exceed_32_bits) {
  const int64_t columns_per_element = format == INT4 ? 2 : 1;
  const int64_t elements = dim / columns_per_element;
  tile_elements = ids_exceed_32_bits ? 1 : MOST_SUMS * LANES / columns_per_element;
  full_tiles = (elements - 1) / tile_elements;
  last_tile_elements = elements - full_tiles * tile_elements;
  if (ids_exceed_32_bits) {
    pool_full_tile = FOR_LONG_IDS_BY_FORMAT[format];
    pool_last_tile = pool_full_tile;
    return;
  }
  const bool plain =
      format == FLOAT32 && !rows.scales && rows.id_mask == ALL_BITS && rows.padding < 0;
  const KernelChooser choose =
      plain ? kernel_for<float, /*PLAIN=*/true> : CHOOSERS_BY_FORMAT[format];
  pool_full_tile = choose(tile_elements);
  pool_last_tile = choose(last_tile_elements);
}

// Each tile takes all the bags, and prefetches its own part of the rows.
void Pooler::pool_by_tiles(const Rows& rows, const Bags& bags) const {
  for (int64_t tile = 0; tile < full_tiles; ++tile) {
    pool_full_tile(rows, bags, /*first_element=*/tile * tile_elements, tile_elements);
  }
  pool_last_tile(rows, bags, /*first_element=*/full_tiles * tile_elements, last_tile_elements);
}
