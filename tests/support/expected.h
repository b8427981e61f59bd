// What a kernel should give, and how far from it a correct one may land.
#pragma once

#include "support/array.h"

typedef struct {
  array exact;     // in fp64; NaN where the kernel must leave the output's NaN in place
  array twin;      // the same mathematics with each step rounded to the input dtype
  array magnitude; // the sum of the sizes of the terms that make up each element
} expected;

expected expected_like(const array *shape);
void expected_free(expected *e);

// An element may be off by
//     2 * (the twin's largest error in that row, at most 0.25) + 1e-4 + epsilon * magnitude.
// The last term is for rows so short that the twin is right by luck. With the dtype's epsilon it is the worst that
// rounding each term once and the sum once can do.
bool expect_within_bound(const char *name, const array *got, const expected *e, double epsilon);

// |got - wanted| <= absolute + relative * |wanted|. Infinities and NaN must match.
bool expect_close(const char *name, const array *got, const array *wanted, double absolute, double relative);
bool expect_equal(const char *name, const array *got, const array *wanted);

// The flat index of the first element outside the bound, or -1. Reports nothing.
int64_t first_outside_bound(const array *got, const expected *e, double epsilon);
