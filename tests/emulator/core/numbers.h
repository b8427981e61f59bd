// Narrow floating-point formats, and the matrix product behind the tensor cores.
#pragma once
#include "kernel.h"

namespace emu {

constexpr unsigned bytes_of(Format format) { return format == Format::bf16 || format == Format::f16 ? 2 : 1; }

float2 widen_pair(uint32_t pair, Format format); // the first two elements

// Rounds to nearest even. The 16-bit formats overflow to infinity and the 8-bit ones saturate.
uint32_t narrow(float value, Format format);

// Every tensor-core product reduces over 32 bytes, so its operands come as 32-bit words of two or four elements:
// a is m x DEPTH, b is DEPTH x n. Adds their product to d, in fp32. m and n are multiples of 8, and m is at most 128.
constexpr size_t DEPTH = 8;
void multiply_add(float *d, const uint32_t *a, const uint32_t *b, size_t m, size_t n, Format format);

} // namespace emu
