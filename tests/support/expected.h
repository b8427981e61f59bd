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

// Over the whole array, the RMS error may be at most 1.05 times the twin's. That takes some 10,000 elements to tell.
bool expect_rms_like_twin(const char *name, const array *got, const array *exact, const array *twin);

// For an input that holds a NaN or an infinity. `clean` is the reference without it, and `limit` the reference with
// it, an infinity being replaced by `stand_in_for` it. Each element must be near its limit, or else NaN in a row that
// the input has changed.
bool expect_limit_or_nan(const char *name, const array *got, const array *limit, const array *clean);
double stand_in_for(double non_finite);

// The flat index of the first element outside the bound, or -1. Reports nothing.
int64_t first_outside_bound(const array *got, const expected *e, double epsilon);
