// Element types on the host. Written from the formats' definitions, and shared with neither kernels nor emulator.
#pragma once

#include "moonkiln.h"

// "bf16", "f16", "f32", "e4m3" or "i32".
mk_dtype dtype_named(const char *name);
// The distance from 1 to the next larger value.
double dtype_epsilon(mk_dtype dtype);

// To nearest, ties to even. Overflow gives infinity, or in e4m3, which has none, the largest value.
double dtype_round(mk_dtype dtype, double value);
void dtype_store(mk_dtype dtype, void *element, double value);
double dtype_load(mk_dtype dtype, const void *element);
