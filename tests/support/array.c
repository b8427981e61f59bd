#include "support/array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

array array_new(int64_t n0, int64_t n1, int64_t n2, int64_t n3) {
  array a = {{n0, n1, n2, n3}, NULL};
  a.values = malloc((array_count(&a) + 1) * sizeof(double));
  if (!a.values) abort();
  array_fill(&a, NAN);
  return a;
}

array array_like(const array *other) {
  return array_new(other->shape[0], other->shape[1], other->shape[2], other->shape[3]);
}

array array_copy(const array *other) {
  array copy = array_like(other);
  memcpy(copy.values, other->values, array_count(other) * sizeof(double));
  return copy;
}

void array_free(array *a) {
  free(a->values);
  a->values = NULL;
}

void array_fill(array *a, double value) {
  for (int64_t i = 0, count = array_count(a); i < count; i++) a->values[i] = value;
}

void array_fill_used(array *a, double value) {
  for (int64_t i = 0, count = array_count(a); i < count; i++)
    if (!isnan(a->values[i])) a->values[i] = value;
}

void array_fill_normal(array *a, mk_dtype dtype, rng *r) {
  for (int64_t i = 0, count = array_count(a); i < count; i++) a->values[i] = dtype_round(dtype, rng_normal(r));
}

void array_scale(array *a, double factor) {
  for (int64_t i = 0, count = array_count(a); i < count; i++) a->values[i] *= factor;
}

void array_round(array *a, mk_dtype dtype) {
  for (int64_t i = 0, count = array_count(a); i < count; i++) a->values[i] = dtype_round(dtype, a->values[i]);
}

array array_transposed(const array *a) {
  const int64_t rows = a->shape[2], columns = a->shape[3];
  array flipped = array_new(a->shape[0], a->shape[1], columns, rows);
  for (int64_t first = 0; first < array_count(a); first += rows * columns)
    for (int64_t row = 0; row < rows; row++)
      for (int64_t i = 0; i < columns; i++)
        flipped.values[first + i * rows + row] = a->values[first + row * columns + i];
  return flipped;
}
