// The three forms in fp64, and the error that a correct kernel may make.
#include <math.h>
#include <string.h>

#include "gemm.h"

// A sum of products, and the sum of their sizes.
typedef struct {
  double value, size;
} sum;

// The error of a kernel's sum, as a share of its terms' sizes. Hopper's tensor cores keep 14 bits of an e4m3 sum, and
// cut off the rest in each of their steps of 32 products; in precise mode such a sum lasts for only four steps.
static double sum_error(const gemm *g, int64_t depth) {
  if (g->spec.integers) return 0;
  if (g->spec.dtype != MK_E4M3 || g->kernel->info->family != MK_FAMILY_WGMMA) return 0x1p-22 * (4 + (double)depth / 16);
  return 0x1p-10 + (g->desc.fast_accum ? 0x1p-13 * (double)depth / 32 : 0);
}

// Uninstrumented, since nearly all of the suite's time would otherwise go here.
__attribute__((no_sanitize("address", "undefined"))) static sum dot(const double *a, int64_t a_step, const double *b,
                                                                    int64_t b_step, int64_t count) {
  sum s = {0, 0};
  for (int64_t i = 0; i < count; i++) {
    const double product = a[i * a_step] * b[i * b_step];
    s.value += product;
    s.size += fabs(product);
  }
  return s;
}

static double value_or(const array *a, int64_t index, double absent) { return a->values ? a->values[index] : absent; }

// Each result is rounded once. Until the end, `twin` holds the sum of the sizes of the results that meet in an element.
static void deliver(const gemm *g, expected *e, int64_t at, double value, double error) {
  const double half_step = dtype_epsilon(gemm_out_dtype(&g->spec)) / 2;
  e->exact.values[at] = value + (g->spec.add ? e->exact.values[at] : 0);
  e->magnitude.values[at] += error + half_step * (fabs(value) + error);
  e->twin.values[at] += fabs(value) + error;
}

static void add_row(const gemm *g, expected *e, int group, int row) {
  const gemm_case *c = &g->spec;
  const bool dx = c->form == MK_GEMM_DX;
  const int64_t from = g->gather ? g->gather[row] : row, to = g->scatter ? g->scatter[row] : row;
  const int64_t columns = dx ? c->k : c->n, depth = dx ? c->n : c->k;
  const double *input = (dx ? g->y.values : g->x.values) + from * depth, *w = array_row(&g->w, 0, group, 0);
  const double weight = value_or(&g->token_weights, row, 1), share = sum_error(g, depth);
  for (int64_t column = 0; column < columns; column++) {
    const sum s = dx ? dot(input, 1, w + column, c->k, depth) : dot(input, 1, w + column * c->k, 1, depth);
    const double scale =
        value_or(&g->x_scale, from, 1) * value_or(&g->w_scale, c->one_w_scale ? group : group * columns + column, 1);
    const double bias = value_or(&g->bias, group * columns + column, 0);
    deliver(g, e, to * columns + column, (s.value * scale + bias) * weight,
            share * (s.size * fabs(scale) + fabs(bias)) * fabs(weight));
  }
}

// A group's rows of a matrix, as columns.
static array columns_of(const array *a, const int *indices, int64_t start, int64_t rows) {
  array taken = array_new(1, 1, a->shape[3], rows);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t i = 0; i < a->shape[3]; i++)
      taken.values[i * rows + row] = array_row(a, 0, 0, indices ? indices[start + row] : start + row)[i];
  return taken;
}

static void add_weight_gradient(const gemm *g, expected *e, int64_t group, int64_t start, int64_t rows) {
  const int64_t n = g->spec.n, k = g->spec.k;
  array x = columns_of(&g->x, g->gather, start, rows), y = columns_of(&g->y, g->scatter, start, rows);
  for (int64_t i = 0; i < n; i++)
    for (int64_t j = 0; j < k; j++) {
      const sum s = dot(y.values + i * rows, 1, x.values + j * rows, 1, rows);
      deliver(g, e, (group * n + i) * k + j, s.value, sum_error(g, rows) * s.size);
    }
  array_free(&x);
  array_free(&y);
}

static int additions_to_row(const gemm *g, int used, int64_t row) {
  if (!g->scatter || g->spec.form == MK_GEMM_DW) return 1;
  int count = 0;
  for (int i = 0; i < used; i++) count += g->scatter[i] == row;
  return count;
}

static void allow_for_additions(const gemm *g, expected *e, const array *before, int used) {
  const double half_step = dtype_epsilon(gemm_out_dtype(&g->spec)) / 2;
  const int64_t width = before->shape[3];
  for (int64_t row = 0; row * width < array_count(before); row++) {
    const double growth = pow(1 + half_step, additions_to_row(g, used, row)) - 1;
    for (int64_t at = row * width; at < (row + 1) * width; at++)
      e->magnitude.values[at] += growth * (1 + half_step) * (fabs(before->values[at]) + e->twin.values[at]);
  }
}

expected gemm_reference(const gemm *g) {
  const gemm_case *c = &g->spec;
  const array *before = c->form == MK_GEMM_DX ? &g->x : c->form == MK_GEMM_DW ? &g->w : &g->y;
  const size_t bytes = array_count(before) * sizeof(double);
  expected e = expected_like(before);
  int start = 0;
  memcpy(e.exact.values, before->values, bytes);
  array_fill(&e.twin, 0);
  array_fill(&e.magnitude, 0);
  for (int group = 0; group < c->groups; start += c->sizes[group++]) {
    if (c->form == MK_GEMM_DW) add_weight_gradient(g, &e, group, start, c->sizes[group]);
    for (int row = 0; c->form != MK_GEMM_DW && row < c->sizes[group]; row++) add_row(g, &e, group, start + row);
  }
  for (int64_t at = start * before->shape[3]; c->zero_rest && at < array_count(before); at++) e.exact.values[at] = 0;
  if (c->add) allow_for_additions(g, &e, before, start);
  memcpy(e.twin.values, e.exact.values, bytes);
  return e;
}
