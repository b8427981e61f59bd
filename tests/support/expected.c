#include "support/expected.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/case.h"

static const double MOST_RMS_RATIO = 1.05;
// In fp64, STAND_IN acts as an infinity that makes no NaN. A result beyond VAST has no finite limit.
static const double STAND_IN = 1e30, VAST = 1e15;

expected expected_like(const array *shape) {
  return (expected){array_like(shape), array_like(shape), array_like(shape)};
}

void expected_free(expected *e) {
  array_free(&e->exact);
  array_free(&e->twin);
  array_free(&e->magnitude);
}

static bool agrees(double got, double wanted, double allowed) {
  if (isnan(wanted)) return isnan(got);
  return isinf(wanted) ? got == wanted : fabs(got - wanted) <= allowed;
}

// Where the wrong elements lie: the box around them often points at the faulty tile or fragment.
typedef struct {
  int64_t count, first, low[4], high[4];
} mismatches;

static void split_index(const array *a, int64_t flat, int64_t index[4]) {
  for (int axis = 3; axis >= 0; axis--) {
    index[axis] = flat % a->shape[axis];
    flat /= a->shape[axis];
  }
}

static mismatches find_mismatches(const array *got, const array *wanted, const array *allowed) {
  mismatches m = {.first = -1};
  for (int64_t i = 0, count = array_count(wanted), index[4]; i < count; i++) {
    if (agrees(got->values[i], wanted->values[i], allowed->values[i])) continue;
    split_index(wanted, i, index);
    for (int axis = 0; axis < 4; axis++) {
      if (m.count == 0 || index[axis] < m.low[axis]) m.low[axis] = index[axis];
      if (index[axis] > m.high[axis]) m.high[axis] = index[axis];
    }
    if (m.count++ == 0) m.first = i;
  }
  return m;
}

static bool report_mismatches(const char *name, const array *got, const array *wanted, const array *allowed) {
  case_assert(array_count(got) == array_count(wanted), "%s does not have the expected size", name);
  mismatches m = find_mismatches(got, wanted, allowed);
  if (m.count == 0) return true;
  int64_t at[4];
  split_index(wanted, m.first, at);
  char box[256];
  for (int axis = 0, used = 0; axis < 4; axis++)
    used += snprintf(box + used, sizeof box - used, "[%" PRId64 "..%" PRId64 "]", m.low[axis], m.high[axis]);
  case_fail("%s[%" PRId64 "][%" PRId64 "][%" PRId64 "][%" PRId64 "] is %.6g, expected %.6g within %.2g; "
            "%" PRId64 " of %" PRId64 " are wrong, in %s",
            name, at[0], at[1], at[2], at[3], got->values[m.first], wanted->values[m.first], allowed->values[m.first],
            m.count, array_count(wanted), box);
  return false;
}

static array allowed_errors(const expected *e, double epsilon) {
  array allowed = array_like(&e->exact);
  for (int64_t row = 0, width = allowed.shape[3]; row < array_count(&allowed); row += width) {
    double twin_error = 0;
    for (int64_t i = row; i < row + width; i++) {
      double error = fabs(e->twin.values[i] - e->exact.values[i]);
      if (error > twin_error) twin_error = fmin(error, 0.25);
    }
    for (int64_t i = row; i < row + width; i++)
      allowed.values[i] = 2 * twin_error + 1e-4 + epsilon * e->magnitude.values[i];
  }
  return allowed;
}

int64_t first_outside_bound(const array *got, const expected *e, double epsilon) {
  array allowed = allowed_errors(e, epsilon);
  int64_t first = find_mismatches(got, &e->exact, &allowed).first;
  array_free(&allowed);
  return first;
}

bool expect_within_bound(const char *name, const array *got, const expected *e, double epsilon) {
  array allowed = allowed_errors(e, epsilon);
  bool right = report_mismatches(name, got, &e->exact, &allowed);
  array_free(&allowed);
  return right;
}

bool expect_close(const char *name, const array *got, const array *wanted, double absolute, double relative) {
  array allowed = array_like(wanted);
  for (int64_t i = 0; i < array_count(wanted); i++) allowed.values[i] = absolute + relative * fabs(wanted->values[i]);
  bool right = report_mismatches(name, got, wanted, &allowed);
  array_free(&allowed);
  return right;
}

bool expect_equal(const char *name, const array *got, const array *wanted) {
  return expect_close(name, got, wanted, 0, 0);
}

static double rms_error(const array *got, const array *exact) {
  double sum = 0;
  for (int64_t i = 0; i < array_count(exact); i++)
    if (!isnan(exact->values[i])) sum += pow(got->values[i] - exact->values[i], 2);
  return sqrt(sum / (double)array_count(exact));
}

bool expect_rms_like_twin(const char *name, const array *got, const array *exact, const array *twin) {
  const double ratio = rms_error(got, exact) / rms_error(twin, exact);
  if (getenv("MOONKILN_TEST_TRACE")) fprintf(stderr, "  %s: %.3f times the twin's RMS error\n", name, ratio);
  case_expect(ratio <= MOST_RMS_RATIO, "%s has %.3f times the twin's RMS error", name, ratio);
  return ratio <= MOST_RMS_RATIO;
}

double stand_in_for(double non_finite) { return isnan(non_finite) ? NAN : copysign(STAND_IN, non_finite); }

bool expect_limit_or_nan(const char *name, const array *got, const array *limit, const array *clean) {
  array wanted = array_copy(limit), allowed = array_like(limit);
  for (int64_t row = 0, width = limit->shape[3]; row < array_count(limit); row += width) {
    const bool changed = memcmp(limit->values + row, clean->values + row, width * sizeof(double)) != 0;
    for (int64_t i = row; i < row + width; i++) {
      if (fabs(wanted.values[i]) > VAST) wanted.values[i] = copysign(INFINITY, got->values[i]);
      if (changed && isnan(got->values[i])) wanted.values[i] = NAN;
      allowed.values[i] = 0.05 * (1 + fabs(wanted.values[i]));
    }
  }
  const bool right = report_mismatches(name, got, &wanted, &allowed);
  array_free(&wanted);
  array_free(&allowed);
  return right;
}
