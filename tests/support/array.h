// Dense four-dimensional arrays of doubles on the host. Smaller ranks put 1 in the leading axes.
#pragma once

#include <stdint.h>

#include "support/dtype.h"
#include "support/random.h"

typedef struct {
  int64_t shape[4];
  double *values; // NULL: the array is absent
} array;

// Starts as NaN.
array array_new(int64_t n0, int64_t n1, int64_t n2, int64_t n3);
array array_like(const array *other);
array array_copy(const array *other);
// With the last two axes swapped.
array array_transposed(const array *a);
void array_free(array *a);
void array_fill(array *a, double value);
// Leaves NaN, which marks what is not in use, as it is.
void array_fill_used(array *a, double value);
// Normal numbers, each of which `dtype` holds exactly.
void array_fill_normal(array *a, mk_dtype dtype, rng *r);
void array_scale(array *a, double factor);
void array_round(array *a, mk_dtype dtype);

static inline int64_t array_count(const array *a) { return a->shape[0] * a->shape[1] * a->shape[2] * a->shape[3]; }

// The run along the last axis. An axis of size 1 broadcasts.
static inline double *array_row(const array *a, int64_t i0, int64_t i1, int64_t i2) {
  const int64_t *n = a->shape;
  return a->values + (((n[0] > 1 ? i0 : 0) * n[1] + (n[1] > 1 ? i1 : 0)) * n[2] + (n[2] > 1 ? i2 : 0)) * n[3];
}
