// Vectors of any width up to the CPU's, and their conversions to and from narrower numbers.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__AVX2__) && defined(__F16C__)
#define HAS_AVX2
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))

#if defined(HAS_AVX2) && defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64;
#elif defined(HAS_AVX2)
constexpr int VECTOR_BYTES = 32;
#else
constexpr int VECTOR_BYTES = 16;  // NEON and SSE
#endif
constexpr int LANES = VECTOR_BYTES / 4;
constexpr int CACHE_LINE = 64;

template <class T, int L> struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * L)));
};
template <class T, int L> using Vector = typename VectorOf<T, L>::type;
template <int L> using Floats = Vector<float, L>;
template <int L> using Ints = Vector<int32_t, L>;
template <int VALUE> using Constant = std::integral_constant<int, VALUE>;

struct Half { uint16_t bits; };
struct BFloat { uint16_t bits; };

// With fewer `BYTES` than it has, the rest of the result is zero.
template <class To, int BYTES = sizeof(To)> INLINE To read(const void* from) {
  To value{};
  std::memcpy(&value, from, BYTES);
  return value;
}
template <class From> INLINE void write(void* to, From value) { std::memcpy(to, &value, sizeof value); }

// GCC's own conversion would take several instructions.
template <int L, class T> INLINE Ints<L> widen(const T* from) {
#ifdef HAS_AVX2
  auto low = [&] { return _mm_cvtsi64_si128(read<int64_t, (sizeof(T) * L < 8 ? sizeof(T) * L : 8)>(from)); };
  constexpr bool BYTES = sizeof(T) == 1;
  if constexpr (L == 16 && BYTES) return (Ints<L>)_mm512_cvtepu8_epi32(read<__m128i>(from));
  else if constexpr (L == 16) return (Ints<L>)_mm512_cvtepu16_epi32(read<__m256i>(from));
  else if constexpr (L == 8 && BYTES) return (Ints<L>)_mm256_cvtepu8_epi32(low());
  else if constexpr (L == 8) return (Ints<L>)_mm256_cvtepu16_epi32(read<__m128i>(from));
  else if constexpr (L == 4) return (Ints<L>)(BYTES ? _mm_cvtepu8_epi32(low()) : _mm_cvtepu16_epi32(low()));
  else
#endif
    return __builtin_convertvector(read<Vector<T, L>>(from), Ints<L>);
}

#if defined(HAS_AVX2)
INLINE Floats<4> from_halves(uint64_t bits) { return _mm_cvtph_ps(_mm_cvtsi64_si128(bits)); }
INLINE uint64_t to_halves(Floats<4> value) { return _mm_cvtsi128_si64(_mm_cvtps_ph(value, 0)); }
#elif defined(__aarch64__)
INLINE Floats<4> from_halves(uint64_t bits) { return vcvt_f32_f16(vcreate_f16(bits)); }
INLINE uint64_t to_halves(Floats<4> value) { return (uint64_t)vcvt_f16_f32(value); }
#else
INLINE Floats<4> from_halves(uint64_t bits) { return __builtin_convertvector((Vector<_Float16, 4>)bits, Floats<4>); }
INLINE uint64_t to_halves(Floats<4> value) { return (uint64_t)__builtin_convertvector(value, Vector<_Float16, 4>); }
#endif

template <int L> INLINE Floats<L> load(const float* from) { return read<Floats<L>>(from); }
template <int L> INLINE Floats<L> load(const BFloat* from) { return (Floats<L>)(widen<L>(&from->bits) << 16); }
template <int L> INLINE Floats<L> load(const Half* from) {
#ifdef HAS_AVX2
  if constexpr (L == 16) return _mm512_cvtph_ps(read<__m256i>(from));
  else if constexpr (L == 8) return _mm256_cvtph_ps(read<__m128i>(from));
  else
#endif
  {
    Floats<4> four = from_halves(read<uint64_t, 2 * L>(from));
    return read<Floats<L>>(&four);
  }
}

template <int L> INLINE void store(float* to, Floats<L> value) { write(to, value); }
template <int L> INLINE void store(BFloat* to, Floats<L> value) {
  using Words = Vector<uint32_t, L>;
  Words bits = (Words)value, nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  write(to, __builtin_convertvector(value == value ? nearest_even : Words{} + 0x7fc0, Vector<uint16_t, L>));
}
template <int L> INLINE void store(Half* to, Floats<L> value) {
#ifdef HAS_AVX2
  if constexpr (L == 16) write(to, _mm512_cvtps_ph(value, 0));
  else if constexpr (L == 8) write(to, _mm256_cvtps_ph(value, 0));
  else
#endif
  {
    uint64_t bits = to_halves(read<Floats<4>, 4 * L>(&value));
    std::memcpy(to, &bits, 2 * L);
  }
}

// In halves, so that the additions need not wait for each other.
template <class T, int L> INLINE T sum_lanes(Vector<T, L> value) {
  if constexpr (L <= 2) {
    return L == 1 ? value[0] : value[0] + value[L - 1];
  } else {
    using Part = Vector<T, L / 2>;
    return sum_lanes<T, L / 2>(read<Part>(&value) + read<Part>((const char*)&value + sizeof(Part)));
  }
}

// Calls body(lanes, column) on vectors that cover [column, end) once, the widest first.
template <int L = LANES, class Body> INLINE void for_each_vector(int64_t column, int64_t end, Body body) {
  for (; column + L <= end; column += L) body(Constant<L>{}, column);
  if constexpr (L > 1)
    if (column < end) for_each_vector<L / 2>(column, end, body);
}
