#include "numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace emu {
namespace {

struct Encoding {
  int mantissa_bits, bias;
  uint32_t sign, largest, infinity; // bit patterns; e4m3 has no infinity
  uint32_t overflow;
  float smallest;
};
constexpr Encoding ENCODINGS[] = {
    {7, 127, 0x8000, 0x7F7F, 0x7F80, 0x7F80, 0x1p-133f},
    {10, 15, 0x8000, 0x7BFF, 0x7C00, 0x7C00, 0x1p-24f},
    {3, 7, 0x80, 0x7E, 0, 0x7E, 0x1p-9f},
    {2, 15, 0x80, 0x7B, 0x7C, 0x7B, 0x1p-16f},
};

typedef float Floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t Words __attribute__((vector_size(32), aligned(4), may_alias));

// Decodes eight words. The first elements of all go to to[0..7], the second ones `plane` further on, and so on.
__attribute__((always_inline)) inline void widen(float *to, const uint32_t *from, size_t plane, Format format) {
  const Words words = *reinterpret_cast<const Words *>(from);
  if (format == Format::bf16) {
    *reinterpret_cast<Words *>(to) = words << 16;
    *reinterpret_cast<Words *>(to + plane) = words & ~0xFFFF;
    return;
  }
  const Encoding &e = ENCODINGS[static_cast<int>(format)];
  const int width = 8 * static_cast<int>(bytes_of(format));
  for (int shift = 0; shift < 32; shift += width, to += plane) {
    const Words bits = words >> shift & static_cast<int>(e.sign - 1);
    const Words normal = (bits << (23 - e.mantissa_bits)) + ((127 - e.bias) << 23);
    const Floats subnormal = __builtin_convertvector(bits, Floats) * e.smallest;
    const Words finite = bits >> e.mantissa_bits ? normal : (Words)subnormal;
    const Words special = bits == static_cast<int>(e.infinity) ? Words{} + 0x7F800000 : Words{} + 0x7FFFFFFF;
    const Words sign = words << (32 - width - shift) & INT32_MIN;
    *reinterpret_cast<Words *>(to) = (bits > static_cast<int>(e.largest) ? special : finite) | sign;
  }
}

} // namespace

float2 widen_pair(uint32_t pair, Format format) {
  const uint32_t words[8] = {pair};
  float values[4 * 8];
  widen(values, words, 8, format);
  return {values[0], values[8]};
}

uint32_t narrow(float value, Format format) {
  const Encoding &e = ENCODINGS[static_cast<int>(format)];
  if (std::isnan(value)) return e.sign - 1;
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  const int exponent = static_cast<int>(bits >> 23 & 0xFF);
  const uint32_t significand = (bits & 0x7FFFFF) | (exponent ? 0x800000 : 0);
  const int rebiased = std::max(exponent, 1) - 127 + e.bias; // below 1 for a subnormal result
  const int dropped = std::min(23 - e.mantissa_bits + std::max(1 - rebiased, 0), 25);
  const uint32_t rounded = (significand + (1u << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  const uint32_t magnitude = (std::max(rebiased - 1, 0) << e.mantissa_bits) + rounded;
  return std::min(magnitude, e.overflow) | (bits >> 31 ? e.sign : 0);
}

// Products of narrow values are exact in fp32, so the result is the same with or without fused multiply-add.
#if defined(__x86_64__) && __GNUC__ >= 12
__attribute__((target_clones("arch=x86-64-v3", "default")))
#endif
static void
multiply_add_vectors(float *d, const uint32_t *a, const uint32_t *b, size_t m, size_t n, Format format) {
  const size_t planes = 4 / bytes_of(format);
  alignas(32) static float a_values[128 * 4 * DEPTH];
  for (size_t row = 0; row < m; row++) widen(&a_values[row * 4 * DEPTH], &a[row * DEPTH], 8, format);
  for (size_t column = 0; column < n; column += 8) {
    alignas(32) float b_values[4 * DEPTH * 8];
    for (size_t i = 0; i < DEPTH; i++) widen(&b_values[i * 8], &b[i * n + column], DEPTH * 8, format);
    for (size_t row = 0; row < m; row += 8) {
      Floats sums[8];
#pragma GCC unroll 8
      for (size_t r = 0; r < 8; r++) sums[r] = *reinterpret_cast<Floats *>(&d[(row + r) * n + column]);
      for (size_t k = 0; k < planes * DEPTH; k++) {
#pragma GCC unroll 8
        for (size_t r = 0; r < 8; r++)
          sums[r] += a_values[(row + r) * 4 * DEPTH + k] * *reinterpret_cast<Floats *>(&b_values[k * 8]);
      }
#pragma GCC unroll 8
      for (size_t r = 0; r < 8; r++) *reinterpret_cast<Floats *>(&d[(row + r) * n + column]) = sums[r];
    }
  }
}

void multiply_add(float *d, const uint32_t *a, const uint32_t *b, size_t m, size_t n, Format format) {
  multiply_add_vectors(d, a, b, m, n, format);
}

} // namespace emu
