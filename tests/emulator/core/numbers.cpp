#include "numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

namespace emu {
namespace {

struct Encoding {
  int mantissa_bits, bias;
  uint32_t sign, largest, infinity; // bit patterns; e4m3 has no infinity
  uint32_t overflow;
};
constexpr Encoding ENCODINGS[] = {
    {7, 127, 0x8000, 0x7F7F, 0x7F80, 0x7F80},
    {10, 15, 0x8000, 0x7BFF, 0x7C00, 0x7C00},
    {3, 7, 0x80, 0x7E, 0, 0x7E},
    {2, 15, 0x80, 0x7B, 0x7C, 0x7B},
};

float magnitude_of(uint32_t bits, const Encoding &e) {
  if (bits > e.largest) return bits == e.infinity ? INFINITY : NAN;
  const uint32_t one = 1u << e.mantissa_bits;
  const int exponent = static_cast<int>(bits / one);
  return std::ldexp(static_cast<float>(bits % one + (exponent ? one : 0)),
                    std::max(exponent, 1) - e.bias - e.mantissa_bits);
}

} // namespace

const float *values_of(Format format) {
  static std::vector<float> tables[std::size(ENCODINGS)];
  std::vector<float> &table = tables[static_cast<int>(format)];
  if (table.empty()) {
    const Encoding &encoding = ENCODINGS[static_cast<int>(format)];
    table.resize(size_t{2} * encoding.sign);
    for (uint32_t bits = 0; bits < encoding.sign; bits++) {
      table[bits] = magnitude_of(bits, encoding);
      table[bits | encoding.sign] = -table[bits];
    }
  }
  return table.data();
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
#ifdef __x86_64__
__attribute__((target_clones("fma", "default")))
#endif
static void
multiply_add_vectors(float *d, const float *a, const float *b, size_t m, size_t n, size_t k, size_t stride) {
  typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));
  for (size_t row = 0; row < m; row += 8) {
    for (size_t column = 0; column < n; column += 8) {
      Eight sums[8];
#pragma GCC unroll 8
      for (size_t r = 0; r < 8; r++) sums[r] = *reinterpret_cast<Eight *>(&d[(row + r) * stride + column]);
      for (size_t i = 0; i < k; i++) {
        const Eight b_row = *reinterpret_cast<const Eight *>(&b[i * stride + column]);
#pragma GCC unroll 8
        for (size_t r = 0; r < 8; r++) sums[r] += a[(row + r) * k + i] * b_row;
      }
#pragma GCC unroll 8
      for (size_t r = 0; r < 8; r++) *reinterpret_cast<Eight *>(&d[(row + r) * stride + column]) = sums[r];
    }
  }
}

void multiply_add(float *d, const float *a, const float *b, size_t m, size_t n, size_t k, size_t stride) {
  multiply_add_vectors(d, a, b, m, n, k, stride);
}

} // namespace emu
