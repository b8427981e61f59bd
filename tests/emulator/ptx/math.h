// Arithmetic and conversions. The approximate functions are libm's, which are more accurate than the hardware's.
#pragma once
#include "../core/kernel.h"

float ptx_ex2(float x);
float ptx_lg2(float x);
float ptx_rcp(float x);
float ptx_tanh(float x);
inline float ptx_divide(float x, float divisor) { return x / divisor; }
inline float ptx_fma(float x, float factor, float term) { return __builtin_fmaf(x, factor, term); }

inline uint32_t ptx_float_bits(float x) { return __builtin_bit_cast(uint32_t, x); }
inline float ptx_bits_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline int ptx_leading_zeros(uint32_t x) { return x ? __builtin_clz(x) : 32; }
inline int ptx_count_ones(uint32_t x) { return __builtin_popcount(x); }
inline uint32_t ptx_multiply_high(uint32_t a, uint32_t b) { return uint64_t{a} * b >> 32; }
uint32_t ptx_permute(uint32_t low, uint32_t high, uint32_t selector);
inline uint32_t ptx_mask_into(uint32_t x, uint32_t mask, uint32_t rest) { return (x & mask) | rest; }
inline uint32_t ptx_repeat_half(uint32_t pair, bool high) { return (high ? pair >> 16 : pair & 0xffff) * 0x10001; }

inline uint32_t ptx_extend_bytes(uint32_t bytes, int low, int high) {
  const auto extended = [=](int byte) {
    return uint32_t{static_cast<uint16_t>(static_cast<int8_t>(bytes >> 8 * byte))};
  };
  return extended(low) | extended(high) << 16;
}

uint32_t ptx_multiply_bf16(uint32_t pair, uint32_t factors);
uint32_t ptx_multiply_f16(uint32_t pair, uint32_t factors);
uint32_t ptx_add_bf16(uint32_t pair, uint32_t terms);
uint32_t ptx_add_f16(uint32_t pair, uint32_t terms);
uint32_t ptx_multiply_add_bf16(uint32_t pair, uint32_t factors, uint32_t terms);
uint32_t ptx_pack_bf16(float low, float high);
uint32_t ptx_pack_f16(float low, float high);
uint32_t ptx_pack_e4m3(float a, float b, float c, float d, EMU_SITE);
float2 ptx_unpack_bf16(uint32_t pair);
float2 ptx_unpack_f16(uint32_t pair);
uint2 ptx_widen_e4m3(uint32_t bytes);
