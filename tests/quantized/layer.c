// A layer of quantised experts, against an fp64 reference that rounds and quantises where the layer does.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint.h"
#include "support/activation.h"

enum { GROUPS = 3, CHOICES = 2, MOST_COLUMNS = 1024 };

typedef struct {
  int tokens, width, units;
  bool interleaved, power_of_two;
} layer_case;

typedef struct {
  layer_case spec;
  activation activation;
  mk_dtype dtype;
  bool has_blocks;
  checkpoint stored[2];
  array x, experts, weights, w[2], bias[2]; // up, then down
} layer;

// out = w x + bias, rounded to the dtype. x changes to what the product sees.
static void reference_product(const layer *l, int which, int group, double *x, double *out) {
  const array *w = &l->w[which];
  for (int at = 0; l->has_blocks && at < w->shape[3]; at += 128) {
    const int count = (int)fmin(128, (double)(w->shape[3] - at));
    const double scale = quantize_block(x + at, count, l->spec.power_of_two, x + at);
    for (int i = 0; i < count; i++) x[at + i] *= scale;
  }
  for (int n = 0; n < w->shape[2]; n++) {
    double sum = 0;
    for (int k = 0; k < w->shape[3]; k++) sum += x[k] * array_row(w, 0, group, n)[k];
    sum *= checkpoint_global(&l->stored[which], group, n);
    const double bias = array_row(&l->bias[which], 0, 0, group)[n];
    out[n] = dtype_round(l->dtype, (which ? sum : dtype_round(l->dtype, sum)) + bias);
  }
}

static void add_choice(const layer *l, int token, int choice, double *y) {
  const int group = (int)array_row(&l->experts, 0, 0, token)[choice], units = l->spec.units;
  double x[MOST_COLUMNS], h[MOST_COLUMNS];
  if (group < 0) return;
  memcpy(x, array_row(&l->x, 0, 0, token), l->spec.width * sizeof *x);
  reference_product(l, 0, group, x, h);
  for (int i = 0; i < units; i++) {
    const int gate = l->spec.interleaved ? 2 * i : i, to_up = l->spec.interleaved ? 1 : units * l->activation.is_gated;
    x[i] = dtype_round(l->dtype, activate(&l->activation, h[gate], h[gate + to_up]));
  }
  reference_product(l, 1, group, x, h);
  for (int i = 0; i < l->spec.width; i++) y[i] += array_row(&l->weights, 0, 0, token)[choice] * h[i];
}

// A sum that rounds the other way can change a code, or a whole block's unless scales are powers of two. Hopper's
// short e4m3 sums make that common.
static double tolerance_of(const layer *l, const test_kernel *kernel) {
  if (l->has_blocks && !kernel->emulated && kernel->info->family == MK_FAMILY_WGMMA) return 0.08;
  return l->has_blocks && !l->spec.power_of_two ? 0.03 : 0.01;
}

static void verify(const layer *l, const array *got, double tolerance) {
  for (int token = 0; token < l->spec.tokens; token++) {
    double y[MOST_COLUMNS] = {0}, errors = 0, squares = 0;
    for (int choice = 0; choice < CHOICES; choice++) add_choice(l, token, choice, y);
    for (int i = 0; i < l->spec.width; i++) {
      errors += pow(array_row(got, 0, 0, token)[i] - y[i], 2);
      squares += y[i] * y[i];
    }
    if (!(errors <= tolerance * tolerance * squares)) {
      case_fail("token %d is off by %g of its size", token, sqrt(errors / squares));
      return;
    }
  }
}

static array run(layer *l, const test_kernel *kernel) {
  tensor t[] = {tensor_input(&l->x, l->dtype, SLICED),           tensor_input(&l->experts, MK_I32, CONTIGUOUS),
                tensor_input(&l->weights, MK_F32, CONTIGUOUS),   tensor_input(&l->bias[0], l->dtype, CONTIGUOUS),
                tensor_input(&l->bias[1], l->dtype, CONTIGUOUS), tensor_output(&l->x, l->dtype, SLICED)};
  mk_grouped_gemm_desc products[2] = {0};
  mk_moe_desc d = mk_moe_desc_init();
  mk_plan plan = mk_plan_init();
  mk_tensor *fields[] = {&d.x, &d.experts, &d.weights, &d.up_bias, &d.down_bias, &d.y};
  for (int i = 0; i < COUNT_OF(t); i++) *fields[i] = tensor_describe(&t[i], 2);
  for (int i = 0; i < 2; i++) checkpoint_load(&l->stored[i], kernel->context, &products[i]);
  d.kernel = kernel->info->name;
  d.family = kernel->info->family;
  d.activation = l->activation.name;
  d.limit = l->activation.limit;
  d.interleaved = l->spec.interleaved;
  d.power_of_two = l->spec.power_of_two;
  d.format = products[0].format;
  d.w_up = products[0].w, d.up_scale = products[0].w_scale;
  d.w_down = products[1].w, d.down_scale = products[1].w_scale;
  EXPECT_OK(mk_moe_plan(mk_device_of(kernel->context), &d, &plan));
  tensor workspace = tensor_workspace(plan.workspace_bytes);
  EXPECT_OK(mk_moe(kernel->context, &d, workspace.data, plan.workspace_bytes, NULL));
  gpu_finish();
  const array y = tensor_download("y", &t[COUNT_OF(t) - 1]);
  tensor_check_guards("the workspace", &workspace);
  tensor_free(&workspace);
  for (int i = 0; i < COUNT_OF(t); i++) tensor_free(&t[i]);
  return y;
}

static void check(const test_kernel *kernel, layer_case c) {
  const mk_format format = format_of(kernel->info);
  layer l = {c, activation_of(kernel->info), kernel_dtype(kernel->info, "dtype", MK_NONE),
             .has_blocks = format == MK_FORMAT_FP8_BLOCK};
  l.spec.interleaved &= l.activation.is_gated;
  l.spec.power_of_two &= l.has_blocks;
  if (!case_begin("T %d, D %d, I %d%s", c.tokens, c.width, c.units, l.spec.interleaved ? ", interleaved" : "")) return;
  rng r = rng_named(case_label());
  const int sizes[2][2] = {{c.units * (l.activation.is_gated ? 2 : 1), c.width}, {c.width, c.units}};
  for (int i = 0; i < 2; i++) {
    l.stored[i] = checkpoint_new(random_weights(format, GROUPS, sizes[i][0], sizes[i][1], &r), &r);
    l.w[i] = checkpoint_dequantize(&l.stored[i], l.has_blocks ? MK_F32 : l.dtype);
    l.bias[i] = array_new(1, 1, GROUPS, sizes[i][0]);
    array_fill_normal(&l.bias[i], l.dtype, &r);
  }
  l.x = array_new(1, 1, c.tokens, c.width), l.weights = array_new(1, 1, c.tokens, CHOICES);
  l.experts = array_like(&l.weights);
  array_fill_normal(&l.x, l.dtype, &r);
  array_scale(&l.x, 0x1p-6);
  array_fill_normal(&l.weights, MK_F32, &r);
  for (int64_t i = 0; i < array_count(&l.experts); i++)
    l.experts.values[i] = i % 2 ? rng_between(&r, -1, GROUPS - 1) : 0;
  array y = run(&l, kernel);
  verify(&l, &y, tolerance_of(&l, kernel));
  array *arrays[] = {&y, &l.x, &l.experts, &l.weights, &l.w[0], &l.w[1], &l.bias[0], &l.bias[1]};
  for (int i = 0; i < COUNT_OF(arrays); i++) array_free(arrays[i]);
  for (int i = 0; i < 2; i++) checkpoint_free(&l.stored[i]);
}

KERNEL_TEST(quantized, layer, "moe") {
  const bool has_blocks = format_of(kernel->info) == MK_FORMAT_FP8_BLOCK;
  check(kernel, (layer_case){1, 96, 128});
  check(kernel, (layer_case){19, 160, has_blocks ? 256 : 96, .interleaved = true});
  check(kernel, (layer_case){2 * tile_m(kernel) + 3, 288, has_blocks ? 384 : 192, .power_of_two = true});
}
