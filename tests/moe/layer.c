#include "layer.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const char *const GRADIENT_NAMES[INPUTS] = {"dx", "dweights", "dw_up", "dw_down", "dup_bias", "ddown_bias"};

static bool is_backward(const test_kernel *kernel) { return strcmp(kernel->info->role, "moe_backward") == 0; }

layer_case layer_case_for(const test_kernel *kernel, const char *name, int tokens, int choices, int groups, int width,
                          int units) {
  layer_case c = {.name = name, .tokens = tokens, .choices = choices, .groups = groups, .width = width, .units = units};
  c.dtype = kernel_dtype(kernel->info, "dtype", MK_NONE);
  c.transposed = kernel_trait(kernel->info, "transposed", 0);
  c.activation = activation_of(kernel->info);
  return c;
}

// Small multiples of a power of two, so that the first product's sums need no rounding.
static array ternary(int groups, int rows, int columns, double step, rng *r) {
  array a = array_new(1, groups, rows, columns);
  for (int64_t i = 0; i < array_count(&a); i++) a.values[i] = step * rng_between(r, -1, 1);
  return a;
}

static array normal(int groups, int rows, int columns, double scale, mk_dtype dtype, rng *r) {
  array a = array_new(1, groups, rows, columns);
  array_fill_normal(&a, dtype, r);
  array_scale(&a, scale);
  array_round(&a, dtype);
  return a;
}

bool layer_begin(layer *l, const test_kernel *kernel, const layer_case *c) {
  if (!case_begin("%s: T %d, C %d, G %d from %d, D %d, I %d, %s%s%s", c->name, c->tokens, c->choices, c->groups,
                  c->first_expert, c->width, c->units, layout_name(c->layout), c->has_biases ? ", biases" : "",
                  c->interleaved ? ", interleaved" : ""))
    return false;
  const int columns = c->units * (c->activation.is_gated ? 2 : 1);
  const double step = exp2(round(log2((c->saturated ? 100 : 2) / sqrt(c->width))));
  rng r = rng_named(case_label());
  *l = (layer){.kernel = kernel, .spec = *c, .experts = array_new(1, 1, c->tokens, c->choices)};
  for (int64_t i = 0; i < array_count(&l->experts); i++)
    l->experts.values[i] = c->first_expert + rng_between(&r, -c->strangers, c->groups - 1 + c->strangers);
  l->inputs[X] = ternary(1, c->tokens, c->width, 1, &r);
  l->inputs[WEIGHTS] = normal(1, c->tokens, c->choices, c->saturated ? 0.01 : 1, MK_F32, &r);
  l->inputs[W_UP] = ternary(c->groups, columns, c->width, step, &r);
  l->inputs[W_DOWN] = normal(c->groups, c->width, c->units, (c->saturated ? 0.1 : 1) / sqrt(c->units), c->dtype, &r);
  if (c->has_biases) {
    l->inputs[UP_BIAS] = ternary(1, c->groups, columns, 4 * step, &r);
    l->inputs[DOWN_BIAS] = normal(1, c->groups, c->width, 1, c->dtype, &r);
  }
  l->dy = normal(1, c->tokens, c->width, 1, c->dtype, &r);
  return true;
}

static bool is_stored_transposed(const layer *l, int input) {
  return l->spec.transposed && (input == W_UP || input == W_DOWN);
}

// Its own inverse.
static array as_stored(const layer *l, int input, const array *values) {
  return is_stored_transposed(l, input) ? array_transposed(values) : array_copy(values);
}

static mk_tensor describe(const layer *l, int input, const tensor *t) {
  const mk_tensor d = tensor_describe(t, input == W_UP || input == W_DOWN ? 3 : 2);
  if (!t->data || !is_stored_transposed(l, input)) return d;
  return mk_tensor3_strided(d.data, d.dtype, d.shape[0], d.shape[2], d.shape[1], d.stride[0], 1, d.stride[1]);
}

static void describe_calls(layer *l) {
  const layer_case *c = &l->spec;
  mk_moe_desc *f = &l->forward;
  mk_moe_backward_desc *b = &l->backward;
  mk_tensor *inputs[] = {&f->x, &f->weights, &f->w_up, &f->w_down, &f->up_bias, &f->down_bias};
  mk_tensor *gradients[] = {&b->dx, &b->dweights, &b->dw_up, &b->dw_down, &b->dup_bias, &b->ddown_bias};
  *f = mk_moe_desc_init();
  *b = mk_moe_backward_desc_init();
  f->family = b->family = l->kernel->info->family;
  *(is_backward(l->kernel) ? &b->kernel : &f->kernel) = l->kernel->info->name;
  for (int i = 0; i < INPUTS; i++) {
    *inputs[i] = describe(l, i, &l->device.inputs[i]);
    *gradients[i] = describe(l, i, &l->device.gradients[i]);
  }
  f->experts = tensor_describe(&l->device.experts, 2);
  f->y = tensor_describe(&l->device.y, 2);
  f->pre_activations = tensor_describe(&l->device.pre_activations, 2);
  f->activation = c->activation.name;
  f->limit = c->activation.limit;
  f->first_expert = c->first_expert;
  f->interleaved = c->interleaved;
  b->forward = f;
  b->dy = tensor_describe(&l->device.dy, 2);
}

void layer_upload(layer *l) {
  const layer_case *c = &l->spec;
  const bool backward = is_backward(l->kernel);
  for (int i = 0; i < INPUTS; i++) {
    if (!l->inputs[i].values) continue;
    const mk_dtype dtype = i == WEIGHTS ? MK_F32 : c->dtype;
    const layout strides = i == WEIGHTS ? CONTIGUOUS : c->layout;
    array stored = as_stored(l, i, &l->inputs[i]);
    l->device.inputs[i] = tensor_input(&stored, dtype, strides);
    if (backward && !(c->without >> i & 1)) l->device.gradients[i] = tensor_output(&stored, dtype, strides);
    array_free(&stored);
  }
  l->device.experts = tensor_input(&l->experts, MK_I32, CONTIGUOUS);
  l->device.y = tensor_output(&l->dy, c->dtype, c->layout);
  if (backward) {
    array shape = array_new(1, 1, array_count(&l->experts), l->inputs[W_UP].shape[2]);
    l->device.pre_activations = tensor_output(&shape, c->dtype, c->layout);
    l->device.dy = tensor_input(&l->dy, c->dtype, c->layout);
    array_free(&shape);
  }
  describe_calls(l);

  mk_plan plans[2] = {mk_plan_init(), mk_plan_init()};
  const mk_status status = mk_moe_plan(mk_device_of(l->kernel->context), &l->forward, &plans[0]);
  if (status == MK_ERROR_NOT_IN_BUNDLE) require_all_kernels(); // --only may have kept backward alone
  EXPECT_OK(status);
  if (backward) EXPECT_OK(mk_moe_backward_plan(mk_device_of(l->kernel->context), &l->backward, &plans[1]));
  l->workspace_bytes = plans[plans[1].workspace_bytes > plans[0].workspace_bytes].workspace_bytes;
  l->device.workspace = tensor_workspace(l->workspace_bytes);
  gpu_finish();
}

mk_status layer_launch(const void *call, mk_context *context, mk_stream stream) {
  const layer *l = call;
  const mk_status status = mk_moe(context, &l->forward, l->device.workspace.data, l->workspace_bytes, stream);
  if (status != MK_OK || !is_backward(l->kernel)) return status;
  return mk_moe_backward(context, &l->backward, l->device.workspace.data, l->workspace_bytes, stream);
}

static void verify_output(const layer *l, const char *name, int like, const tensor *t, expected *wanted) {
  if (t->data) {
    array stored = tensor_download(name, t), got = as_stored(l, like, &stored);
    expect_within_bound(name, &got, wanted, dtype_epsilon(l->spec.dtype));
    array_free(&stored);
    array_free(&got);
  }
  expected_free(wanted);
}

void layer_verify(const layer *l) {
  expected y, gradients[INPUTS];
  gpu_finish();
  tensor_check_guards("the workspace", &l->device.workspace);
  layer_reference(l, &y, is_backward(l->kernel) ? gradients : NULL);
  verify_output(l, "y", X, &l->device.y, &y);
  if (!is_backward(l->kernel)) return;
  tensor_check_guards("pre_activations", &l->device.pre_activations);
  for (int i = 0; i < INPUTS; i++)
    if (l->inputs[i].values) verify_output(l, GRADIENT_NAMES[i], i, &l->device.gradients[i], &gradients[i]);
}

void layer_end(layer *l) {
  tensor *others[] = {&l->device.experts, &l->device.y, &l->device.pre_activations, &l->device.dy,
                      &l->device.workspace};
  for (int i = 0; i < COUNT_OF(others); i++) tensor_free(others[i]);
  for (int i = 0; i < INPUTS; i++) {
    array_free(&l->inputs[i]);
    tensor_free(&l->device.inputs[i]);
    tensor_free(&l->device.gradients[i]);
  }
  array_free(&l->experts);
  array_free(&l->dy);
}

void layer_check(const test_kernel *kernel, const layer_case *c) {
  layer l;
  if (!layer_begin(&l, kernel, c)) return;
  layer_upload(&l);
  if (EXPECT_OK(layer_launch(&l, kernel->context, NULL))) layer_verify(&l);
  layer_end(&l);
}
