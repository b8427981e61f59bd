// The gradients of attention in fp64, row by row from their definition, beside their low-precision twins.
#pragma once

#include "attention/reference.h"

// What the backward call takes as given, shaped as in attention_result. The twin rounds `out` first.
typedef struct {
  array out, lse, dout;
  array dlse; // optional
} attention_given;

// Rows that belong to no sequence stay NaN. dsinks is [1, 1, 1, heads], and 0 without sinks. dmask and dslopes are
// like the mask and the slopes, if there are any.
typedef struct {
  expected dq, dk, dv, dsinks, dmask, dslopes;
} attention_gradients;

attention_gradients attention_gradients_reference(const attention_problem *p, const attention_given *given);
void attention_gradients_free(attention_gradients *g);
