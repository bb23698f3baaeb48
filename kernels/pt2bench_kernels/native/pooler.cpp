// The inner loop of every pooled sum. A tile of the row stays in registers for the whole bag.
#include "pooled.h"

namespace {

constexpr int MOST_SUMS = 16;

struct Byte { uint8_t bits; };
struct Nibbles { uint8_t bits; };  // The low one is the even column.
template <class Element> constexpr bool QUANTISED = sizeof(Element) == 1;
template <class Element> constexpr int PARTS = std::is_same_v<Element, Nibbles> ? 2 : 1;

// Takes `VECTORS` vectors of `L` elements. The last may overlap the one before, and then writes the
// same sums twice, so no load is masked and none leaves the row.
//
// Each instruction in the loop over ids leaves the CPU room for fewer misses in flight. So it has no
// inner loop, and reads only the low half of an id, which serves for both widths. The commonest
// case has a `PLAIN` form, without scales, mask or padding.
template <class Element, int L, int VECTORS, bool PLAIN, class Id = uint32_t>
void pool(const Rows& rows, const Pooler::Bags bags, int64_t first_element, int64_t elements) {
  constexpr int P = PARTS<Element>, HEADER = QUANTISED<Element> * SCALE_AND_BIAS_BYTES;
  constexpr int VECTOR = L * sizeof(Element);
  static constexpr float ONE = 1;
  const int64_t id_bytes = rows.ids.wide ? 8 : 4, row_bytes = rows.row_bytes;
  const int64_t ahead = rows.fetch.ahead * id_bytes, near = rows.fetch.near * id_bytes;
  const int64_t skipped = first_element * sizeof(Element), tail = (elements - L) * sizeof(Element);
  const int64_t scale_step = !PLAIN && rows.scales, padding = rows.padding;
  const Id mask = PLAIN ? -1 : rows.mask;
  const char *const tile = rows.table + skipped, *const ids = (const char*)rows.ids.data;
  const char *const until = ids + rows.fetch.until * id_bytes, *next = ids + bags.offsets[0] * id_bytes;
  const float* scales = rows.scales ? rows.scales + bags.offsets[0] : &ONE;
  auto row_at = [=](const char* id) { return uintptr_t(tile) + read<Id>(id) * uintptr_t(row_bytes); };
  auto at = [=](int v) -> int64_t { return v < VECTORS - 1 ? v * L : elements - L; };
  float* out = bags.out + first_element * P;
  for (int64_t bag = 0; bag < bags.count; ++bag, out += bags.out_stride) {
    const char* const last = ids + bags.offsets[bag + 1] * id_bytes;
    const float factor = bags.mean && last > next ? float(id_bytes) / (last - next) : 1.0f;
    if (bags.out_stride)  // Amid random reads, the CPU's own prefetcher loses track of the output.
      prefetch_span(uintptr_t(out) + 2 * bags.out_stride * sizeof(float), VECTORS * L * P * sizeof(float));
    if (scale_step) prefetch_span(uintptr_t(scales) + 4 * CACHE_LINE, 2 * CACHE_LINE);
    Floats<L> sums[VECTORS * P];
    float biases = 0;
#pragma GCC unroll 16
    for (int v = 0; v < VECTORS * P; ++v) sums[v] = Floats<L>{};
    for (; next < last; next += id_bytes, scales += scale_step) {
      if (next < until) {
        prefetch(row_at(next + ahead));
        if (near) {
          const uintptr_t coming = row_at(next + near);
#pragma GCC unroll 16
          for (int byte = CACHE_LINE; byte < HEADER + (VECTORS - 1) * VECTOR + 1; byte += CACHE_LINE)
            prefetch(coming + byte);
          prefetch(coming + tail + HEADER + VECTOR - 1);
        }
      }
      const int64_t id = read<Id>(next) & mask;
      if (!PLAIN && id == padding) continue;
      const char* row = tile + id * row_bytes;
      float scale = PLAIN ? 1 : *scales;
      if constexpr (QUANTISED<Element>) {
        Floats<4> header = from_halves(read<uint32_t>(row - skipped)) * scale;
        scale = header[0], biases += header[1];
      }
#pragma GCC unroll 16
      for (int v = 0; v < VECTORS; ++v) {
        auto* values = (const Element*)(row + HEADER + (v < VECTORS - 1 ? v * VECTOR : tail));
        if constexpr (!QUANTISED<Element>) {
          sums[v] += scale * load<L>(values);
        } else if constexpr (P == 1) {
          sums[v] += scale * __builtin_convertvector(widen<L>(&values->bits), Floats<L>);
        } else {
          Ints<L> both = widen<L>(&values->bits);
          sums[2 * v] += scale * __builtin_convertvector(both & 15, Floats<L>);
          sums[2 * v + 1] += scale * __builtin_convertvector(both >> 4, Floats<L>);
        }
      }
    }
#pragma GCC unroll 16
    for (int v = 0; v < VECTORS; ++v) {
      if constexpr (!QUANTISED<Element>) {
        write(out + at(v), factor * sums[v]);
      } else if constexpr (P == 1) {
        write(out + at(v), factor * (sums[v] + biases));
      } else {
        float even[L], odd[L], *to = out + 2 * at(v);
        write(even, factor * (sums[2 * v] + biases)), write(odd, factor * (sums[2 * v + 1] + biases));
#pragma omp simd
        for (int lane = 0; lane < L; ++lane) to[2 * lane] = even[lane], to[2 * lane + 1] = odd[lane];
      }
    }
  }
}

template <class Element, bool PLAIN = false, int L = LANES, int VECTORS = MOST_SUMS / PARTS<Element>>
Pooler::Kernel kernel_for(int64_t elements) {
  if constexpr (VECTORS > 1) {
    if (elements <= (VECTORS - 1) * L) return kernel_for<Element, PLAIN, L, VECTORS - 1>(elements);
  } else if constexpr (L > 1) {
    if (elements < L) return kernel_for<Element, PLAIN, L / 2, L == 2 ? 1 : 2>(elements);
  }
  return pool<Element, L, VECTORS, PLAIN>;
}

constexpr Pooler::Kernel (*KERNELS_BY_FORMAT[])(int64_t) = {
    kernel_for<float>, kernel_for<Half>, kernel_for<BFloat>, kernel_for<Byte>, kernel_for<Nibbles>};

// A table with so many rows can only be narrow, so a column at a time will do.
template <class Element> constexpr Pooler::Kernel BY_COLUMN = pool<Element, 1, 1, false, uint64_t>;
constexpr Pooler::Kernel FOR_LONG_IDS[] = {BY_COLUMN<float>, BY_COLUMN<Half>, BY_COLUMN<BFloat>, BY_COLUMN<Byte>,
                                           BY_COLUMN<Nibbles>};

}  // namespace

Pooler::Pooler(Format format, int64_t dim, const Rows& rows, bool long_ids) {
  const bool plain = format == FLOAT32 && !rows.scales && rows.mask == -1 && rows.padding < 0;
  auto* const choose = plain ? kernel_for<float, true> : KERNELS_BY_FORMAT[format];
  int64_t parts = format == INT4 ? 2 : 1, elements = dim / parts;
  tile = long_ids ? 1 : MOST_SUMS * LANES / parts, tiles = (elements - 1) / tile, rest = elements - tiles * tile;
  full = long_ids ? FOR_LONG_IDS[format] : choose(tile), last = long_ids ? full : choose(rest);
}

// A bag at a time, so that its rows are still in the cache for each later tile.
void Pooler::by_tiles(Rows rows, const Bags& bags) const {
  const int64_t until = rows.fetch.until;
  for (int64_t bag = 0; bag < bags.count; ++bag) {
    const Bags one{bags.offsets.from(bag), 1, bags.mean, bags.out + bag * bags.out_stride, bags.out_stride};
    for (int64_t number = 0; number <= tiles; ++number) {
      rows.fetch.until = number ? 0 : until;
      if (number < tiles) full(rows, one, number * tile, tile);
      else last(rows, one, number * tile, rest);
    }
  }
}
