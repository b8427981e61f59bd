#include "math.h"
#include "../core/machine.h"
#include "../core/numbers.h"

#include <cfloat>
#include <cmath>

using namespace emu;

namespace {

float flush(float x) { return std::fabs(x) < FLT_MIN ? std::copysign(0.0f, x) : x; }
uint32_t pack(float low, float high, Format format) {
  return narrow(low, format) | narrow(high, format) << 8 * bytes_of(format);
}
uint32_t multiply(uint32_t pair, uint32_t factors, Format format) {
  const float2 a = widen_pair(pair, format), b = widen_pair(factors, format);
  return pack(a.x * b.x, a.y * b.y, format);
}
uint32_t add(uint32_t pair, uint32_t terms, Format format) {
  const float2 a = widen_pair(pair, format), b = widen_pair(terms, format);
  return pack(a.x + b.x, a.y + b.y, format);
}

} // namespace

float ptx_ex2(float x) { return x < -126 ? 0 : std::exp2(x); }
float ptx_lg2(float x) { return std::log2(flush(x)); }
float ptx_rcp(float x) { return flush(1 / flush(x)); }
float ptx_tanh(float x) { return std::tanh(x); }

uint32_t ptx_permute(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

uint32_t ptx_multiply_bf16(uint32_t pair, uint32_t factors) { return multiply(pair, factors, Format::bf16); }
uint32_t ptx_multiply_f16(uint32_t pair, uint32_t factors) { return multiply(pair, factors, Format::f16); }
uint32_t ptx_add_bf16(uint32_t pair, uint32_t terms) { return add(pair, terms, Format::bf16); }
uint32_t ptx_add_f16(uint32_t pair, uint32_t terms) { return add(pair, terms, Format::f16); }
uint32_t ptx_multiply_add_bf16(uint32_t pair, uint32_t factors, uint32_t terms) {
  const float2 a = widen_pair(pair, Format::bf16), b = widen_pair(factors, Format::bf16);
  const float2 c = widen_pair(terms, Format::bf16);
  return pack(std::fma(a.x, b.x, c.x), std::fma(a.y, b.y, c.y), Format::bf16);
}
uint32_t ptx_pack_bf16(float low, float high) { return pack(low, high, Format::bf16); }
uint32_t ptx_pack_f16(float low, float high) { return pack(low, high, Format::f16); }
float2 ptx_unpack_bf16(uint32_t pair) { return widen_pair(pair, Format::bf16); }
float2 ptx_unpack_f16(uint32_t pair) { return widen_pair(pair, Format::f16); }

uint32_t ptx_pack_e4m3(float a, float b, float c, float d, Site site) {
  EMU_ENTER(80);
  return pack(a, b, Format::e4m3) | pack(c, d, Format::e4m3) << 16;
}

uint2 ptx_widen_e4m3(uint32_t bytes) {
  const float2 low = widen_pair(bytes, Format::e4m3), high = widen_pair(bytes >> 16, Format::e4m3);
  return {pack(low.x, low.y, Format::f16), pack(high.x, high.y, Format::f16)};
}
