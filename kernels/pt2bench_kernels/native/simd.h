// Vectors of any width up to the CPU's, and their conversions to and from narrower numbers.
//
// `L` is always a vector's number of lanes. These are GCC's vectors: a cast between two of them
// keeps the bits, a comparison gives -1 or 0 in each lane, `?:` chooses lane by lane, and
// `Floats<L>{} + x` has x in every lane.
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
constexpr int LANES = VECTOR_BYTES / sizeof(float);
constexpr int CACHE_LINE = 64;

template <class T, int L>
struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * L)));
};
template <class T, int L>
using Vector = typename VectorOf<T, L>::type;
template <int L>
using Floats = Vector<float, L>;
template <int L>
using Ints = Vector<int32_t, L>;
template <int L>
using Words = Vector<uint32_t, L>;

struct Half {
  uint16_t bits;
};

struct BFloat {
  uint16_t bits;
};

// Reads from any address. With fewer `BYTES` than it has, the rest of the result is zero.
template <class To, int BYTES = sizeof(To)>
INLINE To read(const void* from) {
  To value{};
  std::memcpy(&value, from, BYTES);
  return value;
}

template <class From>
INLINE void write(void* to, From value) {
  std::memcpy(to, &value, sizeof value);
}

// Reads unsigned numbers of 8 or 16 bits. GCC's own conversion would take several instructions.
template <int L, class T>
INLINE Ints<L> widen(const T* from) {
#ifdef HAS_AVX2
  constexpr bool FROM_BYTES = sizeof(T) == 1;
  if constexpr (L == 16 && FROM_BYTES) {
    return (Ints<L>)_mm512_cvtepu8_epi32(read<__m128i>(from));
  } else if constexpr (L == 16) {
    return (Ints<L>)_mm512_cvtepu16_epi32(read<__m256i>(from));
  } else if constexpr (L == 8 && FROM_BYTES) {
    return (Ints<L>)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<int64_t>(from)));
  } else if constexpr (L == 8) {
    return (Ints<L>)_mm256_cvtepu16_epi32(read<__m128i>(from));
  } else if constexpr (L == 4 && FROM_BYTES) {
    return (Ints<L>)_mm_cvtepu8_epi32(_mm_cvtsi64_si128(read<int64_t, 4>(from)));
  } else if constexpr (L == 4) {
    return (Ints<L>)_mm_cvtepu16_epi32(_mm_cvtsi64_si128(read<int64_t>(from)));
  }
#endif
  return __builtin_convertvector(read<Vector<T, L>>(from), Ints<L>);
}

template <int L>
INLINE Floats<L> to_floats(Ints<L> value) {
  return __builtin_convertvector(value, Floats<L>);
}

#if defined(HAS_AVX2)
INLINE Floats<4> from_halves(uint64_t bits) {
  return _mm_cvtph_ps(_mm_cvtsi64_si128(bits));
}

INLINE uint64_t to_halves(Floats<4> value) {
  return _mm_cvtsi128_si64(_mm_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}
#elif defined(__aarch64__)
INLINE Floats<4> from_halves(uint64_t bits) {
  return vcvt_f32_f16(vcreate_f16(bits));
}

INLINE uint64_t to_halves(Floats<4> value) {
  return (uint64_t)vcvt_f16_f32(value);
}
#else
INLINE Floats<4> from_halves(uint64_t bits) {
  return __builtin_convertvector((Vector<_Float16, 4>)bits, Floats<4>);
}

INLINE uint64_t to_halves(Floats<4> value) {
  return (uint64_t)__builtin_convertvector(value, Vector<_Float16, 4>);
}
#endif

template <int L>
INLINE Floats<L> load(const float* from) {
  return read<Floats<L>>(from);
}

template <int L>
INLINE Floats<L> load(const BFloat* from) {
  return (Floats<L>)(widen<L>(&from->bits) << 16);
}

template <int L>
INLINE Floats<L> load(const Half* from) {
  if constexpr (L <= 4) {
    const Floats<4> four = from_halves(read<uint64_t, L * sizeof(Half)>(from));
    return read<Floats<L>>(&four);
#ifdef HAS_AVX2
  } else if constexpr (L == 8) {
    return _mm256_cvtph_ps(read<__m128i>(from));
  } else {
    return _mm512_cvtph_ps(read<__m256i>(from));
#endif
  }
}

template <int L>
INLINE void store(float* to, Floats<L> value) {
  write(to, value);
}

template <int L>
INLINE void store(BFloat* to, Floats<L> value) {
  constexpr uint32_t NOT_A_NUMBER = 0x7fc0;
  const Words<L> bits = (Words<L>)value;
  const Words<L> is_odd = (bits >> 16) & 1;
  const Words<L> nearest_even = (bits + 0x7fff + is_odd) >> 16;
  const Words<L> rounded = value == value ? nearest_even : Words<L>{} + NOT_A_NUMBER;
  write(to, __builtin_convertvector(rounded, Vector<uint16_t, L>));
}

template <int L>
INLINE void store(Half* to, Floats<L> value) {
  if constexpr (L <= 4) {
    const uint64_t bits = to_halves(read<Floats<4>, L * sizeof(float)>(&value));
    std::memcpy(to, &bits, L * sizeof(Half));
#ifdef HAS_AVX2
  } else if constexpr (L == 8) {
    write(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  } else {
    write(to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#endif
  }
}

// `Floats<L>{} + x` would cost an addition, which turns -0 into 0.
INLINE Floats<LANES> in_all_lanes(float value) {
  return value - Floats<LANES>{};
}

// Returns `a * b + c`. Some CPUs' tunings keep GCC from fusing that by itself inside a sum.
INLINE Floats<LANES> multiply_add(Floats<LANES> a, Floats<LANES> b, Floats<LANES> c) {
#if defined(HAS_AVX2) && defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(HAS_AVX2) && defined(__FMA__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

// Adds the upper lanes to the lower ones, so that the additions need not wait for each other.
template <class T, int L>
INLINE T sum_lanes(Vector<T, L> value) {
  if constexpr (L == 1) {
    return value[0];
  } else if constexpr (L == 2) {
    return value[0] + value[1];
  } else {
    using Part = Vector<T, L / 2>;
    const Part lower = read<Part>(&value);
    const Part upper = read<Part>((const char*)&value + sizeof(Part));
    return sum_lanes<T, L / 2>(lower + upper);
  }
}

// Calls body(lanes, column) on vectors that cover [column, end) once, the widest first.
// `lanes` is a constant, which can be a template's argument.
template <int L = LANES, class Body>
INLINE void for_each_vector(int64_t column, int64_t end, Body body) {
  for (; column + L <= end; column += L) {
    body(std::integral_constant<int, L>{}, column);
  }
  if constexpr (L > 1) {
    if (column < end) {
      for_each_vector<L / 2>(column, end, body);
    }
  }
}
