#include "gemm.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

gemm_case gemm_case_for(const test_kernel *kernel, const char *name, int n, int k, const int *sizes) {
  const char *traits = kernel->info->traits;
  gemm_case c = {.name = name, .dtype = kernel_dtype(kernel->info, "dtype", MK_NONE), .n = n, .k = k};
  c.form = strstr(traits, "form=dx") ? MK_GEMM_DX : strstr(traits, "form=dw") ? MK_GEMM_DW : MK_GEMM_FORWARD;
  c.f32_out = kernel_trait(kernel->info, "f32_out", 0);
  c.x_scale = c.w_scale = c.dtype == MK_E4M3;
  if (has_fixed_sizes(kernel)) {
    c.n = kernel_trait(kernel->info, "n", 0);
    c.k = kernel_trait(kernel->info, "k", 0);
  }
  for (; sizes && sizes[c.groups] >= 0; c.groups++) c.sizes[c.groups] = sizes[c.groups];
  return c;
}

void gemm_case_flip(gemm_case *c) {
  const int n = c->n;
  c->n = c->k;
  c->k = n;
  c->flipped = true;
  if (c->form != MK_GEMM_DW) c->form = c->form == MK_GEMM_DX ? MK_GEMM_FORWARD : MK_GEMM_DX;
}

mk_dtype gemm_narrow_dtype(const gemm_case *c) { return c->dtype == MK_E4M3 ? MK_BF16 : c->dtype; }
mk_dtype gemm_out_dtype(const gemm_case *c) { return c->f32_out ? MK_F32 : gemm_narrow_dtype(c); }

static array random_values(const gemm_case *c, int groups, int rows, int width, mk_dtype dtype, rng *r) {
  array values = array_new(1, groups, rows, width);
  if (!c->integers) array_fill_normal(&values, dtype, r);
  for (int64_t i = 0; c->integers && i < array_count(&values); i++) values.values[i] = rng_between(r, -1, 1);
  return values;
}

static array optional_values(const gemm_case *c, bool wanted, int rows, int width, mk_dtype dtype, rng *r) {
  return wanted ? random_values(c, 1, rows, width, dtype, r) : (array){0};
}

static array output_values(const gemm_case *c, int groups, int rows, int width, rng *r) {
  return c->add ? random_values(c, groups, rows, width, gemm_out_dtype(c), r) : array_new(1, groups, rows, width);
}

// Entries past `used` lead nowhere.
static int *random_rows(int count, int used, int rows, bool distinct, rng *r) {
  int *indices = calloc(count + rows + 1, sizeof *indices);
  if (!indices) abort();
  for (int i = 0; distinct && i < rows; i++) {
    const int other = rng_between(r, 0, i);
    indices[i] = indices[other];
    indices[other] = i;
  }
  for (int i = 0; !distinct && i < used; i++) indices[i] = rng_between(r, 0, rows - 1);
  for (int i = used; i < count; i++) indices[i] = INT32_MAX;
  return indices;
}

static void poison_from(array *a, int64_t first) {
  for (int64_t i = first; a->values && i < array_count(a); i++) a->values[i] = NAN;
}

static void make_data(gemm *g, int used) {
  const gemm_case *c = &g->spec;
  const bool dx = c->form == MK_GEMM_DX, dw = c->form == MK_GEMM_DW;
  const int in_rows = c->gather ? g->m / 2 + 3 : g->m;
  const int out_rows = !c->scatter ? g->m : c->add ? g->m / 2 + 1 : g->m + 5;
  rng r = rng_named(case_label());
  g->x = dx ? output_values(c, 1, out_rows, c->k, &r) : random_values(c, 1, in_rows, c->k, c->dtype, &r);
  g->w = dw ? output_values(c, c->groups, c->n, c->k, &r) : random_values(c, c->groups, c->n, c->k, c->dtype, &r);
  g->y = dx || dw ? random_values(c, 1, dw ? out_rows : in_rows, c->n, c->dtype, &r)
                  : output_values(c, 1, out_rows, c->n, &r);
  g->x_scale = optional_values(c, c->x_scale, 1, in_rows, MK_F32, &r);
  g->w_scale =
      optional_values(c, c->w_scale, c->one_w_scale ? 1 : c->groups, c->one_w_scale ? c->groups : c->n, MK_F32, &r);
  g->bias = optional_values(c, c->bias, c->groups, c->n, c->bias, &r);
  g->token_weights = optional_values(c, c->token_weights, 1, g->m, MK_F32, &r);
  if (c->gather) g->gather = random_rows(g->m, used, in_rows, false, &r);
  if (c->scatter) g->scatter = random_rows(g->m, used, out_rows, !c->add && !dw, &r);
  poison_from(&g->token_weights, used);
  if (c->gather || (dw && c->scatter)) return;
  poison_from(&g->x_scale, used);
  if (!dx) poison_from(&g->x, (int64_t)used * c->k);
  if (dx || dw) poison_from(&g->y, (int64_t)used * c->n);
}

static const char *flag(bool is_set, const char *text) { return is_set ? text : ""; }

bool gemm_begin(gemm *g, const test_kernel *kernel, const gemm_case *c) {
  int used = 0;
  for (int group = 0; group < c->groups; group++) used += c->sizes[group];
  if (!case_begin("%s: G %d, rows %d + %d, N %d, K %d, %s and %s%s%s%s%s%s%s%s", c->name, c->groups, used,
                  c->spare_rows, c->n, c->k, layout_name(c->rows_layout), layout_name(c->w_layout),
                  flag(c->grouping == OFFSETS, ", offsets"), flag(c->flipped, ", flipped"), flag(c->bias, ", bias"),
                  flag(c->token_weights, ", weights"), flag(c->gather, ", gather"), flag(c->scatter, ", scatter"),
                  flag(c->add, ", add")))
    return false;
  *g = (gemm){.kernel = kernel, .spec = *c, .m = used + c->spare_rows};
  make_data(g, used);
  return true;
}

// An f32 input is a little off the reference's values, to either side, and rounds back to them.
static tensor upload_operand(const gemm_case *c, const array *values, layout l, mk_gemm_form written_by) {
  if (c->form == written_by) return tensor_output(values, gemm_out_dtype(c), l);
  if (!c->f32_in || written_by == MK_GEMM_DW) return tensor_input(values, c->dtype, l);
  array wide = array_copy(values);
  for (int64_t i = 0; i < array_count(&wide); i++) wide.values[i] *= 1 + dtype_epsilon(c->dtype) / (i % 2 ? 8 : -8);
  const tensor uploaded = tensor_input(&wide, MK_F32, l);
  array_free(&wide);
  return uploaded;
}

static mk_tensor describe_w(const gemm *g) {
  const mk_tensor w = tensor_describe(&g->device.w, 3);
  if (!g->spec.flipped) return w;
  return mk_tensor3_strided(w.data, w.dtype, w.shape[0], w.shape[2], w.shape[1], w.stride[0], 1, w.stride[1]);
}

static void describe(gemm *g) {
  const gemm_case *c = &g->spec;
  mk_grouped_gemm_desc *d = &g->desc;
  *d = mk_grouped_gemm_desc_init();
  d->kernel = g->kernel->info->name;
  d->form = c->form;
  d->add = c->add;
  d->zero_rest = c->zero_rest;
  d->fast_accum = kernel_trait(g->kernel->info, "fast_accum", 0);
  d->x = tensor_describe(&g->device.x, 2);
  d->w = describe_w(g);
  d->y = tensor_describe(&g->device.y, 2);
  *(c->grouping == OFFSETS ? &d->offsets : &d->sizes) = tensor_describe(&g->device.groups, 1);
  d->x_scale = tensor_describe(&g->device.x_scale, 1);
  d->w_scale = tensor_describe(&g->device.w_scale, c->one_w_scale ? 1 : 2);
  d->bias = tensor_describe(&g->device.bias, 2);
  d->token_weights = tensor_describe(&g->device.token_weights, 1);
  *(c->form == MK_GEMM_DX ? &d->y_rows : &d->x_rows) = tensor_describe(&g->device.gather, 1);
  *(c->form == MK_GEMM_DX ? &d->x_rows : &d->y_rows) = tensor_describe(&g->device.scatter, 1);
}

void gemm_upload(gemm *g) {
  const gemm_case *c = &g->spec;
  const layout columns_layout = c->w_layout == SLICED ? SLICED : CONTIGUOUS;
  array flipped = c->flipped ? array_transposed(&g->w) : (array){0};
  g->device.x = upload_operand(c, &g->x, c->rows_layout, MK_GEMM_DX);
  g->device.w = upload_operand(c, c->flipped ? &flipped : &g->w, c->w_layout, MK_GEMM_DW);
  g->device.y = upload_operand(c, &g->y, c->rows_layout, MK_GEMM_FORWARD);
  g->device.x_scale = tensor_input(&g->x_scale, MK_F32, CONTIGUOUS);
  g->device.w_scale = tensor_input(&g->w_scale, MK_F32, columns_layout);
  g->device.bias = tensor_input(&g->bias, c->bias ? c->bias : MK_F32, columns_layout);
  g->device.token_weights = tensor_input(&g->token_weights, MK_F32, CONTIGUOUS);
  if (c->grouping != NO_GROUPS) g->device.groups = tensor_indices(c->sizes, c->groups);
  if (c->gather) g->device.gather = tensor_indices(g->gather, g->m);
  if (c->scatter) g->device.scatter = tensor_indices(g->scatter, g->m);
  array_free(&flipped);
  describe(g);
  mk_plan plan = mk_plan_init();
  if (c->f32_in && EXPECT_OK(mk_grouped_gemm_plan(mk_device_of(g->kernel->context), &g->desc, &plan)))
    g->device.workspace = tensor_workspace(g->workspace_bytes = plan.workspace_bytes);
  gemm_reset(g);
}

static const tensor *output_of(const gemm *g) {
  return g->spec.form == MK_GEMM_DX ? &g->device.x : g->spec.form == MK_GEMM_DW ? &g->device.w : &g->device.y;
}

void gemm_reset(const gemm *g) {
  const gemm_case *c = &g->spec;
  int entries[MOST_GROUPS];
  for (int group = 0; group < c->groups; group++)
    entries[group] = c->sizes[group] + (c->grouping == OFFSETS && group ? entries[group - 1] : 0);
  if (c->grouping != NO_GROUPS && c->groups) gpu_upload(g->device.groups.data, entries, c->groups * sizeof *entries);

  array flipped = c->form == MK_GEMM_DW && c->flipped ? array_transposed(&g->w) : (array){0};
  const array *before = c->form == MK_GEMM_DX ? &g->x : c->form == MK_GEMM_DW ? &g->w : &g->y;
  if (c->add)
    tensor_upload(output_of(g), flipped.values ? &flipped : before);
  else
    tensor_poison(output_of(g));
  array_free(&flipped);
  gpu_finish();
}

mk_status gemm_launch(const gemm *g, mk_context *context, mk_stream stream) {
  return mk_grouped_gemm(context, &g->desc, g->device.workspace.data, g->workspace_bytes, stream);
}

array gemm_download(const gemm *g) {
  gpu_finish();
  array stored = tensor_download("the output", output_of(g));
  if (g->spec.form != MK_GEMM_DW || !g->spec.flipped) return stored;
  array upright = array_transposed(&stored);
  array_free(&stored);
  return upright;
}

void gemm_verify(const gemm *g) {
  array got = gemm_download(g);
  if (g->device.workspace.data) tensor_check_guards("the workspace", &g->device.workspace);
  expected wanted = gemm_reference(g);
  expect_within_bound("the output", &got, &wanted, 1);
  expected_free(&wanted);
  array_free(&got);
}

void gemm_run(gemm *g) {
  gemm_upload(g);
  EXPECT_OK(mk_grouped_gemm_check(g->kernel->context, &g->desc, NULL));
  if (EXPECT_OK(gemm_launch(g, g->kernel->context, NULL))) gemm_verify(g);
}

void gemm_end(gemm *g) {
  array *arrays[] = {&g->x, &g->w, &g->y, &g->x_scale, &g->w_scale, &g->bias, &g->token_weights};
  tensor *tensors[] = {&g->device.x,
                       &g->device.w,
                       &g->device.y,
                       &g->device.x_scale,
                       &g->device.w_scale,
                       &g->device.bias,
                       &g->device.token_weights,
                       &g->device.groups,
                       &g->device.gather,
                       &g->device.scatter,
                       &g->device.workspace};
  for (int i = 0; i < COUNT_OF(arrays); i++) array_free(arrays[i]);
  for (int i = 0; i < COUNT_OF(tensors); i++) tensor_free(tensors[i]);
  free(g->gather);
  free(g->scatter);
}

void gemm_check(const test_kernel *kernel, const gemm_case *c) {
  gemm g;
  if (!gemm_begin(&g, kernel, c)) return;
  gemm_run(&g);
  gemm_end(&g);
}
