#include "product.h"

#include <math.h>
#include <stdlib.h>

enum { SPARE_ROWS = 2 }; // past the last group, and NaN

static array normal_values(int rows, int columns, int used_rows, mk_dtype dtype, rng *r) {
  array values = array_new(1, 1, rows, columns);
  array_fill_normal(&values, dtype, r);
  for (int64_t i = (int64_t)used_rows * columns; i < array_count(&values); i++) values.values[i] = NAN;
  return values;
}

bool product_begin(product *p, const test_kernel *kernel, const product_case *c) {
  const weight_spec *w = &c->weights;
  int used = 0;
  for (int group = 0; group < w->groups; group++) used += c->sizes[group];
  if (!case_begin("%s: G %d, rows %d, N %d, K %d, layout %d, %s scales for %d x %d%s%s", c->name, w->groups, used, w->n,
                  w->k, w->layout, mk_dtype_name(w->scale_dtype), w->scale_rows, w->scale_depth,
                  w->has_zeros ? ", zeros" : "", c->gather ? ", gather" : ""))
    return false;
  rng r = rng_named(case_label());
  *p = (product){.kernel = kernel, .spec = *c, .m = used + SPARE_ROWS, .w = checkpoint_new(*w, &r)};
  p->dtype = kernel_dtype(kernel->info, "dtype", MK_NONE);
  p->out_dtype = p->dtype == MK_E4M3 ? MK_BF16 : p->dtype;
  const int x_rows = c->gather ? used / 2 + 1 : p->m, used_rows = c->gather ? x_rows : used;
  p->x = normal_values(x_rows, w->k, used_rows, p->dtype, &r);
  if (p->dtype == MK_E4M3) p->x_scale = normal_values(x_rows, (w->k + 127) / 128, used_rows, MK_F32, &r);
  if (c->bias) p->bias = normal_values(w->groups, w->n, w->groups, MK_F32, &r);
  if (c->token_weights) p->token_weights = normal_values(1, p->m, 1, MK_F32, &r);
  p->gather = c->gather ? calloc(p->m, sizeof *p->gather) : NULL;
  for (int row = 0; p->gather && row < p->m; row++)
    p->gather[row] = row < used ? rng_between(&r, 0, x_rows - 1) : INT32_MAX;
  return true;
}

static mk_tensor swapped(mk_tensor t) {
  return mk_tensor2_strided(t.data, t.dtype, t.shape[1], t.shape[0], t.stride[1], t.stride[0]);
}

array product_run(product *p) {
  const product_case *c = &p->spec;
  array by_block = p->x_scale.values && c->scales_by_block ? array_transposed(&p->x_scale) : (array){0};
  tensor x = tensor_input(&p->x, p->dtype, SLICED), sizes = tensor_indices(c->sizes, c->weights.groups);
  tensor x_scale = tensor_input(by_block.values ? &by_block : &p->x_scale, MK_F32, CONTIGUOUS);
  tensor bias = tensor_input(&p->bias, MK_F32, CONTIGUOUS),
         weights = tensor_input(&p->token_weights, MK_F32, CONTIGUOUS);
  tensor gather = p->gather ? tensor_indices(p->gather, p->m) : (tensor){0};
  tensor y = tensor_output(&(array){{1, 1, p->m, c->weights.n}, NULL}, p->out_dtype, SLICED);
  array backwards = c->scatter ? array_new(1, 1, 1, p->m) : (array){0};
  for (int row = 0; c->scatter && row < p->m; row++) backwards.values[row] = p->m - 1 - row;
  tensor scatter = tensor_input(&backwards, MK_I32, CONTIGUOUS);
  mk_grouped_gemm_desc d = mk_grouped_gemm_desc_init();
  d.kernel = p->kernel->info->name;
  d.x = tensor_describe(&x, 2);
  d.y = tensor_describe(&y, 2);
  d.sizes = tensor_describe(&sizes, 1);
  d.x_scale = by_block.values ? swapped(tensor_describe(&x_scale, 2)) : tensor_describe(&x_scale, 2);
  d.bias = tensor_describe(&bias, 2);
  d.token_weights = tensor_describe(&weights, 1);
  d.y_rows = tensor_describe(&scatter, 1);
  d.x_rows = tensor_describe(&gather, 1);
  if (checkpoint_load(&p->w, p->kernel->context, &d)) EXPECT_OK(mk_grouped_gemm(p->kernel->context, &d, NULL, 0, NULL));
  gpu_finish();
  const array got = tensor_download("y", &y);
  tensor *tensors[] = {&x, &sizes, &x_scale, &bias, &weights, &gather, &scatter, &y};
  for (int i = 0; i < COUNT_OF(tensors); i++) tensor_free(tensors[i]);
  array_free(&by_block);
  array_free(&backwards);
  return got;
}

static void reference_row(const product *p, const array *w, int group, int row, expected *e) {
  const int source = p->gather ? p->gather[row] : row, target = p->spec.scatter ? p->m - 1 - row : row;
  const double *x = array_row(&p->x, 0, 0, source), weight = p->token_weights.values ? p->token_weights.values[row] : 1;
  const double *x_scale = p->x_scale.values ? array_row(&p->x_scale, 0, 0, source) : NULL;
  const bool has_short_sums = x_scale && p->kernel->info->family == MK_FAMILY_WGMMA && !p->kernel->emulated;
  for (int n = 0; n < p->spec.weights.n; n++) {
    const double *w_row = array_row(w, 0, group, n), global = checkpoint_global(&p->w, group, n);
    double sum = 0, sizes = 0;
    for (int k = 0; k < p->spec.weights.k; k++) {
      const double term = x[k] * (x_scale ? x_scale[k / 128] : 1) * w_row[k];
      sum += term, sizes += fabs(term);
    }
    const double exact = (sum * global + (p->bias.values ? array_row(&p->bias, 0, 0, group)[n] : 0)) * weight;
    array_row(&e->exact, 0, 0, target)[n] = array_row(&e->twin, 0, 0, target)[n] = exact;
    array_row(&e->magnitude, 0, 0, target)[n] = 0.51 * dtype_epsilon(p->out_dtype) * fabs(exact) +
                                                (has_short_sums ? 0x1p-10 : 0x1p-19) * sizes * fabs(global * weight);
  }
}

expected product_reference(const product *p) {
  expected e = expected_like(&(array){{1, 1, p->m, p->spec.weights.n}, NULL});
  array w = checkpoint_dequantize(&p->w, p->dtype == MK_E4M3 ? MK_F32 : p->dtype);
  for (int group = 0, row = 0; group < p->spec.weights.groups; group++)
    for (int i = 0; i < p->spec.sizes[group]; i++) reference_row(p, &w, group, row++, &e);
  array_free(&w);
  return e;
}

void product_end(product *p) {
  array *arrays[] = {&p->x, &p->x_scale, &p->bias, &p->token_weights};
  for (int i = 0; i < COUNT_OF(arrays); i++) array_free(arrays[i]);
  checkpoint_free(&p->w);
  free(p->gather);
}

void product_check(const test_kernel *kernel, const product_case *c) {
  product p;
  if (!product_begin(&p, kernel, c)) return;
  array got = product_run(&p);
  expected wanted = product_reference(&p);
  expect_within_bound("y", &got, &wanted, 1);
  expected_free(&wanted);
  array_free(&got);
  product_end(&p);
}
