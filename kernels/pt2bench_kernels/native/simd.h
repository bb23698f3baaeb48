// Vectors as wide as the CPU's registers, and their conversions to and from 16-bit floats.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__F16C__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))

#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64;
#elif defined(__AVX__)
constexpr int VECTOR_BYTES = 32;
#else
constexpr int VECTOR_BYTES = 16;  // NEON and SSE
#endif
constexpr int LANES = VECTOR_BYTES / 4;
constexpr int CACHE_LINE = 64;

typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Shorts __attribute__((vector_size(VECTOR_BYTES / 2)));

struct Half { uint16_t bits; };
struct BFloat { uint16_t bits; };

template <class To> INLINE To read(const void* from) {
  To value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
template <class From> INLINE void write(void* to, From value) { std::memcpy(to, &value, sizeof value); }

INLINE Floats load(const float* from) { return read<Floats>(from); }
INLINE void store(float* to, Floats value) { write(to, value); }

INLINE Words widen(const void* from) {
#if defined(__AVX2__) && defined(__F16C__) && !defined(__AVX512F__)
  return (Words)_mm256_cvtepu16_epi32(read<__m128i>(from));  // GCC would take four instructions.
#else
  return __builtin_convertvector(read<Shorts>(from), Words);
#endif
}

INLINE Floats load(const BFloat* from) { return (Floats)(widen(from) << 16); }
INLINE void store(BFloat* to, Floats value) {
  Words bits = (Words)value;
  Words nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  write(to, __builtin_convertvector(value == value ? nearest_even : Words{} + 0x7fc0, Shorts));
}

#if defined(__AVX512F__) && defined(__F16C__)
INLINE Floats load(const Half* from) { return _mm512_cvtph_ps(read<__m256i>(from)); }
INLINE void store(Half* to, Floats value) { write(to, _mm512_cvtps_ph(value, 0)); }
#elif defined(__F16C__)
INLINE Floats load(const Half* from) { return _mm256_cvtph_ps(read<__m128i>(from)); }
INLINE void store(Half* to, Floats value) { write(to, _mm256_cvtps_ph(value, 0)); }
#elif defined(__aarch64__)
INLINE Floats load(const Half* from) { return vcvt_f32_f16(read<float16x4_t>(from)); }
INLINE void store(Half* to, Floats value) { write(to, vcvt_f16_f32(value)); }
#else
typedef _Float16 Halves __attribute__((vector_size(VECTOR_BYTES / 2)));
INLINE Floats load(const Half* from) { return __builtin_convertvector(read<Halves>(from), Floats); }
INLINE void store(Half* to, Floats value) { write(to, __builtin_convertvector(value, Halves)); }
#endif

// The first `count` (< LANES) elements, without touching memory beyond them.
template <class T> INLINE Floats load_first(const T* from, int64_t count) {
  T lanes[LANES] = {};
  for (int lane = 0; lane < LANES; ++lane)
    if (lane < count) lanes[lane] = from[lane];
  return load(lanes);
}
template <class T> INLINE void store_first(T* to, Floats value, int64_t count) {
  T lanes[LANES];
  store(lanes, value);
  for (int lane = 0; lane < LANES; ++lane)
    if (lane < count) to[lane] = lanes[lane];
}

INLINE float scalar(const float* from) { return *from; }
template <class T> INLINE float scalar(const T* from) {
  T lanes[LANES] = {*from};
  return load(lanes)[0];
}

INLINE float sum_lanes(Floats value) {
  float total = 0;
  for (int lane = 0; lane < LANES; ++lane) total += value[lane];
  return total;
}
