#include "attention/vector.h"

#include <math.h>

// The sanitizers' checks would cost more than the arithmetic. GCC on x86 adds an AVX2 build, chosen at start-up.
#if defined(__x86_64__) && !defined(__clang__)
#define WIDE __attribute__((no_sanitize("address", "alignment"), target_clones("avx2", "default")))
#else
#define WIDE __attribute__((no_sanitize("address", "alignment")))
#endif

typedef double double4 __attribute__((vector_size(32), aligned(8), may_alias));
typedef int64_t bits4 __attribute__((vector_size(32)));

WIDE double vector_dot(const double *a, const double *b, int64_t count) {
  double4 even = {0}, odd = {0};
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    even += *(const double4 *)(a + i) * *(const double4 *)(b + i);
    odd += *(const double4 *)(a + i + 4) * *(const double4 *)(b + i + 4);
  }
  even += odd;
  double sum = (even[0] + even[1]) + (even[2] + even[3]);
  for (; i < count; i++) sum += a[i] * b[i];
  return sum;
}

WIDE void vector_add_multiple(double *sum, double factor, const double *x, int64_t count) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) *(double4 *)(sum + i) += factor * *(const double4 *)(x + i);
  for (; i < count; i++) sum[i] += factor * x[i];
}

WIDE void vector_add_term(double *exact, double *twin, double *magnitude, double weight, double twin_weight,
                          double size, const double *x, int64_t count) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    double4 values = *(const double4 *)(x + i);
    *(double4 *)(exact + i) += weight * values;
    *(double4 *)(twin + i) += twin_weight * values;
    *(double4 *)(magnitude + i) += size * (double4)((bits4)values & INT64_MAX);
  }
  for (; i < count; i++) {
    exact[i] += weight * x[i];
    twin[i] += twin_weight * x[i];
    magnitude[i] += size * fabs(x[i]);
  }
}
