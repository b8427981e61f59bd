// The loops in which the references spend their time.
#pragma once

#include <stdint.h>

double vector_dot(const double *a, const double *b, int64_t count);
void vector_add_multiple(double *sum, double factor, const double *x, int64_t count);
// Adds one term to an `expected` row: exact += weight * x, twin += twin_weight * x, magnitude += size * |x|.
void vector_add_term(double *exact, double *twin, double *magnitude, double weight, double twin_weight, double size,
                     const double *x, int64_t count);
