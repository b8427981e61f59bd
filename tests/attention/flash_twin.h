// Attention that rounds where FlashAttention-2 does, and nowhere else: the yardstick for a kernel's RMS error.
// For problems in which every row belongs to a sequence.
#pragma once

#include "attention/case.h"
#include "attention/gradients.h"

// The running maximum is exact, P is rounded before it meets V, and a row's sum is of P unrounded.
array flash_twin_out(const attention_problem *p, mk_dtype out_dtype);

typedef struct {
  array dq, dk, dv;
} flash_gradients;

// P and dS are rounded before their products, and delta comes from the given out, which is rounded already.
flash_gradients flash_twin_gradients(const attention_problem *p, const attention_given *given);
void flash_gradients_free(flash_gradients *g);

// False for fast_fp8, which rounds P to e4m3, and where the hardware adds an error that the twin lacks: with its
// approximate tanh, and its short sums of e4m3 products.
bool flash_twin_applies(const test_kernel *kernel, const attention_case *c);
