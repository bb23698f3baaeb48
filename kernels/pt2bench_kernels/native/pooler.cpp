// The inner loop of every pooled sum. A tile of the row stays in registers for the whole bag.
#include "pooled.h"

namespace {

constexpr int MOST_SUMS = 16;

struct Byte { uint8_t bits; };
struct Nibbles { uint8_t bits; };  // The low one is the even column.
template <class Element> constexpr bool QUANTISED = sizeof(Element) == 1;
template <class Element> constexpr int PARTS = std::is_same_v<Element, Nibbles> ? 2 : 1;

// Takes more than `FIXED` and at most `VECTORS` vectors of `L` elements. The last ones may overlap,
// and then write the same sums twice, so no load is masked and none leaves the row.
template <class Element, int L, int VECTORS, int FIXED>
void pool(const Rows& given, const Pooler::Bags& bags, int64_t first_element, int64_t elements) {
  constexpr int P = PARTS<Element>;
  const Rows rows = given;
  const int64_t skipped = first_element * sizeof(Element) + QUANTISED<Element> * SCALE_AND_BIAS_BYTES;
  auto at = [=](int v) -> int64_t { return v < FIXED ? v * L : std::min<int64_t>(v * L, elements - L); };
  float* out = bags.out + first_element * P;
  for (int64_t bag = 0, i = bags.offsets[0]; bag < bags.count; ++bag, out += bags.out_stride) {
    const int64_t last = bags.offsets[bag + 1];
    const float factor = bags.mean && last > i ? 1.0f / (last - i) : 1.0f;
    if (bags.out_stride > elements * P) {  // The CPU's own prefetcher does not cross pages.
      uintptr_t coming = uintptr_t(out) + 2 * bags.out_stride * sizeof(float);
      prefetch_span(coming, coming + elements * P * sizeof(float));
    }
    Floats<L> sums[VECTORS * P];
    float biases = 0;
#pragma GCC unroll 16
    for (int v = 0; v < VECTORS * P; ++v) sums[v] = Floats<L>{};
    for (; i < last; ++i) {
      rows.fetch(rows.ids, i);
      const int64_t id = rows.ids[i] & rows.mask;
      if (id == rows.padding) continue;
      const char* row = rows.table + id * rows.row_bytes;
      auto* values = (const Element*)(row + skipped);
      float scale = rows.scales ? rows.scales[i] : 1.0f;
      if constexpr (QUANTISED<Element>) {
        Floats<4> header = from_halves(read<uint32_t>(row)) * scale;
        scale = header[0], biases += header[1];
      }
#pragma GCC unroll 16
      for (int v = 0; v < VECTORS; ++v) {
        if constexpr (!QUANTISED<Element>) {
          sums[v] += scale * load<L>(values + at(v));
        } else if constexpr (P == 1) {
          sums[v] += scale * __builtin_convertvector(widen<L>(&values[at(v)].bits), Floats<L>);
        } else {
          Ints<L> both = widen<L>(&values[at(v)].bits);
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

template <class Element, int L = LANES> Pooler::Kernel kernel_for(int64_t elements) {
  if constexpr (L > 1)
    if (elements < L) return kernel_for<Element, L / 2>(elements);
  if constexpr (L == LANES) {
    if constexpr (PARTS<Element> == 1) {
      if (elements > 12 * L) return pool<Element, L, 16, 12>;
      if (elements > 8 * L) return pool<Element, L, 12, 8>;
    }
    if (elements > 6 * L) return pool<Element, L, 8, 6>;
    if (elements > 4 * L) return pool<Element, L, 6, 4>;
    if (elements > 2 * L) return pool<Element, L, 4, 2>;
    if (elements == L) return pool<Element, L, 1, 1>;
  }
  return pool<Element, L, L == 1 ? 1 : 2, 1>;
}

constexpr Pooler::Kernel (*KERNELS_BY_FORMAT[])(int64_t) = {
    kernel_for<float>, kernel_for<Half>, kernel_for<BFloat>, kernel_for<Byte>, kernel_for<Nibbles>};

}  // namespace

Pooler::Pooler(Format format, int64_t dim) {
  int64_t parts = format == INT4 ? 2 : 1, elements = dim / parts;
  tile = MOST_SUMS * LANES / parts, tiles = (elements - 1) / tile, rest = elements - tiles * tile;
  full = KERNELS_BY_FORMAT[format](tile), last = KERNELS_BY_FORMAT[format](rest);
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
