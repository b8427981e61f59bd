// Narrow floating-point formats, and the matrix product behind the tensor cores.
#pragma once
#include "kernel.h"

namespace emu {

constexpr unsigned bytes_of(Format format) { return format == Format::bf16 || format == Format::f16 ? 2 : 1; }

const float *values_of(Format format); // indexed by bit pattern

// Rounds to nearest even. The 16-bit formats overflow to infinity and the 8-bit ones saturate.
uint32_t narrow(float value, Format format);

// d += a b, in fp32. The rows of a are k apart, those of b and d `stride`; m and n are multiples of 8.
void multiply_add(float *d, const float *a, const float *b, size_t m, size_t n, size_t k, size_t stride);

} // namespace emu
